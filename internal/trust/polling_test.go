package trust_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/trust"
)

// late makes a survey whose replies arrive at the given second.
func late(n float64) event {
	return func(w *world) {
		in := w.ask().(trust.Surveyed)
		w.now, in.Facts.Clock.Received = second(n), second(n)
		w.step(in)
	}
}

func nextSurvey(n float64) event {
	return func(w *world) { require.Equal(w, seconds(n), w.plan.SurveyAt.Sub(start)) }
}

var outage = observes(trust.Failed{Err: errors.New("EOF")})

func failing(w *world)   { require.Error(w, w.view.Err) }
func answering(w *world) { require.NoError(w, w.view.Err) }

func TestAViewIsBelievedOnlyBriefly(t *testing.T) {
	met := func(want bool) event { return func(w *world) { require.Equal(w, want, w.view.Met) } }
	tell(t, stories{
		"for three seconds":                   {silence(2.9), fresh, silence(3), stale},
		"from when its survey was sent":       {silence(.5), late(3), fresh, silence(3.5), stale},
		"not from a slow survey":              {silence(1), suspects, late(4.1), stale, nextSurvey(4.1), polls, fresh},
		"one just in time is not repeated":    {silence(1), suspects, late(4), nextSurvey(5)},
		"not after idleness":                  {met(true), outage, sleeps, stale, met(false), answering, sends("info", 1, polls), fresh, met(true)},
		"not from a short survey after a gap": {silence(3.1), surveys, stale, sends("info", 1, surveys), fresh},
		"nor from one of another server":      {boots("new"), surveys, stale, inTerm(1), nextSurvey(0)},
		"nor from one that was out as it fell idle": {func(w *world) {
			in := w.ask()
			both(sleeps, observes(in), stale)(w)
		}},
		"not from an overtaken survey": {func(w *world) {
			both(suspects, clockAhead(60))(w)
			in := w.ask()
			both(clockAhead(0), silence(1), polls, observes(in), losses(0), silence(3.5), enters)(w)
		}},
	}, knows)
}

// apart returns a time that is later than from by one amount on the wall clock, and by another on the monotonic one.
// Package time has no way to make one.
func apart(w *world, from time.Time, wall, monotonic time.Duration) time.Time {
	later := from.Add(wall)
	reading := reflect.ValueOf(&later).Elem().FieldByName("ext")
	*(*time.Duration)(reading.Addr().UnsafePointer()) += monotonic - wall
	require.Equal(w, []time.Duration{wall, monotonic}, []time.Duration{later.Round(0).Sub(from), later.Sub(from)})
	return later
}

func TestAViewAgesByWhicheverClockSaysLonger(t *testing.T) {
	pass := func(wall, monotonic float64) event {
		return func(w *world) { w.now = apart(w, w.now, seconds(wall), seconds(monotonic)) }
	}
	tell(t, stories{
		"neither says too long":     {pass(2.9, 1), fresh},
		"the machine was suspended": {pass(3, 0), stale},
		"its clock was set back":    {pass(0, 3), stale},
	}, func(w *world) { w.now = time.Now() }, polls) // only the real time has both readings
}

func TestAnErrorThatMayPassIsAnOutage(t *testing.T) {
	tell(t, stories{
		"nobody is admitted meanwhile": {
			knows, boots("new"), fails("info", "ERR proxy has no backend"), until(5), failing, stale, nextSurvey(6),
			recovers, until(6), answering, waitsUntil(30),
		},
		"also at first":                     {fails("hgetall", "ERR try later"), polls, failing, stale, recovers, until(1), enters},
		"the next survey is for any server": {knows, flushed, surveys, surveys, outage, nextSurvey(1), sends("write note", 0, sends("info", 1, surveys))},
		"a cluster that is down has not been met": {
			inCluster, fails("hmget", "CLUSTERDOWN The cluster is down"), polls, failing, stale, nextSurvey(1), recovers, until(1), enters,
		},
		"even if an earlier one is answered": {knows, func(w *world) {
			in := w.ask()
			both(outage, observes(in), sends("info", 1, surveys))(w)
		}},
	})
}

