package trust_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

// knows has the Client watch an old master up to second 0.
func knows(w *world) {
	w.now = second(-10)
	both(polls, until(-1), silence(0), polls)(w)
}

var (
	behind     = says("second_repl_offset:100")
	missedStep = says("master_replid2:other second_repl_offset:500")
	demoted    = says("role:slave master_link_status:up master_host:m master_port:1")
	noNote     = refuses("hmget")
	noHistory  = says("master_replid: master_replid2: second_repl_offset:")
)

var ticketGone = observes(trust.TicketGone{TTL: time.Minute})

func TestASuccessorHasRestartedOnlyOnEvidenceOfLoss(t *testing.T) {
	again := says("role:master total_net_repl_input_bytes:9 master_replid:old2 master_replid2:old1 second_repl_offset:101")
	tell(t, stories{
		"a replica that has everything":    {silence(10), promotes("new"), polls, enters, inTerm(2)},
		"however young it is":              {silence(10), promotes("new"), startedAt(9), flushed, polls, enters},
		"the master, after a spell as one": {demoted, until(9), again, until(10), enters, inTerm(3)},
		"a replica that is behind":         {silence(10), promotes("new"), behind, polls, waitsUntil(40)},
		"a replica of another":             {silence(10), promotes("new"), missedStep, flushed, polls, waitsUntil(40)},
		"a master of nothing":              {silence(5), boots("new"), says("master_replid2:other"), silence(10), polls, waitsUntil(35)},
		"an empty master":                  {silence(5), boots("new"), silence(10), polls, waitsUntil(35), until(35), enters},
		"a master from a snapshot": {
			silence(5), reloads("new"), says("master_replid2:old1 second_repl_offset:101"), silence(10), polls, waitsUntil(35),
		},
		"an older stranger":                 {silence(10), boots("new"), startedAt(-1000), polls, waitsUntil(30)},
		"a restart that is over":            {silence(5), boots("new"), silence(35), polls, enters},
		"a stranger, after a long absence":  {silence(80), promotes("new"), missedStep, flushed, polls, waitsUntil(90)},
		"a young one, after a long absence": {silence(500), promotes("new"), startedAt(495), missedStep, flushed, polls, waitsUntil(525)},
		"a restart that another has dated": {
			anotherClient, silence(5), boots("mid"), says("rdb_last_load_keys_loaded:1"), polls, silence(50), promotes("new"), firstClient, polls, enters, ttl(60), waitsUntil(65),
		},
		"never in the future": {
			anotherClient, silence(5), boots("mid"), says("rdb_last_load_keys_loaded:1"), polls, silence(50), promotes("new"), clockAhead(-600), startedAt(-5000), firstClient, polls, waitsUntil(80),
		},
		"nor by a later jump": {
			anotherClient, silence(5), boots("mid"), says("rdb_last_load_keys_loaded:1"), polls, silence(20), clockAhead(1), polls,
			silence(50), promotes("new"), clockAhead(1), firstClient, polls, ttl(60), waitsUntil(65),
		},
		"but not an earlier one": {
			anotherClient, boots("mid"), startedAt(-20), says("rdb_last_load_keys_loaded:1"), polls, silence(50), promotes("new"), firstClient, polls, waitsUntil(80),
		},
		"two failovers, and the same note":   {silence(10), promotes("mid"), promotes("new"), polls, enters, losses(0)},
		"two failovers, and no note to ask":  {silence(30), promotes("new"), missedStep, noNote, polls, enters, losses(0)},
		"no time for two failovers":          {silence(29), promotes("new"), missedStep, noNote, polls, waitsUntil(59)},
		"the same process has missed a step": {silence(10), again, missedStep, noNote, polls, enters, losses(0)},
		"a missed step, and a short offset": {
			silence(10), reloads("mid"), promotes("new"), says("second_repl_offset:50 master_repl_offset:60"), polls, waitsUntil(40),
		},
		"a first replica changes the id":       {says("master_replid:old2"), has("a"), until(2), enters, inTerm(1), losses(0)},
		"a server that hides its run id":       {silence(1), boots("new"), says("run_id:0000"), suspects, polls, enters, losses(0)},
		"a master of over a day ago":           {silence(86401), boots("new"), polls, losses(0), looksUntil(86402.25)},
		"a master of a day ago":                {silence(86400), boots("new"), polls, waitsUntil(86430)},
		"a spell as a replica that nobody saw": {silence(10), again, behind, polls, inTerm(2), waitsUntil(40)},
		"one in which it received nothing":     {silence(10), again, says("total_net_repl_input_bytes:0"), polls, enters},
		"others hear of a short successor":     {silence(10), promotes("new"), behind, polls, newClient, polls, waitsUntil(40)},
		"a missed step, and a ticket is gone":  {promotes("mid"), promotes("new"), polls, until(2), ticketGone, waitsUntil(60)},
		"a later one is somebody's Break":      {promotes("mid"), promotes("new"), polls, until(3), ticketGone, enters},
		"as is one after a plain failover":     {promotes("new"), polls, ticketGone, enters},
	}, knows)

	tell(t, stories{
		"it started since the last answer": {silence(5), reloads("new"), noHistory, polls, waitsUntil(35)},
		"it is older, and has the note":    {silence(5), promotes("new"), noHistory, polls, enters},
		"it is older, and lacks the note":  {silence(5), promotes("new"), noHistory, flushed, polls, waitsUntil(35)},
		"it is older, and will not say":    {silence(5), promotes("new"), noHistory, noNote, polls, enters, losses(0)},
		"a short survey sees the new run":  {silence(1), boots("new"), noHistory, polls, waitsUntil(31)},
		"also where no note tells":         {silence(5), boots("new"), noHistory, noNote, polls, waitsUntil(35)},
		"the note becomes the successor's": {promotes("new"), noHistory, polls, func(w *world) { require.Contains(w, w.note(), `"run":"new"`) }},
	}, noHistory, knows)

	tell(t, stories{
		"a note that was never seen proves nothing": {silence(40), promotes("new"), missedStep, polls, losses(0)},
	}, noNote, knows)
}

