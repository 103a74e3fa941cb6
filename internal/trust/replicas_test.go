package trust_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

var start = time.Unix(1_800_000_000, 0)

// client is one Client's view of a master, on a clock that the test moves.
type client struct {
	*testing.T
	*trust.Replicas
	now    time.Time
	met    bool
	listed probe.List // the latest
}

type step func(*client)

func play(t *testing.T, config trust.Config, stories map[string][]step) {
	for title, steps := range stories {
		t.Run(title, func(t *testing.T) {
			c := &client{T: t, Replicas: trust.NewReplicas(config), now: start}
			for i, step := range steps {
				t.Log("step", i)
				step(c)
			}
		})
	}
}

var defaults = trust.Config{AckTimeout: time.Second}

// list reads replicas such as "a b@90 c~3 d!": b is at offset 90 rather than
// 100, c has a lag of 3 s, and d is still being sent its copy.
func list(replicas string) probe.List {
	l := probe.List{Offset: 100}
	for word := range strings.FieldsSeq(replicas) {
		r := probe.Replica{Addr: word[:1] + ":1", Online: !strings.HasSuffix(word, "!"), Offset: 100}
		if word[0] == 'z' {
			r.Addr = "z:0"
		}
		_, _ = fmt.Sscanf(word[1:], "@%d", &r.Offset)
		if _, lag, ok := strings.Cut(word, "~"); ok {
			r.Lag, _ = time.ParseDuration(lag + "s")
		}
		l.Add(r)
	}
	return l
}

func at(seconds float64) step {
	return func(c *client) {
		c.now = start.Add(time.Duration(seconds * float64(time.Second)))
		c.Settle(c.now)
	}
}

// see takes in a list. The first one meets the master.
func see(replicas string) step {
	return func(c *client) {
		c.See(c.now, list(replicas), !c.met)
		c.met, c.listed = true, list(replicas)
	}
}

func expect(n int, replicas string) step {
	return func(c *client) {
		see(replicas)(c)
		c.Expect(c.now, n, list(replicas))
	}
}

// joins has all the listed replicas acknowledge a write.
func joins(replicas string) step {
	return func(c *client) {
		l := list(replicas)
		_ = c.Judge(c.now, trust.Wait{Asked: len(l.Replicas), Acked: len(l.Replicas), List: l})
	}
}

func counted(n int) step { return func(c *client) { require.Equal(c, n, c.Counted()) } }

func acks(n int) step { return func(c *client) { require.Equal(c, n, c.Acks()) } }

func probes(n int) step { return func(c *client) { require.Equal(c, n, c.ProbeAcks(c.listed)) } }

func paused(c *client) { require.True(c, c.Short()) }

func serving(c *client) { require.False(c, c.Short()) }

// write has WAIT answer acked of asked, and checks the start of the verdict.
func write(acked, asked int, replicas, verdict string) step {
	return func(c *client) {
		c.listed = list(replicas)
		got := fmt.Sprint(c.Judge(c.now, trust.Wait{Asked: asked, Acked: acked, List: list(replicas)}))
		require.True(c, strings.HasPrefix(got, verdict), got)
	}
}

const confirmed, inconclusive = "<nil>", "the master's replicas changed"

func starved(text string) step {
	return func(c *client) { require.Contains(c, fmt.Sprint(c.Pause(c.now)), text) }
}

func shortfall(replicas string, check func(*client, *trust.Pause)) step {
	return func(c *client) {
		var s *trust.Pause
		require.ErrorAs(c, c.Intact(c.now, list(replicas)), &s)
		check(c, s)
	}
}

func TestWhichReplicasCount(t *testing.T) {
	play(t, defaults, map[string][]step{
		"every one in step":                    {see("a b~1"), counted(2), acks(2), probes(0), serving},
		"not one without a port":               {see("z z"), counted(0), func(c *client) { require.False(c, c.Any()) }},
		"not one that is loading":              {see("a! b@0"), counted(0), see("a b"), counted(0), probes(2), joins("a b"), counted(2)},
		"not one that is silent":               {see("a~2"), counted(0), func(c *client) { require.True(c, c.Any()) }},
		"two behind one address":               {see("a a a"), counted(3), see("a a"), paused},
		"a replacement is no stand-in":         {see("a"), joins("b"), counted(2), paused},
		"not a dead link beside its successor": {see("a"), see("a@90~3 a"), see("a~3 a"), serving, counted(1)},
		"one at 0 of a master at 0": {
			func(c *client) {
				c.See(c.now, probe.List{Replicas: []probe.Replica{{Addr: "a:1", Online: true}}}, true)
			}, counted(1),
		},
	})
}

