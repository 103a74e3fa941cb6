package redistest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// MasterName is what a Sentinel calls its master.
const MasterName = "main"

const helloChannel = "__sentinel__:hello"

// StartSentinel runs one Sentinel, and waits until it knows a replica of master.
func StartSentinel(t TB, master *Server) *Server {
	t.Helper()
	return StartSentinels(t, master, 1, defaultDownAfter)[0]
}

// StartSentinels runs n Sentinels, a majority of which replace a master that has
// been silent for downAfter. It waits until each listens to master and knows a
// replica of it. They are on master's Network, if that has one.
func StartSentinels(t TB, master *Server, n int, downAfter time.Duration) (sentinels []*Server) {
	t.Helper()
	config := sentinelConfig(master, n, downAfter)
	for range n {
		sentinels = append(sentinels, startSentinelOn(t, master.network(), config))
	}
	for _, sentinel := range sentinels {
		AwaitFailoverReady(t, sentinel)
	}
	Eventually(t, "the Sentinels listen", func() bool {
		return master.Admin.PubSubNumSub(context.Background(), helloChannel).Val()[helloChannel] >= int64(n)
	})
	return sentinels
}

func startSentinelOn(t TB, network *Network, config string) *Server {
	t.Helper()
	if network == nil {
		return start(t, config, []string{"--sentinel"}, FreePort)
	}
	sentinel := network.newServer("--sentinel")
	network.bootSentinel(sentinel, config)
	return sentinel
}

func sentinelConfig(master *Server, sentinels int, downAfter time.Duration) string {
	failoverTimeout := max(downAfter, 5*time.Second)
	return fmt.Sprintf("sentinel monitor %[1]s %[2]s %[3]s %[4]d\n"+
		"sentinel down-after-milliseconds %[1]s %[5]d\nsentinel failover-timeout %[1]s %[6]d\n",
		MasterName, master.Host(), master.Port(), sentinels/2+1, downAfter.Milliseconds(), failoverTimeout.Milliseconds())
}

// AwaitFailoverReady waits until sentinel has a healthy replica to promote.
func AwaitFailoverReady(t TB, sentinel *Server) {
	t.Helper()
	Eventually(t, "Sentinel sees a healthy replica", func() bool {
		ctx := context.Background()
		replicas := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "replicas", MasterName)
		_ = sentinel.Admin.Process(ctx, replicas) // no answer is an empty one
		return slices.ContainsFunc(replicas.Val(), func(r map[string]string) bool {
			return r["flags"] == "slave" && r["master-link-status"] == "ok"
		})
	})
}

// FailOver has sentinel promote one of the replicas, and returns that one. The
// old master is then still a master, until Sentinel demotes it some 11 s later.
func FailOver(t TB, sentinel *Server, replicas ...*Server) *Server {
	t.Helper()
	Eventually(t, "Sentinel starts a failover", func() bool {
		return sentinel.Admin.Do(context.Background(), "sentinel", "failover", MasterName).Err() == nil
	})
	promoted := -1
	Eventually(t, "a replica is promoted", func() bool {
		promoted = slices.IndexFunc(replicas, (*Server).IsMaster)
		return promoted >= 0
	})
	return replicas[promoted]
}
