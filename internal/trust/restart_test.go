package trust_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

func replicaSays(addr, fields string) event {
	return func(w *world) { w.replicaInfos[addr] = probe.Info("# Server\r\n" + fields + "\r\n") }
}

func TestANewDeploymentCostsASecondOnce(t *testing.T) {
	tell(t, stories{
		"from when a Client reaches it": {silence(20), polls, looksUntil(21.25), until(21.2), looksUntil(21.25), until(21.25), enters},
		"the first Client":              {polls, silence(1), newClient, polls, looksUntil(1.25), until(1.25), enters},
		"once":                          {until(2), newClient, surveys, enters},
		"for each, without a note":      {noNote, until(2), newClient, polls, looksUntil(3.25)},
		"it ends only by asking": {polls, silence(1.2), polls, silence(2), looksUntil(1.25), func(w *world) {
			require.Equal(w, second(2.005), w.pause().Recheck)
		}, polls, enters},
		"and only by a survey sent after it": {polls, silence(1.2), suspects, late(1.3), looksUntil(1.25)},
		"anew after a stall, but only once": {
			polls, silence(5), newClient, stalls, polls, looksUntil(6.25), silence(1), stalls, looksUntil(6.25),
		},
		"not on one older than the TTL":   {silence(30), polls, enters},
		"but for a longer TTL":            {silence(30), polls, ttl(31), looksUntil(31.25)},
		"others may have the default TTL": {silence(29), polls, ttl(1), looksUntil(30.25)},
		"not with RestartGrace(0)":        {grace(0), polls, enters},
		"not where no run id is told":     {says("run_id:0000"), polls, enters},
		"nor on a replica":                {demoted, polls, noRestart},
		"a step of its clock does not age it": {
			polls, clockAhead(100), until(1), func(w *world) { require.Equal(w, start, w.view.History.Server.Started) },
		},
		"the next try is at its end":            {polls, func(w *world) { require.Equal(w, second(1.25), w.pause().Recheck) }, sends("info", 0, until(1))},
		"its first replica does not restart it": {polls, silence(1), says("master_replid:new2"), newClient, polls, looksUntil(1.25)},
		"nor does a step back lengthen it":      {polls, clockAhead(-100), newClient, polls, looksUntil(1.25)},
		"a replica's data is no sign":           {demoted, says("rdb_last_load_keys_loaded:5"), polls, losses(0)},
	}, boots("new"))
}

func TestASuccessorIsTrustedByItsNote(t *testing.T) {
	tell(t, stories{
		"however young":               {knows, promotes("new"), startedAt(0), says("rdb_last_load_keys_loaded:5"), newClient, polls, enters},
		"without one, at any age":     {promotes("new"), polls, looksUntil(1.25), until(1.25), enters},
		"even with no data":           {promotes("new"), says("second_repl_offset:1"), polls, losses(0)},
		"unless none can be kept":     {promotes("new"), noNote, polls, enters},
		"its pause comes with it":     {knows, boots("mid"), polls, promotes("new"), newClient, polls, waitsUntil(30)},
		"an unfinished wait does not": {boots("mid"), polls, silence(1), promotes("new"), newClient, polls, looksUntil(2.25)},
		"nor one of its earlier term": {boots("new"), polls, silence(1), promotes("new"), says("master_replid:new2"), newClient, polls, looksUntil(2.25)},
	})
}

func TestANewClientFindsSignsOfAnEarlierLife(t *testing.T) {
	tell(t, stories{
		"a note from another run":            {knows, reloads("new"), newClient, silence(5), polls, waitsUntil(30), until(30), enters, losses(1)},
		"at any age":                         {knows, reloads("new"), newClient, silence(100), polls, enters, ttl(200), waitsUntil(200)},
		"data from a file":                   {boots("new"), says("rdb_last_load_keys_loaded:5"), polls, waitsUntil(30), checked},
		"a note of a Client that has exited": {knows, boots("new"), polls, newClient, polls, waitsUntil(30)},
		"a notice, where there is no note":   {knows, boots("new"), noNote, polls, anotherClient, polls, waitsUntil(30)},
		"a Client that comes within the second": {
			knows, boots("new"), anotherClient, polls, silence(1), firstClient, polls,
			func(w *world) { w.watcher = w.watchers[1] }, until(1.25), waitsUntil(30),
		},
	})
}

