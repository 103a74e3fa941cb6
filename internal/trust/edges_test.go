package trust_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

func TestEdgesOfAList(t *testing.T) {
	play(t, defaults, map[string][]step{
		"twins are recorded by number":                    {see("a a a"), news(1, "a:1 counted", "a:1#2 counted", "a:1#3 counted")},
		"a twin that is no further keeps the second name": {see("a"), see("a a!"), serving},
		"the lag of a replica that is loading means nothing": {see("a"), at(10), func(c *client) {
			c.See(c.now, probe.List{Replicas: []probe.Replica{{Addr: "a:1", Lag: 10 * time.Second}}}, false)
		}, at(24.9), paused},
	})
}

func TestEdgesOfAWrite(t *testing.T) {
	play(t, defaults, map[string][]step{
		"it acknowledged, and then went":        {see("a b"), write(2, 2, "a", "1 of 2"), paused},
		"an answer in time puts one in step":    {see("a b~2"), counted(1), write(2, 2, "a b", confirmed), counted(2)},
		"a newcomer that was waited for counts": {see("a"), see("a b@90"), write(2, 2, "a b@90", confirmed), counted(2)},
		"a missing one need not be waited for":  {see("a b"), see("a"), write(2, 1, "a b@90", confirmed), serving},
		"a dropped replica is not waited for":   {adopt(0, "a:1 dropped"), see("a"), acks(0)},
		"nor is one known only from the record": {
			adopt(0, "a:1 dropped"), see("a"), adopt(0, "a:1 dropped", "b:1 counted"), probes(1),
		},
		"a release counts those that are left": {see("a b c"), shortfall("a b", func(c *client, pause *trust.Pause) {
			require.True(c, strings.HasPrefix(pause.Text, "2 of 3"), pause.Text)
		})},
		"without offsets, the oldest stand for those that answered": {see("a b"), func(c *client) {
			wait := trust.Wait{Asked: 2, Acked: 1, List: list("a@90 b")}
			wait.NoOffsets = true
			require.Error(c, c.Judge(c.now, wait))
		}, news(1, "a:1 counted", "b:1 missing")},
	})
	play(t, trust.Config{Minimum: 2, AckTimeout: time.Second}, map[string][]step{
		"a newcomer, with the minimum just met": {see("a b"), write(2, 2, "a b@90 c", inconclusive)},
	})
}

func TestEdgesOfWhatIsKnown(t *testing.T) {
	play(t, defaults, map[string][]step{
		"a doubt gives its reason":                         {func(c *client) { c.DoubtOnce(c.now) }, starved("may have been promoted")},
		"two are silent":                                   {expect(2, "a~12 b~12"), counted(2)},
		"each unnamed one has the next number":             {expect(2, ""), news(1, "unnamed#1 missing", "unnamed#2 missing")},
		"a newcomer is the missing one, not a dropped one": {expect(1, ""), at(15), expect(1, ""), paused, joins("a"), serving},
		"what the record has is no news":                   {see("a"), news(1, "a:1 counted"), adopt(0, "a:1 counted"), news(0)},
	})
}
