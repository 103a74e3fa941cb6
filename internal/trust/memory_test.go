package trust_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/trust"
)

func second(n float64) time.Time { return start.Add(time.Duration(n * float64(time.Second))) }

var (
	entrant = trust.Entrant{TTL: 30 * time.Second, Notice: 2 * time.Second}
	longAgo = trust.Server{Started: second(-1000)}
)

// reading is of a master's clock that is ahead by the given seconds.
func reading(at, ahead float64) trust.Clock {
	return trust.Clock{Sent: second(at), Received: second(at), Remote: second(at + ahead)}
}

// known returns the memory of an old master, last heard at second 0.
func known() *trust.Memory {
	m := trust.Meet(second(-10), longAgo, false)
	m.SeeClock(reading(0, 0))
	m.Confirm(100)
	m.Confirm(50)
	return m
}

// pausedUntil returns the end of the entrant's pause in seconds, or 0.
func pausedUntil(m *trust.Memory, now float64, e trust.Entrant) float64 {
	if pause := m.Admit(second(now), e); pause != nil {
		return pause.Until.Sub(start).Seconds()
	}
	return 0
}

func TestWhichSuccessorHasRestarted(t *testing.T) {
	for title, c := range map[string]struct {
		server      trust.Server
		sameProcess bool
		now, until  float64
	}{
		"a replica that has everything":     {server: trust.Server{FormerID: "old", FormerOffset: 101, Streamed: true}, now: 10},
		"the master, after a spell as one":  {server: trust.Server{FormerID: "old", FormerOffset: 101}, sameProcess: true, now: 10},
		"a replica that is behind":          {server: trust.Server{FormerID: "old", FormerOffset: 100, Streamed: true}, now: 10, until: 40},
		"a replica of another":              {server: trust.Server{FormerID: "other", FormerOffset: 500, Streamed: true}, now: 10, until: 40},
		"a replica of nothing":              {server: trust.Server{Started: second(1), FormerID: "other"}, now: 10, until: 40},
		"an empty master":                   {server: trust.Server{Started: second(5)}, now: 10, until: 35},
		"a master from a snapshot":          {server: trust.Server{Started: second(5), FormerID: "old", FormerOffset: 101}, now: 10, until: 35},
		"an older stranger":                 {server: longAgo, now: 10, until: 30},
		"a restart that is over":            {server: trust.Server{Started: second(5)}, now: 35},
		"a stranger, after a long absence":  {server: trust.Server{FormerID: "other", Streamed: true}, now: 80, until: 90},
		"a young one, after a long absence": {server: trust.Server{Started: second(495), FormerID: "other"}, now: 500, until: 525},
	} {
		t.Run(title, func(t *testing.T) {
			assert.InDelta(t, c.until, pausedUntil(known().Next(second(c.now), c.server, "old", c.sameProcess), c.now, entrant), 0)
		})
	}
}

func TestGraceIsEachEntrantsOwnAndOutlastsAFailover(t *testing.T) {
	m := known().Next(second(5), trust.Server{Started: second(5)}, "old", false)
	m = m.Next(second(6), trust.Server{FormerID: "new", FormerOffset: 1, Streamed: true}, "new", false)
	assert.Zero(t, pausedUntil(m, 6, trust.Entrant{TTL: time.Second}))
	assert.InDelta(t, 8, pausedUntil(m, 6, trust.Entrant{TTL: time.Hour, Grace: 3 * time.Second}), 0)
	pause := m.Admit(second(6), entrant)
	assert.Equal(t, trust.Pause{Reason: trust.Restarted, Text: pause.Text, Until: second(35), Recheck: second(35), TTL: entrant.TTL}, *pause)
}

func TestWhoWaitsForWord(t *testing.T) {
	for title, c := range map[string]struct {
		server       trust.Server
		afterFailure bool
		until        float64
	}{
		"on a server that has just started":  {server: trust.Server{Started: second(0)}, until: .95},
		"not on one that has been answering": {server: trust.Server{Started: second(-.95)}},
		"on one that did not answer":         {server: trust.Server{Started: second(-29)}, afterFailure: true, until: .95},
		"on one that was a replica":          {server: trust.Server{Started: second(-29), FormerID: "other"}, until: .95},
		"not on one older than the TTL":      {server: trust.Server{Started: second(-30)}, afterFailure: true},
	} {
		t.Run(title, func(t *testing.T) {
			m := trust.Meet(start, c.server, c.afterFailure)
			m.Hear(start, nil)
			assert.InDelta(t, c.until, pausedUntil(m, 0, entrant), 1e-6)
		})
	}
}