func checked(w *world) { require.Contains(w, w.note(), `"checked":true`) }

func TestAReplicaWithAnotherHistoryIsASign(t *testing.T) {
	const told = "role:slave\r\ncmdstat_replicaof:calls=1\r\nuptime_in_seconds:"
	visits := func(addrs ...string) event { return func(w *world) { require.Equal(w, addrs, w.visited) } }
	answer := func(term int) event { return observes(trust.ReplicasAsked{Term: term}) }
	unanswered := func(w *world) { w.step(w.ask()) }
	tell(t, stories{
		"one that does not answer":                        {polls, waitsUntil(30), visits("a:1")},
		"one that has left again":                         {has(""), polls, waitsUntil(30)},
		"one that was always one":                         {replicaSays("a:1", "role:slave\r\nuptime_in_seconds:1"), polls, waitsUntil(30)},
		"one that is much older":                          {replicaSays("a:1", told+"32"), polls, waitsUntil(30)},
		"another server at its address":                   {replicaSays("a:1", "role:master\r\ncmdstat_replicaof:calls=1"), polls, waitsUntil(30)},
		"one of two":                                      {has("a b"), replicaSays("a:1", told+"1"), polls, waitsUntil(30)},
		"those that cannot be visited":                    {has("a a z"), replicaSays("a:1", told+"1"), polls, waitsUntil(30), visits()},
		"not one started with it":                         {replicaSays("a:1", told+"31"), polls, answer(1), until(1.25), enters, visits("a:1")},
		"its answer is awaited":                           {unanswered, until(3), looksUntil(1.25), answer(7), until(4), looksUntil(1.25), answer(1), until(4), waitsUntil(30)},
		"one that comes late":                             {says("sync_partial_err:0"), polls, answer(1), says("sync_partial_err:1"), replicaSays("a:1", told+"1"), until(1.25), enters},
		"it costs nothing on a master older than the TTL": {silence(30), polls, until(32), enters},
		"on one that is younger than the TTL": {
			replicaSays("a:1", "role:slave\r\nuptime_in_seconds:5000"), silence(40), ttl(300), until(42), waitsUntil(300),
		},
		"its answer is acted on at once": {unanswered, unanswered, answer(1), nextSurvey(0), surveys, waitsUntil(30)},
	}, boots("new"), has("a"), says("sync_partial_err:1"))
}

func TestASuccessorWithoutANoteAsksAfterItsFormerMaster(t *testing.T) {
	former := func(uptime, deniedResyncs int) event {
		return replicaSays("a:1", fmt.Sprintf("role:slave\r\nmaster_replid:new1\r\nuptime_in_seconds:%d\r\nsync_partial_err:%d", uptime, deniedResyncs))
	}
	tell(t, stories{
		"one that has emptied it":             {former(6, 1), polls, waitsUntil(25), until(25), enters},
		"one that comes within the second":    {has(""), former(6, 1), polls, has("a"), silence(1), suspects, polls, waitsUntil(26)},
		"one that Sentinel has yet to demote": {viaSentinel, has(""), former(6, 1), until(11), waitsUntil(30), has("a"), until(12), waitsUntil(36.25)},
		"which may be innocent":               {viaSentinel, has(""), until(11), has("a"), until(12), enters},
		"or never come":                       {watchedBy(1), has(""), until(29), waitsUntil(30), until(31), enters},
		"which the pause says":                {viaSentinel, has(""), polls, func(w *world) { require.ErrorContains(w, w.pause(), "waiting for its former master") }},
		"unless nobody would send it":         {has(""), until(2), enters},
		"not a new replica":                   {former(6, 0), until(1.25), enters},
		"not an old one":                      {former(31, 1), until(1.25), losses(0)},
		"each is asked once":                  {until(2), func(w *world) { require.Equal(w, []string{"a:1"}, w.visited) }},
		"not one that does not answer":        {until(1.25), enters},
		"not once the note says all is well": {until(2), former(6, 1), observes(trust.ReplicasAsked{Term: 1, Infos: map[string]probe.Info{
			"a:1": "\nrole:slave\nmaster_replid:new1\nsync_partial_err:1",
		}}), enters},
	}, promotes("new"), has("a"))
}