func TestAFullSurveyIsMadeOnlyForACause(t *testing.T) {
	tell(t, stories{
		"not while nothing changes": {sends("info", 0, sends("info replication", 20, until(20)))},
		"but every 30 s":            {suspects, polls, sends("info", 0, until(29)), sends("info", 1, until(30))},
		"at once on suspicion":      {suspects, nextSurvey(0), sends("info", 1, polls), nextSurvey(1)},
		"when the note changes":     {anotherClient, notice(0), firstClient, polls, waitsUntil(30)},
		"when a command is refused": {refuses("pubsub numsub"), sends("info", 1, until(5))},
		"when the clock steps":      {clockAhead(-1), sends("info", 0, until(1)), clockAhead(-1.1), sends("info", 1, until(3))},
		"nor on a replica":          {demoted, until(3), sends("info", 0, sends("write note", 0, until(9)))},
		"a refusal is not repeated": {noNote, until(1), sends("hmget g:server ~note", 0, until(20))},
		"but on a new connection":   {noNote, until(1), sends("hmget g:server ~note", 1, suspects, polls)},
	}, knows)
}

func TestFindingsAreWrittenBeforeTheFirstCall(t *testing.T) {
	writes := func(want bool) event { return func(w *world) { require.Equal(w, want, w.plan.Writes) } }
	writable := func(want string) event { return func(w *world) { require.Equal(w, want, w.view.WritableKey) } }
	tell(t, stories{
		"the note":                   {surveys, stale, writes(true), nextSurvey(0), surveys, fresh, writes(false), nextSurvey(1)},
		"the record":                 {grace(0), has("a"), surveys, stale, sends("write record", 1, polls), fresh},
		"later ones hold up no call": {knows, has("a"), surveys, writes(true), fresh},
		"one try is enough":          {fails("write", "OOM command not allowed"), polls, fresh, writes(false), sends("write note", 3, until(3))},
		"also at the record":         {grace(0), has("a"), fails("write", "OOM command not allowed"), polls, fresh, sends("write record", 3, until(3))},
		"a lost race is run again at once": {
			surveys, anotherClient, polls, firstClient, func(w *world) { w.server.keys["g:server"]["~note"] = "{}" }, surveys, writes(true),
		},
		"a refused write rests for 30 s": {
			has("a"), refuses("write"), polls, writable(""), sends("write note", 0, sends("write record", 0, until(29))),
			recovers, until(32), checked, writable("g:replicas"),
		},
		"and no longer":                               {has("a"), refuses("write"), polls, silence(30), observes(trust.Tick{}), writable("g:replicas")},
		"but not on another master":                   {refuses("write"), knows, promotes("new"), polls, checked},
		"the note will do for a test of the replicas": {minimum(0), polls, writable("g:server")},
		"also one that is not answered":               {surveys, outage, fresh},
		"nothing is written on a replica":             {demoted, surveys, fresh, writes(false)},
		"a change that was not written is sent again": {has("a"), knows, fails("write", "OOM"), has(""), until(2), recovers, until(4), func(w *world) {
			require.Contains(w, w.server.keys["g:replicas"]["a:1"], "missing")
		}},
		"a refusal is forgotten in idleness": {refuses("write"), knows, sleeps, recovers, polls, checked},
	})
}

func TestTheMasterIsSoughtElsewhereWhileAPromotionIsLikely(t *testing.T) {
	every := func(want time.Duration) event { return func(w *world) { require.Equal(w, want, w.plan.SearchEvery) } }
	const reroute = 250 * time.Millisecond
	tell(t, stories{
		"while a replica is missing": {has("a"), knows, every(0), has(""), until(10), every(time.Second), until(16), every(0)},
		"often through Sentinel":     {viaSentinel, has("a"), knows, has(""), until(5.4), every(reroute), until(5.5), every(time.Second)},
		"also if it falls silent":    {viaSentinel, has("a"), knows, has("a~3"), until(1), every(reroute)},
		"or was never counted":       {minimum(0), has("a"), knows, has(""), until(5), every(time.Second), until(6), every(0)},
		"and more often by a holder": {has("a"), knows, has(""), until(10), func(w *world) {
			require.Equal(w, 200*time.Millisecond, w.plan.HolderSearchEvery)
		}},
		"its own polls go on as before": {has("a"), knows, has(""), until(2), nextSurvey(3)},
	})
}

