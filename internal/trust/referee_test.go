package trust_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/trust"
)

func sentinels(n int) step { return func(c *client) { c.SeeSentinels(n) } }

func referee(want trust.Referee) step { return func(c *client) { require.Equal(c, want, c.Referee()) } }

// hello has one Sentinel name a master at each of the given times.
func hello(id int, master string, times ...float64) step {
	return func(c *client) {
		for _, seconds := range times {
			c.Hear(start.Add(time.Duration(seconds*float64(time.Second))), fmt.Sprintf("s,1,%d,7,main,%s,1,7", id, master))
		}
	}
}

// vouches has two Sentinels do so.
func vouches(master string, times ...float64) step {
	return func(c *client) {
		hello(1, master, times...)(c)
		hello(2, master, times...)(c)
	}
}

func TestSentinelsConfirmTheMaster(t *testing.T) {
	lose := func(c *client) {
		for _, step := range []step{see("a b c!"), sentinels(3), see("a"), referee(trust.Sentinels)} {
			step(c)
		}
	}
	play(t, defaults, map[string][]step{
		"two of three":                 {lose, vouches("m", 1, 3), at(3.4), paused, at(3.5), serving},
		"time alone is not enough":     {lose, at(600), paused, write(1, 1, "a", "1 of 2 replicas acknowledged within AckTimeout; waiting for the Sentinels")},
		"one of three":                 {lose, hello(1, "m", 1, 3), at(4), paused},
		"one left connected":           {lose, sentinels(1), hello(1, "m", 1, 3), at(4), paused},
		"two of four":                  {lose, sentinels(4), vouches("m", 1, 3), at(4), paused, hello(3, "m", 2, 4), at(4), serving},
		"two left of five":             {lose, sentinels(5), sentinels(2), vouches("m", 1, 3), at(4), serving},
		"the only one":                 {see("a b"), sentinels(1), see("a"), hello(1, "m", 1, 3), at(4), serving},
		"one hello each":               {lose, vouches("m", 3), at(4), paused},
		"a burst":                      {lose, vouches("m", 3, 4.4), at(4.4), paused, vouches("m", 5.9), at(5.9), serving},
		"a gap":                        {lose, vouches("m", 1, 4.1), at(4.1), paused, vouches("m", 7), at(7), serving},
		"the longest gap":              {lose, vouches("m", 1, 4), at(7), serving},
		"a change of mind":             {lose, vouches("m", 1), vouches("n", 3), at(4), paused},
		"from before the loss":         {lose, vouches("m", 0, 2), at(4), paused},
		"from before a further loss":   {see("a b c"), sentinels(3), see("a b"), vouches("m", 1), at(1), see("a"), vouches("m", 3), at(5), paused},
		"a veto lasts 10 s":            {lose, hello(3, "b", 1), vouches("m", 8, 10), at(10.9), paused, at(11), serving},
		"a replica that never counted": {lose, vouches("c", 1, 3), at(4), paused},
		"a replica with a twin":        {see("a b b"), sentinels(3), see("a"), vouches("b", 1, 3), at(4), paused},
		"noise":                        {lose, func(c *client) { c.Hear(c.now, "b,1") }, vouches("m", 1, 3), at(4), serving},
		"the last replica, at the end": {
			see("a"), sentinels(3), see(""), vouches("m", 9, 11.9), at(14), paused, at(15), paused, vouches("m", 14), at(17), serving,
		},
		"they cannot be heard": {
			lose, func(c *client) { c.SetUnheard(true) }, referee(trust.Unheard), at(14.9), paused, at(15), serving,
		},
		"a long silence that is new to this Client": {see("a"), sentinels(3), see("a~30"), vouches("m", 1, 3), at(3.4), paused, at(3.5), serving},
		"an overdue answer is looked for soon":      {lose, at(4), shortfall("a", func(c *client, p *trust.Pause) { require.Equal(c, second(4.2), p.Recheck) })},
		"they use addresses, and the master names":  {lose, vouches("10.0.0.1", 1, 3), at(4), paused, vouches("10.0.0.1", 12, 14), at(15), serving},
		"a replica has no host":                     {adopt(2, "10.0.0.2:1 counted", ":1 missing"), vouches("10.0.0.1", 1, 3), at(4), paused},
		"both use addresses":                        {adopt(2, "10.0.0.2:1 counted", "10.0.0.3:1 missing", "unnamed#1 dropped"), vouches("10.0.0.1", 1, 3), at(4), serving},
	})
	play(t, trust.Config{AckTimeout: time.Second, Promoted: true}, map[string][]step{
		"a change of mind for a promoted master": {lose, vouches("m", 1), vouches("n", 3), at(4), paused, vouches("n", 5), at(5), serving},
	})
}

func TestClusterConfirmsTheMaster(t *testing.T) {
	pongs := func(times ...float64) step {
		return func(c *client) {
			var all []time.Time
			for _, seconds := range times {
				all = append(all, start.Add(time.Duration(seconds*float64(time.Second))))
			}
			c.SeePongs(all)
		}
	}
	play(t, defaults, map[string][]step{
		"two of three":  {see("a b"), see("a"), pongs(.5, -9, .5), referee(trust.Cluster), at(.9), paused, at(1), serving},
		"itself alone":  {see("a b"), see("a"), pongs(60, 0, -1), at(60), write(1, 1, "a", "1 of 2 replicas acknowledged within AckTimeout; waiting for the cluster")},
		"two of four":   {see("a b"), see("a"), pongs(2, 2, -1, -1), at(2), paused, pongs(2, 2, -1, 2), at(2), serving},
		"no slots, yet": {see("a b"), see("a"), pongs(), at(60), paused},
		"the last replica, near the end": {
			see("a"), see(""), pongs(15, 10, 10), at(15), paused, pongs(15, 10, 10.1), at(15), serving,
		},
	})
}
