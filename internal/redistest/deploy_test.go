package redistest_test

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	redistest.RunManyAtOnce()
	m.Run()
}

func TestDeploymentIsWholeWhenDeployReturns(t *testing.T) {
	t.Parallel()
	for title, c := range map[string]struct {
		plan    redistest.Plan
		masters int
	}{
		"single":   {redistest.Plan{}, 1},
		"sentinel": {redistest.Plan{Replicas: 2, Sentinels: 3}, 1},
		"cluster":  {redistest.Plan{Cluster: true, Replicas: 1}, 3},
		"quorum":   {redistest.Plan{Quorum: 3}, 3},
	} {
		for _, onNetwork := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/network=%v", title, onNetwork), func(t *testing.T) {
				t.Parallel()
				plan := c.plan
				plan.Config = "maxmemory-policy volatile-ttl\n"
				if onNetwork {
					plan.Network = redistest.NewNetwork(t)
				}
				d := redistest.Deploy(t, plan)

				require.Len(t, d.Masters, c.masters)
				require.Len(t, d.Replicas, c.masters*plan.Replicas)
				require.Len(t, d.Sentinels, plan.Sentinels)
				for _, master := range d.Masters {
					assert.True(t, master.Says(fmt.Sprintf("role:master\r\nconnected_slaves:%d\r", plan.Replicas)))
					assert.False(t, master.Says(",offset=0,"))
				}
				for _, node := range d.Nodes() {
					assert.True(t, node.Says("maxmemory_policy:volatile-ttl"))
				}
				if plan.Quorum == 0 {
					rdb := redis.NewUniversalClient(d.Options())
					require.NoError(t, rdb.Set(t.Context(), "key", 1, 0).Err())
					require.NoError(t, rdb.Close())
				}
			})
		}
	}
}