func TestASuccessorMustHaveWhatCallsHaveConfirmed(t *testing.T) {
	confirms := func(term int, offset int64) event {
		return func(w *world) { w.use = trust.Use{Term: term, Offset: offset} }
	}
	failover := both(silence(10), promotes("new"), polls)
	tell(t, stories{
		"in its term":       {confirms(1, 101), failover, waitsUntil(40)},
		"not in another":    {confirms(2, 101), failover, enters},
		"the highest stays": {confirms(1, 101), until(1), confirms(1, 50), until(2), failover, waitsUntil(40)},
		"also at another address": {func(w *world) {
			require.EqualValues(w, 200, w.view.History.With(trust.Use{Term: 1, Offset: 200}, 1).Confirmed)
		}},
	}, knows)
	tell(t, stories{
		"not what a counted replica lacked": {has("a@90"), knows, silence(10), promotes("new"), behind, polls, enters},
	})
}

func TestALossThatReplicasZeroAcceptsPausesOnlyThatClient(t *testing.T) {
	tell(t, stories{
		"it waits, and others do not": {promotes("new"), behind, polls, waitsUntil(40), anotherClient, polls, enters},
		"also after another failover": {promotes("new"), behind, polls, promotes("third"), polls, waitsUntil(40)},
		"a restart is for all":        {boots("new"), polls, anotherClient, polls, waitsUntil(40)},
		"and so is a stranger":        {promotes("new"), missedStep, flushed, polls, anotherClient, polls, waitsUntil(40)},
	}, minimum(0), knows, silence(10))
}

