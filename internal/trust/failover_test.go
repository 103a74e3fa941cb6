package trust_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

// sentinelsName has two Sentinels name a master at each of the given seconds.
func sentinelsName(host string, times ...float64) event {
	return func(w *world) {
		for _, n := range times {
			until(n)(w)
			w.step(trust.Hello("s,1,1,7,main," + host + ",1,7"))
			w.step(trust.Hello("s,1,2,7,main," + host + ",1,7"))
		}
	}
}

func wantsHellos(want bool) event {
	return func(w *world) { require.Equal(w, want, w.view.WantsHellos) }
}

func TestReplicasCountOnMeetingOrOnceTheyAcknowledge(t *testing.T) {
	tell(t, stories{
		"on meeting":           {has("a b@90"), polls, needs(2)},
		"later":                {has("a"), knows, has("a b@90"), until(5), needs(1), has("a b"), until(6), needs(2), enters},
		"not with Replicas(0)": {minimum(0), has("a"), polls, needs(0), has(""), until(2), enters},
		"the minimum":          {minimum(2), has("a!"), polls, needs(2)},
	})
}

func TestHiddenReplicasAreCountedByWait(t *testing.T) {
	tell(t, stories{
		"at once":                   {polls, needs(1), until(5), enters},
		"one has gone":              {knows, has(""), until(3), lacksReplica, newClient, polls, lacksReplica},
		"and is back":               {knows, has(""), until(3), has("a"), until(6), enters},
		"more are not sought often": {knows, sends("wait 64 100", 0, until(5))},
		"a long AckTimeout": {
			option(func(w *world) { w.policy.AckTimeout = 5 * time.Second }), knows, has(""), until(60), enters,
		},
		"each poll asks for those that count": {knows, sends("wait 1 100", 1, until(1.5))},
		"a second one":                        {has("a b"), knows, needs(2), has("a"), until(3), lacksReplica},
		"not even the last": {
			knows, has(""), func(w *world) { w.step(w.ask()) }, lacksNoReplica,
		},
		"a quick count alone misses none": {has("a b"), knows, has("a"), func(w *world) {
			require.Zero(w, w.step(w.ask()).SearchEvery)
		}, lacksNoReplica},
		"one that has gone is not waited for": {knows, has(""), until(4), func(w *world) { require.Zero(w, w.view.Acks) }},
	}, hidesReplicas, has("a"))
}

func TestANewClientGoesByTheRecord(t *testing.T) {
	unanswered := func(w *world) { w.step(w.ask()) }
	tell(t, stories{
		"the master has forgotten a replica":               {has("a"), knows, has(""), newClient, polls, lacksReplica, until(15), enters},
		"it is back, with every write":                     {has("a"), knows, has(""), until(2), has("a"), newClient, unanswered, unanswered, lacksNoReplica},
		"or with all but some pings":                       {has("a"), knows, has(""), until(2), has("a@90"), newClient, unanswered, unanswered, lacksNoReplica},
		"up to 4 KiB of them":                              {has("a"), knows, has(""), until(2), says("master_repl_offset:4186"), has("a@90"), newClient, unanswered, unanswered, lacksNoReplica},
		"or without":                                       {has("a"), knows, has(""), until(2), says("master_repl_offset:9000"), has("a@90"), newClient, unanswered, unanswered, lacksReplica},
		"it has no replication id":                         {noHistory, has("a"), knows, has(""), newClient, polls, lacksReplica},
		"it has taken a new one":                           {has("a"), knows, has(""), says("master_replid:old2"), newClient, polls, lacksReplica},
		"a successor is not bound":                         {has("a"), knows, promotes("new"), startedAt(0), newClient, polls, enters},
		"a master that has loaded it is":                   {has("a b c!"), knows, reloads("new"), has("a"), newClient, polls, lacksReplica, needs(2)},
		"at any age":                                       {has("a"), knows, reloads("new"), says("master_replid2:old1"), silence(100), newClient, polls, lacksReplica, until(115), enters},
		"once, if the record cannot be written":            {has("a"), knows, reloads("new"), fails("write", "OOM"), newClient, until(20), lacksNoReplica},
		"until as many are back":                           {has("a"), knows, reloads("new"), newClient, polls, has("b"), until(1), lacksNoReplica, needs(1)},
		"with its Sentinels":                               {has("a"), watchedBy(3), knows, reloads("new"), silence(100), viaSentinel, until(120), lacksReplica},
		"so is a young one that does not say":              {has("a"), knows, reloads("new"), noHistory, newClient, polls, lacksReplica},
		"but not an old one":                               {has("a"), knows, promotes("new"), noHistory, newClient, polls, enters},
		"an erased record is written again":                {has("a"), knows, flushed, until(1), has(""), newClient, polls, lacksReplica},
		"a Client that knew it needs none":                 {has("a"), knows, boots("new"), polls, lacksReplica, newClient, polls, lacksReplica},
		"and knows of its Sentinels":                       {has("a"), watchedBy(3), knows, boots("new"), until(20), lacksReplica},
		"though the record has yet to":                     {has("a"), knows, fails("write", "OOM"), watchedBy(3), until(1), reloads("new"), until(20), lacksReplica},
		"a backup on a server of its own is not":           {has("a"), watchedBy(3), knows, reloads("new"), newClient, polls, lacksReplica, until(15), lacksNoReplica},
		"an old master that may have been promoted is not": {has("a"), knows, reloads("new"), silence(100), newClient, polls, enters},
		"a replica that is still catching up":              {knows, has("a@90"), until(2), newClient, polls, needs(0), has("a"), newClient, surveys, needs(1)},
		"unless Sentinels watch it":                        {has("a"), knows, reloads("new"), watchedBy(3), silence(100), newClient, polls, lacksReplica},
		"also through Sentinel":                            {viaSentinel, has("a"), knows, fails("write", "OOM"), watchedBy(3), until(1), reloads("new"), until(20), lacksReplica},
	})
}