func TestAYoungSentinelMasterNeedsAReplica(t *testing.T) {
	tell(t, stories{
		"reached through Sentinel": {viaSentinel, polls, looksUntil(30), until(2), waitsUntil(30), func(w *world) {
			require.Equal(w, second(3), w.pause().Recheck)
		}, until(31), enters},
		"watched by Sentinels":        {watchedBy(1), until(2), waitsUntil(30)},
		"until it has one":            {viaSentinel, until(2), has("a"), until(4), enters},
		"even with RestartGrace(0)":   {viaSentinel, grace(0), until(2), waitsUntil(30)},
		"not with Replicas(0)":        {viaSentinel, minimum(0), until(2), enters},
		"not a promoted one":          {viaSentinel, promotes("third"), noNote, startedAt(0), until(2), enters},
		"not once it has had one":     {viaSentinel, has("a!"), until(2), has(""), until(4), enters},
		"which ends the wait at once": {viaSentinel, until(2), has("a"), until(2.25), enters},
		"however briefly":             {viaSentinel, has("a!"), polls, has(""), until(2), enters},
	}, boots("new"))
}

func TestAClockThatJumpsForwardEndsLeasesEarly(t *testing.T) {
	jump := func(at, ahead float64) event { return both(silence(at), clockAhead(ahead), polls) }
	tell(t, stories{
		"by more than the notice": {jump(1, 2.1), waitsUntil(31), func(w *world) {
			require.Equal(w, trust.ClockJumped, w.pause().Reason)
			require.Contains(w, w.pause().Text, "forward by 2.099s")
		}, newClient, polls, waitsUntil(31)},
		"by the notice":      {jump(1, 2.001), enters, losses(1)},
		"backward":           {jump(1, -60), enters, losses(0)},
		"a slow reply":       {clockAhead(2.5), late(2.5), enters, losses(0)},
		"some time ago":      {jump(70, 60), waitsUntil(90)},
		"small jumps add up": {jump(1, 1.5), jump(31, 3), enters, jump(60, 4.5), waitsUntil(90)},
		"drift is no jump":   {jump(1000, 1.02), losses(0)},
		"in a failover":      {promotes("new"), jump(1, 10), waitsUntil(31)},
		"a small jump neither hides a restart nor lengthens it": {
			silence(5), boots("new"), polls, jump(10, 1), waitsUntil(35),
			func(w *world) { w.entrant = trust.Entrant{TTL: time.Second} }, waitsUntil(11),
		},
		"an unread clock leaves the last reading": {refuses("time"), until(2), recovers, suspects, jump(3, 10), waitsUntil(33)},
	}, knows)
	tell(t, stories{
		"not where servers cannot be told apart": {says("run_id:0000"), knows, jump(1, 10), enters},
	})
}

func TestFloorAndCeilingFollowTheClock(t *testing.T) {
	floor := func(at float64, used, want time.Time) event {
		return func(w *world) {
			got, _ := w.view.Floor(second(at), used.UnixMicro())
			require.Equal(w, want.UnixMicro(), got)
		}
	}
	current := func(at float64, used time.Time, want bool) event {
		return func(w *world) {
			_, got := w.view.Floor(second(at), used.UnixMicro())
			require.Equal(w, want, got)
		}
	}
	token := func(at float64) event { return func(w *world) { w.use.Token = second(at).UnixMicro() } }
	tell(t, stories{
		"an unread clock gives neither": {refuses("time"), polls, floor(0, start, time.UnixMicro(0)), func(w *world) {
			require.Zero(w, w.view.Ceiling(start))
		}},
		"they allow for drift": {knows, floor(1000, start, second(999)), floor(1, second(5), second(5)), func(w *world) {
			require.Equal(w, second(1001.02).UnixMicro(), w.view.Ceiling(second(1000)))
		}},
		"the floor stays while the clock catches up": {
			knows, silence(1000), promotes("new"), clockAhead(-60), polls, floor(1001, start, second(1002)),
			token(1003), polls, token(1), polls, floor(1001, start, second(1003)),
			token(0), promotes("third"), clockAhead(-60), polls, floor(1001, start, second(1003)),
		},
		"a floor that is ahead of the clock must not leap again": {
			knows, current(1, start, true), current(1, second(1.001), true), current(1, second(2), false),
			silence(1), clockAhead(-60), polls, current(1, start, false),
		},
	})
}