func TestConnectionsMayLeadToEitherMasterDuringAFailover(t *testing.T) {
	prefers := func(want bool, other probe.Server) event {
		return func(w *world) { require.Equal(w, want, w.view.Prefers(other)) }
	}
	tell(t, stories{
		"the old one has not restarted, and lacks its replica": {
			refuses("hgetall"), has("a"), knows, has(""), promotes("new"), polls, enters,
			leadsTo("old"), polls, losses(0), lacksReplica, leadsTo("new"), polls, enters, inTerm(4),
		},
		"its pause is still known": {
			knows, boots("mid"), noNote, polls, promotes("new"), polls, leadsTo("mid"), polls, waitsUntil(30),
		},
		"met in the wrong order": {promotes("new"), knows, leadsTo("old"), polls, enters, losses(0)},
		"the one that it continues is its predecessor": {
			knows, boots("stranger"), polls, until(40), leadsTo("old"), promotes("new"), polls, enters, losses(0),
		},
		"or else the latest":          {knows, promotes("mid"), polls, until(10), boots("new"), startedAt(-5), polls, waitsUntil(40)},
		"a replica is no predecessor": {demoted, knows, boots("new"), polls, losses(0)},
		"nor a server with no run id": {says("run_id:0000"), knows, boots("new"), suspects, polls, losses(0)},
		"a replica has lost nothing":  {knows, boots("new"), demoted, polls, losses(0)},
		"a new connection is used if it leads on": {
			promotes("new"), polls,
			prefers(true, probe.Server{RunID: "third", ReplID: "third1"}), prefers(false, probe.Server{RunID: "new"}),
			prefers(false, probe.Server{RunID: "old", ReplID: "old1"}), prefers(false, probe.Server{RunID: "third", Replica: true}),
		},
		"each return finds the latest that is known": {
			knows, noNote, promotes("new"), polls, leadsTo("old"), polls, notice(0), noticesEnd,
			leadsTo("new"), polls, leadsTo("old"), polls, waitsUntil(30),
		},
		"a server that says nothing has a term too": {refuses("info"), polls, inTerm(1)},
	})
}

func TestGraceIsEachEntrantsOwnAndOutlastsAFailover(t *testing.T) {
	restart := both(knows, silence(5), boots("new"), polls)
	tell(t, stories{
		"after a failover": {restart, silence(6), promotes("third"), flushed, polls, func(w *world) {
			want := trust.Pause{Reason: trust.Restarted, Text: w.pause().Text, Until: second(35), Recheck: second(35), TTL: 30 * time.Second}
			require.Equal(w, want, *w.pause())
			require.ErrorContains(w, w.pause(), "the master has restarted, and leases")
			require.NotContains(w, want.Text, "slot")
		}},
		"a short TTL":             {restart, until(6), ttl(1), enters},
		"RestartGrace":            {grace(3), restart, ttl(3600), waitsUntil(8)},
		"RestartGrace(0)":         {grace(0), knows, boots("new"), startedAt(5), polls, enters, gives()},
		"another hold's long TTL": {holds(100), restart, waitsUntil(105), newClient, polls, waitsUntil(105)},
		"the later of two":        {holds(100), restart, holds(0), until(10), boots("third"), polls, losses(2), waitsUntil(105), ttl(200), waitsUntil(210)},
		"also by another's word":  {holds(100), restart, until(10), notice(10), ttl(200), waitsUntil(210)},
	})
}

func TestAClientThatWasAwayIsAsCarefulAsANewOneAndNoMore(t *testing.T) {
	dropped := both(anotherClient, polls, has(""), until(20), enters, firstClient)
	tell(t, stories{
		"a replica left meanwhile":         {sleeps, has(""), silence(100), polls, lacksReplica},
		"another Client has dropped it":    {sleeps, dropped, silence(100), polls, enters},
		"the record is gone":               {sleeps, has(""), flushed, silence(30), polls, enters},
		"a short gap forgets nothing":      {has(""), flushed, silence(29), polls, lacksReplica},
		"nor does one without a record":    {sleeps, has(""), refuses("hgetall"), silence(100), polls, lacksReplica},
		"replicas in step count at once":   {has("a b@90"), silence(4), polls, needs(2)},
		"but not while it goes on polling": {has("a b@90"), silence(3), polls, needs(1)},
		"the Sentinels are gone too": {
			watchedBy(3), until(1), sleeps, watchedBy(0), flushed, silence(100), polls, has(""), until(116), enters,
		},
		"a restart of an hour ago": {
			sleeps, silence(10), boots("new"), silence(3600), anotherClient, polls, enters, firstClient, polls, enters,
		},
		"a restart just now":      {silence(500), boots("new"), polls, lacksReplica},
		"one within a minute":     {silence(5), boots("new"), silence(59.9), polls, lacksReplica},
		"but no longer":           {silence(5), boots("new"), silence(60), polls, lacksNoReplica},
		"a dropped one stays out": {refuses("hgetall"), has(""), until(17), has("a@90"), silence(25), polls, needs(0)},
	}, has("a"), knows)
}