func TestOnlyTheRefereeEndsAPause(t *testing.T) {
	lose := both(knows, has("a"), until(1))
	tell(t, stories{
		"the Sentinels vouch":     {knows, wantsHellos(false), has("a"), until(20), lacksReplica, wantsHellos(true), sentinelsName("m", 20, 22), enters},
		"they cannot be counted":  {refuses("pubsub numsub"), lose, wantsHellos(false), until(15), lacksReplica, until(16), enters},
		"they cannot be heard":    {lose, hellosRefused, wantsHellos(false), until(15), lacksReplica, until(16), enters},
		"which is tried again":    {knows, hellosRefused, until(30), has("a"), until(31), wantsHellos(true)},
		"they might mislead":      {noHistory, lose, wantsHellos(false), until(15), lacksReplica, until(16), enters},
		"there are none":          {watchedBy(0), noHistory, lose, until(3), lacksReplica, until(4), enters},
		"they turn from a master": {lose, sentinelsName("m", 2), sentinelsName("n", 3, 5, 7), lacksReplica},
		"or to a promoted one":    {promotes("new"), has("a b"), watchedBy(3), lose, sentinelsName("m", 2), sentinelsName("n", 3, 5), enters},
	}, has("a b"), watchedBy(3))
}

func TestARestartedSentinelMasterMustBeConfirmed(t *testing.T) {
	restart := both(boots("new"), says("rdb_last_load_keys_loaded:5"), has("a"))
	tell(t, stories{
		"once":                     {restart, watchedBy(3), until(10), lacksReplica, sentinelsName("m", 10, 12), until(14), lacksNoReplica},
		"before they are back":     {viaSentinel, restart, polls, lacksReplica},
		"not without Sentinels":    {restart, polls, lacksNoReplica},
		"not a new one":            {boots("new"), has("a"), watchedBy(3), until(2), enters},
		"not an old one":           {has("a"), watchedBy(3), notice(0), lacksNoReplica},
		"not its successor":        {restart, polls, promotes("third"), startedAt(0), watchedBy(3), polls, lacksNoReplica},
		"not for a clock's jump":   {boots("new"), has("a"), watchedBy(3), polls, clockAhead(5), until(2), lacksNoReplica},
		"nor for an older restart": {boots("old"), has("a"), watchedBy(3), notice(-30), lacksNoReplica},
	})
}

func TestABacklogShowsTheFirstClientThatAReplicaHasGone(t *testing.T) {
	backlog := says("repl_backlog_active:1")
	tell(t, stories{
		"until the Sentinels vouch": {backlog, watchedBy(3), polls, lacksReplica, sentinelsName("m", 13, 15), until(16), lacksNoReplica},
		"once":                      {backlog, watchedBy(3), polls, sentinelsName("m", 13, 15), until(17), newClient, polls, lacksNoReplica},
		"not without one":           {watchedBy(3), polls, lacksNoReplica},
		"not without Sentinels":     {backlog, polls, lacksNoReplica},
		"not while it is there":     {backlog, watchedBy(3), has("a"), polls, lacksNoReplica},
		"not on a successor":        {promotes("new"), backlog, watchedBy(3), polls, lacksNoReplica},
	})
}