func (w *world) note() string { return w.server.keys["g:server"]["~note"] }

func noteIs(want string) event { return func(w *world) { require.JSONEq(w, want, w.note()) } }

func gives(channels ...string) event {
	return func(w *world) { require.Equal(w, channels, w.view.Notices) }
}

func noticesEnd(w *world) { w.channels = nil }

// notice has a released Client give notice of a restart, and this one look.
func notice(at float64) event { return jumpNotice(at, probe.Restart) }

func jumpNotice(at float64, by time.Duration) event {
	return func(w *world) {
		w.channels = append(w.channels, fmt.Sprintf("g:restarted:%s:%d:%d", w.server.fields["run_id"], second(at).UnixMilli(), by))
		both(suspects, polls)(w)
	}
}

func TestLossesAreSharedByNoteAndNotice(t *testing.T) {
	const restart = ":9223372036854775807"
	tell(t, stories{
		"the note of a restart": {
			noteIs(`{"origin":"old","run":"old","replid":"old1","reached":1799999990000,"checked":true}`),
			holds(60), boots("new"), polls, gives("g:restarted:new:1800000000000" + restart),
			noteIs(`{"origin":"new","run":"new","replid":"new1","reached":1800000000000,"checked":true,"losses":[{"at":1800000000000,"ttl":60000}]}`),
		},
		"a successor keeps the origin": {
			promotes("new"), flushed, polls, noteIs(`{"origin":"old","run":"new","replid":"new1","reached":1800000000000,"checked":true}`),
		},
		"also for a new Client": {
			promotes("new"), newClient, polls, noteIs(`{"origin":"old","run":"new","replid":"new1","reached":1800000000000,"checked":true}`),
		},
		"the note follows the replication id": {says("master_replid:old2"), until(1), func(w *world) { require.Contains(w, w.note(), "old2") }},
		"an erased note is written again":     {flushed, until(1), checked},
		"a released Client's notice is kept":  {rechecks(true, notice(-5)), noticesEnd, newClient, polls, waitsUntil(25)},
		"one restart, as three Clients date it": {
			until(5), notice(1), rechecks(false, notice(2), notice(0)), waitsUntil(31), losses(1),
			jumpNotice(3, time.Minute), losses(2), notice(3), waitsUntil(33), losses(1),
		},
		"a notice is named for the present run": {notice(0), promotes("new"), polls, gives("g:restarted:new:1800000000000" + restart)},
		"it keeps its name":                     {notice(0), clockAhead(-1), until(2), gives("g:restarted:old:1800000000000" + restart)},
		"until the clock steps":                 {notice(0), clockAhead(-5), until(2), gives("g:restarted:old:1799999995000" + restart)},
		"none is given by an unread clock":      {boots("new"), refuses("time"), newClient, says("rdb_last_load_keys_loaded:5"), polls, losses(1), gives()},
		"a step back does not lengthen a pause": {
			notice(0), noticesEnd, until(10), clockAhead(-100), until(12), waitsUntil(30), newClient, polls, waitsUntil(30),
		},
		"a second ahead is no step back": {notice(-20), notice(1), waitsUntil(30)},
		"a date in the future is now":    {notice(500), waitsUntil(30), until(5), suspects, polls, waitsUntil(30)},
		"a loss is forgotten in a day":   {notice(-86401), losses(0), jumpNotice(0, time.Second), notice(-86400), losses(2), until(1), jumpNotice(1, time.Minute), losses(1)},
		"unless a lease lasts longer":    {holds(200_000), boots("new"), polls, silence(100_000), newClient, polls, waitsUntil(200_000)},
	}, knows)
}

// stalls has a survey answered after one was overdue.
func stalls(w *world) {
	suspects(w)
	in, _ := w.ask().(trust.Surveyed)
	in.Stalled = true
	w.step(in)
}