func TestWaitForWordEndsOnlyByAsking(t *testing.T) {
	m := trust.Meet(start, trust.Server{Started: start}, false)
	m.Hear(second(.9), nil)
	due := m.Admit(second(5), entrant)
	require.True(t, due.Brief)
	assert.False(t, m.WantsWord(due.Until.Add(-1)))
	assert.True(t, m.WantsWord(due.Until))

	m.Hear(due.Until, nil)
	m.Hear(second(.5), nil)
	assert.False(t, m.WantsWord(second(5)))
	assert.Zero(t, pausedUntil(m, 5, entrant))

	for _, at := range []float64{1, 1.9, 0} { // one restart, as three Clients date it
		m.Hear(second(5), []trust.Erasure{{At: second(at), By: trust.Restart}})
	}
	assert.InDelta(t, 31, pausedUntil(m, 5, entrant), 0)
	m.Hear(second(5), []trust.Erasure{{At: second(3), By: time.Minute}, {At: second(3), By: trust.Restart}})
	assert.Equal(t, []trust.Erasure{{At: second(3), By: trust.Restart}}, m.Erasures())
}

func TestClockThatJumpsForward(t *testing.T) {
	for title, c := range map[string]struct {
		reading trust.Clock
		until   float64
	}{
		"by more than the notice": {reading(1, 2.1), 31},
		"by less":                 {reading(1, 2), 0},
		"backward":                {reading(1, -60), 0},
		"a slow reply":            {trust.Clock{Sent: second(1), Received: second(9), Remote: second(9)}, 0},
		"an overtaken reply":      {trust.Clock{Sent: second(-1), Received: second(1), Remote: second(60)}, 0},
		"some time ago":           {reading(70, 60), 90},
	} {
		t.Run(title, func(t *testing.T) {
			m := known()
			m.SeeClock(c.reading)
			assert.InDelta(t, c.until, pausedUntil(m, c.reading.Received.Sub(start).Seconds(), entrant), 0)
		})
	}

	m := known()
	m.SeeClock(reading(1, 1.5))
	m.SeeClock(reading(31, 3))
	assert.Zero(t, pausedUntil(m, 31, entrant))
	m.SeeClock(reading(60, 4.5))
	assert.InDelta(t, 90, pausedUntil(m, 60, entrant), 0, "small jumps add up")

	m = known()
	m.SeeClock(reading(1000, 1.02))
	assert.Empty(t, m.Erasures(), "drift is no jump")

	m = known().Next(second(5), trust.Server{Started: second(5)}, "old", false)
	m.SeeClock(reading(10, 1))
	assert.InDelta(t, 35, pausedUntil(m, 10, entrant), 0, "a small jump neither hides a restart nor lengthens it")
	assert.Equal(t, trust.ClockJumped, m.Admit(second(10), trust.Entrant{TTL: time.Second}).Reason)
}

func TestFloorAndCeilingFollowTheClock(t *testing.T) {
	unread := trust.Meet(start, longAgo, false)
	unread.SeeToken(7)
	assert.Zero(t, unread.Floor(start)+unread.Ceiling(start))

	m := known()
	assert.Equal(t, second(999).UnixMicro(), m.Floor(second(1000)))
	assert.Equal(t, second(1001).Add(20*time.Millisecond).UnixMicro(), m.Ceiling(second(1000)))

	m = m.Next(second(1000), trust.Server{FormerID: "old", FormerOffset: 101, Streamed: true}, "old", false)
	m.SeeClock(reading(1000, -60))
	assert.Equal(t, second(999).UnixMicro(), m.Floor(second(1001)), "it stays while the clock catches up")
	m.SeeToken(second(1000).UnixMicro())
	m.SeeToken(1)
	assert.Equal(t, second(1000).UnixMicro(), m.Floor(second(1001)))
}

func TestConfirmedOffsetIsWhatEveryCountedReplicaHas(t *testing.T) {
	confirmedAt := func(replicas string, offset int64) step {
		return func(c *client) { require.Equal(c, offset, c.Confirmed(list(replicas))) }
	}
	play(t, defaults, map[string][]step{
		"the slowest":     {see("a b c~9"), confirmedAt("a@90 b@95 c@5", 90)},
		"one has gone":    {see("a b"), confirmedAt("a", 0)},
		"none is counted": {confirmedAt("", 100)},
	})
}