func TestWhenAWriteCounts(t *testing.T) {
	play(t, defaults, map[string][]step{
		"all have it":                                       {see("a b"), write(2, 2, "a b@101", confirmed), serving},
		"one is slow":                                       {see("a b"), write(1, 2, "a b@90", "1 of 2"), paused, acks(2), probes(2)},
		"none answers":                                      {see("a b"), write(0, 2, "a b", "0 of 2"), paused},
		"one has gone":                                      {see("a b"), write(1, 2, "a", "1 of 2"), acks(1), write(1, 1, "a", "1 of 2")},
		"one is back to being sent a copy":                  {see("a b"), write(1, 2, "a@90 b!", "1 of 2"), acks(1)},
		"a newcomer answers for one gone":                   {see("a"), write(1, 1, "b", "1 of 2"), paused},
		"a newcomer answers first":                          {see("a"), write(1, 1, "a@90 b", inconclusive), serving, acks(2)},
		"a newcomer that lags is not waited for":            {see("a"), write(1, 1, "a b@90", confirmed), acks(1), probes(2)},
		"nor after a WAIT that it had no write to wait for": {see("a"), see("a b@90"), write(2, 1, "a b@90", confirmed), counted(1)},
		"but one that has everything counts":                {see("a"), see("a b"), write(2, 1, "a b", confirmed), counted(2)},
		"a silent newcomer never counts":                    {see("a b~5"), write(1, 1, "a b@90~5", confirmed), counted(1)},
		"counted since the WAIT was sent":                   {see("a b"), write(1, 1, "a b", inconclusive)},
		"the missing one answers again":                     {see("a b"), see("a"), see("a b"), paused, write(2, 2, "a b", confirmed), serving},
		"dropped while the WAIT was out":                    {see("a b"), see("a"), at(3), write(1, 2, "a", confirmed)},
		"a write ends an overdue pause": {
			see("a b"), see("a"), func(c *client) { c.now = c.now.Add(time.Hour) }, write(1, 1, "a", confirmed),
		},
		"a release needs them listed": {
			see("a b"), func(c *client) { require.NoError(c, c.Intact(c.now, list("a@1 b@1"))) },
			shortfall("a", func(c *client, s *trust.Pause) {
				require.Equal(c, trust.Pause{
					Reason: trust.ReplicaMissing, Until: start.Add(3 * time.Second), Recheck: start.Add(3 * time.Second),
					Text: "1 of 2 replicas acknowledged within AckTimeout; waiting in case the master has been replaced",
				}, *s)
			}),
		},
	})
	play(t, trust.Config{Minimum: 2, AckTimeout: time.Second}, map[string][]step{
		"the minimum holds without a list": {counted(2), acks(2), write(2, 2, "", confirmed), write(1, 2, "", "1 of 2")},
		"the minimum is no maximum":        {see("a b c"), acks(3), write(2, 3, "a b c@90", "2 of 3")},
		"the minimum is never dropped": {
			see("a b"), write(1, 2, "a", "1 of 2 replicas acknowledged within AckTimeout; the option Replicas"),
			at(60), serving, write(1, 2, "a", "1 of 2"), probes(2), starved("1 of 2"),
			write(2, 2, "a b", confirmed), probes(0), starved("<nil>"),
		},
		"a confirmation helps at the minimum": {
			see("a b c"), write(2, 3, "a b", "2 of 3 replicas acknowledged within AckTimeout; waiting"),
		},
		"a pause says how many answered": {write(0, 2, "", "0 of 2"), starved("0 of 2"), see("a b"), write(1, 2, "a b", "1 of 2"), starved("1 of 2")},
	})
}

