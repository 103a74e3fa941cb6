package simulation_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A quorum's seed runs several times the scripts, so beyond a few it gets only a share of -seeds.
const fewSeeds, seedsPerQuorumSeed = 20, 4

func newServers(t *testing.T) (servers []*server) {
	for range mostServers {
		servers = append(servers, newServer(t))
	}
	return servers
}

func TestQuorumSeeds(t *testing.T) {
	servers, count := newServers(t), max(*seeds/seedsPerQuorumSeed, min(*seeds, fewSeeds))
	holds, downgrades, restarts, copies, passes := 0, 0, 0, 0, 0
	for i := range count {
		q := simulateQuorum(servers, *firstSeed+i, flaw{})
		requireNoViolation(t, q.world, *firstSeed+i)
		holds, downgrades, copies, passes = holds+len(q.entries), downgrades+q.downgrades, copies+q.copies, passes+q.passes
		for _, n := range q.nodes {
			restarts += n.restarts
		}
	}
	t.Logf("%d seeds, %d holds, %d downgrades, %d restarts, %d copies of a MinHold, %d grants passed on", count, holds, downgrades, restarts, copies, passes)
}

func TestQuorumSeedReplaysExactly(t *testing.T) {
	used := newServers(t)
	var previous []string
	for seed := range uint64(3) {
		trace := simulateQuorum(used, seed, flaw{}).trace
		require.Equal(t, trace, simulateQuorum(newServers(t), seed, flaw{}).trace)
		require.NotEqual(t, previous, trace)
		previous = trace
	}
}

func TestQuorumFlawsAreFound(t *testing.T) {
	for title, test := range map[string]struct {
		flaw
		breaks string
		from   uint64
	}{
		"young servers count":     {flaw{youngCount: true}, "exclusion", 454},
		"no minority is heeded":   {flaw{heedsNoMinority: true}, "MinHold", 928},
		"any clock counts":        {flaw{anyClockCounts: true}, "token order", 1490},
		"no stamp":                {flaw{noStamp: true}, "token order", 36},
		"no token is reserved":    {flaw{reservesNoTokens: true}, "token order", 664},
		"clients differ in order": {flaw{ownOrder: true}, "progress", 3},
		"a waiter does not queue": {flaw{neverQueues: true}, "starvation", 9},
	} {
		t.Run(title, func(t *testing.T) {
			servers := newServers(t)
			requireFound(t, test.breaks, test.from, func(seed uint64) *world { return simulateQuorum(servers, seed, test.flaw).world })
		})
	}
}