func TestAReplicaThatSentinelNeverPromotesNeedNotCount(t *testing.T) {
	priority := func(n string) event {
		return replicaSays("b:1", "role:slave\r\nmaster_replid:old1\r\nslave_priority:"+n)
	}
	visits := func(n int) event { return func(w *world) { require.Len(w, w.visited, n) } }
	tell(t, stories{
		"from the second survey":     {surveys, needs(2), visits(0), until(1), needs(1), has("a"), until(5), enters},
		"for a new Client too":       {until(100), newClient, surveys, needs(1)},
		"until its priority changes": {until(1), priority("100"), until(4), needs(1), until(6), needs(2)},
		"or it stops saying":         {until(1), replicaSays("b:1", "role:master"), until(60), needs(1), until(62), needs(2)},
		"not if in doubt":            {priority(""), until(29), needs(2), visits(2), silence(30), polls, visits(4)},
		"not another master's":       {replicaSays("b:1", "role:slave\r\nmaster_replid:other\r\nslave_priority:0"), until(2), needs(2)},
		"not without Sentinels":      {watchedBy(0), until(2), needs(2), visits(0)},
		"nor once they are unheard": {surveys, hellosRefused, func(w *world) {
			w.step(trust.ReplicasAsked{Term: 1, Infos: w.replicaInfos})
		}, needs(2)},
		"it is waited for while it answers first": {until(1), func(w *world) {
			first := trust.Wait{Waited: true, Asked: 1, Acked: 1, List: list("a@90 b")}
			require.ErrorIs(w, w.step(trust.Acknowledged{Term: 1, Wait: first}).Verdict, trust.ErrInconclusive)
			require.Equal(w, 2, w.view.Acks)
			require.True(w, w.view.Confirms(w.write(2)))
			until(6)(w)
			require.Equal(w, 1, w.view.Acks)
		}},
	}, has("a b"), watchedBy(3), priority("0"))
}

func TestAViewConfirmsOnlyWhatPlainlyCounts(t *testing.T) {
	waited := func(acked int, replicas string) trust.Wait {
		return trust.Wait{Waited: true, Asked: 2, Acked: acked, List: list(replicas)}
	}
	listed := func(replicas string) trust.Wait { return trust.Wait{List: list(replicas)} }
	plain := func(want bool, wait trust.Wait) event {
		return func(w *world) { require.Equal(w, want, w.view.Confirms(wait)) }
	}
	counts := func(want bool, wait trust.Wait) event {
		return func(w *world) {
			verdict := w.step(trust.Acknowledged{Term: 1, Wait: wait}).Verdict
			require.Equal(w, want, verdict == nil, "%v", verdict)
		}
	}
	tell(t, stories{
		"all have it":              {plain(true, waited(2, "a b c@90"))},
		"too few answered":         {plain(false, waited(1, "a b")), counts(false, waited(1, "a b"))},
		"the wrong ones did":       {plain(false, waited(2, "a b@90 c"))},
		"one has gone since":       {plain(false, waited(2, "a"))},
		"a newcomer has caught up": {plain(false, waited(3, "a b c")), counts(true, waited(3, "a b c")), needs(3)},
		"during a pause":           {has("a"), until(1), plain(false, waited(2, "a b")), counts(true, waited(2, "a b")), enters},
		"a release":                {plain(true, listed("a@1 b@1")), counts(true, listed("a@1 b@1")), plain(false, listed("a")), counts(false, listed("a"))},
		"a reply from another term": {promotes("new"), polls, func(w *world) {
			require.ErrorIs(w, w.step(trust.Acknowledged{Term: 1, Wait: waited(2, "a b")}).Verdict, trust.ErrMasterChanged)
		}},
	}, has("a b"), knows)
}

func TestConfirmedOffsetIsWhatEveryCountedReplicaHas(t *testing.T) {
	confirmedAt := func(replicas string, offset int64) event {
		return func(w *world) { require.Equal(w, offset, w.view.Confirmed(list(replicas))) }
	}
	tell(t, stories{
		"the slowest":     {has("a b c@5~9"), polls, confirmedAt("a@90 b@95 c@5", 90)},
		"one has gone":    {has("a b"), polls, confirmedAt("a", 0)},
		"none is counted": {polls, confirmedAt("", 100), func(w *world) { require.Equal(w, probe.AskReplication, w.view.ListedBy) }},
	})
}