func TestWhenAReplicaStopsCounting(t *testing.T) {
	play(t, defaults, map[string][]step{
		"after 3 s":            {see("a b"), see("a"), at(2.9), paused, at(3), serving, counted(1)},
		"the last after 15 s":  {see("a"), see(""), at(14.9), paused, at(15), serving, counted(0)},
		"a further loss waits": {see("a b c"), see("a b"), at(2), see("a"), at(4.9), paused, at(5), counted(1)},
		"a repeat does not":    {see("a b"), see("a"), at(2), write(1, 2, "a", "1 of 2"), at(3), serving},
		"silence counts from its start": {
			see("a"), at(2), see("a~2"), serving, at(10), see("a~10"), paused, acks(0), probes(0), at(16.9), paused, at(17), serving,
		},
		"slowness counts from the write": {see("a"), at(1), write(0, 1, "a", "0 of 1"), at(14.9), paused, at(15), serving},
		"a resync counts from now":       {see("a"), at(10), see("a!"), at(24.9), paused},
		"a slow one stays out until it is in time": {
			see("a b"), write(1, 2, "a b@90", "1 of 2"), at(3), see("a b"), counted(1), probes(2),
			write(1, 2, "a b@90", confirmed), serving, counted(1),
			write(2, 2, "a b", confirmed), counted(2), probes(0),
		},
		"not by age":                      {see("a"), at(100), see("a"), counted(1)},
		"nor does a slow write wait anew": {see("a"), at(1), write(0, 1, "a", "0 of 1"), at(10), write(0, 1, "a", "0 of 1"), at(15), serving},
		"one that is back adds no wait":   {see("a b c"), see("a b"), at(2), see("a"), joins("a b"), at(3), serving},
	})
	play(t, trust.Config{AckTimeout: 4500 * time.Millisecond}, map[string][]step{
		"silence is judged by AckTimeout": {see("a"), see("a~6"), serving, see("a~7"), paused},
	})
}

func TestReplicasKnownOnlyByNumber(t *testing.T) {
	play(t, defaults, map[string][]step{
		"all are there":           {expect(2, "a b z"), serving, counted(2)},
		"one is not":              {expect(2, "a"), paused, counted(2), at(3), serving, news(1, "a:1 counted", "unnamed#1 dropped")},
		"it turns up":             {expect(2, ""), joins("a"), paused, counted(2), joins("a b"), serving, counted(2)},
		"it turns up too late":    {expect(1, ""), at(15), joins("a"), counted(1), serving},
		"it is loading":           {expect(2, "a b!"), serving},
		"it is silent":            {at(12), expect(1, "a~12"), at(16.9), paused, at(17), serving, see("a"), counted(0)},
		"a silent one has failed": {expect(1, "a b~30"), serving},
		"a dropped one is not it": {adopt(0, "a:1 dropped"), expect(1, ""), joins("a"), paused},
		"nor is a tool":           {expect(1, "z"), news(1, "unnamed#1 missing")},
		"it has not answered yet": {see(""), expect(1, "a"), at(14.9), paused, at(15), serving},
	})
}

func TestAnExemptionLastsWhileItIsRenewed(t *testing.T) {
	priority := func(addr string, promotable probe.Maybe) step {
		return func(c *client) { c.SeePriority(c.now, addr, promotable) }
	}
	exempt := priority("a:1", probe.No)
	play(t, defaults, map[string][]step{
		"by asking": {
			see("a"), exempt, news(1, "a:1 exempt"), at(29), exempt, news(0), at(30), exempt, news(1, "a:1 exempt"),
			at(90), see("a"), probes(0), at(91), see("a"), probes(1),
		},
		"by the record":              {adopt(0, "a:1 exempt"), at(50), adopt(0, "a:1 exempt 50"), at(100), see("a"), probes(0), counted(0)},
		"not by an old entry":        {see(""), adopt(0, "a:1 exempt"), at(61), see("a"), adopt(0, "a:1 exempt"), probes(1)},
		"any other goes on counting": {see("a"), priority("a:1", probe.Yes), counted(1)},
		"a test waits for it only if it is quick": {
			see("a b!"), exempt, see("a b"), probes(1), write(1, 1, "a b@90", confirmed), probes(2),
		},
		"none is made for one that has gone": {see("a b"), see("a"), probes(0)},
		"nor for the exempt":                 {see("a b"), exempt, probes(0)},
	})
}