func TestAnUnwatchedServerIsAskedOnlyForItsPolicy(t *testing.T) {
	asks := func(want ...string) event {
		return func(w *world) {
			polls(w)
			require.Equal(w, want, w.sent)
		}
	}
	tell(t, stories{
		"without protections": {unprotected, asks("info"), enters, nextSurvey(30), suspects, nextSurvey(30), silence(32), fresh, silence(33), stale},
		"behind a wrapper":    {viaWrapper, boots("new"), asks("info"), enters, polls, sends("write note", 0, polls)},
		"or for nothing":      {unprotected, allowEviction, asks(), enters},
		"which is no failure": {unprotected, allowEviction, polls, suspects, fresh},
		"it may hang up":      {unprotected, suspects, outage, answering, enters, mayEvict(true), suspects, stale},
		"not with Sentinel":   {unprotected, viaSentinel, polls, nextSurvey(1)},
		"nor in a quorum":     {unprotected, via(trust.Route{Member: true}), polls, nextSurvey(1)},
	})
}

func TestTicketsAskAgainWhenWhatTheyWereToldChanges(t *testing.T) {
	tell(t, stories{
		"not at first":              {has("a"), rechecks(false, polls, until(5))},
		"after a first outage":      {outage, rechecks(true, polls)},
		"after any other":           {knows, rechecks(false, outage, outage), rechecks(true, polls)},
		"not while it lasts":        {rechecks(false, outage, outage)},
		"on another master":         {knows, promotes("new"), rechecks(true, polls)},
		"not on a replica":          {knows, demoted, rechecks(false, polls, outage, polls)},
		"when it may evict":         {knows, says("maxmemory:9 maxmemory_policy:volatile-lru"), rechecks(true, until(1))},
		"on the first replica":      {knows, has("a"), rechecks(true, until(1)), has("a b"), rechecks(false, until(2))},
		"at the end of a pause":     {has("a b"), knows, has("a"), rechecks(false, until(3)), rechecks(true, until(4))},
		"also if it is not watched": {unprotected, polls, says("maxmemory_policy:"), rechecks(true, polls)},
		"not when the map appears":  {inCluster, refuses("cluster nodes"), knows, recovers, rechecks(false, suspects, polls)},
		"also after idleness":       {knows, sleeps, promotes("new"), rechecks(true, surveys)},
	})
}

func TestSentinelThatNamesOnlyReplicasIsUnsuitable(t *testing.T) {
	gets := func(want error) event { return func(w *world) { require.ErrorIs(w, w.view.NotMaster(w.now), want) } }
	names := func(host string) event { return observes(trust.Hello("s,1,id,1,name," + host + ",1,1")) }
	listens := func(w *world) { require.True(w, w.view.WantsHellos) }
	tell(t, stories{
		"after a while":                      {viaSentinel, demoted, polls, listens, names("m"), until(5.9), gets(trust.ErrReplica), until(6), gets(trust.ErrUnsuitable)},
		"not if they take it for the master": {viaSentinel, demoted, polls, names("itself"), until(9), gets(trust.ErrReplica)},
		"nor just after they did": {viaSentinel, demoted, polls, names("itself"), until(9), names("m"), until(14.9), gets(trust.ErrReplica),
			names("m"), until(15), gets(trust.ErrUnsuitable)},
		"nor if they are not heard": {viaSentinel, says("role:slave"), until(9), gets(trust.ErrReplica), func(w *world) {
			require.ErrorContains(w, w.view.NotMaster(w.now), "ReplicaOnly")
		}},
		"not without Sentinel":       {demoted, polls, names("m"), until(9), gets(trust.ErrReplica)},
		"not if its master is gone":  {viaSentinel, demoted, says("master_link_status:down"), polls, names("m"), until(9), gets(trust.ErrReplica)},
		"not once it named a master": {viaSentinel, demoted, polls, says("role:master"), polls, demoted, polls, names("m"), until(9), gets(trust.ErrReplica)},
	})
}
