package redistest

import (
	"context"
	"strings"
)

// StartReplica runs a replica of master, and waits until it acknowledges writes.
// It is on master's Network, if that has one.
func StartReplica(t TB, master *Server) *Server {
	t.Helper()
	return startReplicas(t, master, 1, "")[0]
}

func startReplicas(t TB, master *Server, n int, config string) (replicas []*Server) {
	t.Helper()
	for range n {
		replicas = append(replicas, startOn(t, master.network(), config+"replicaof "+master.Host()+" "+master.Port()+"\n"))
	}
	for _, replica := range replicas {
		AwaitReplica(t, master, replica)
	}
	return replicas
}

// AwaitReplica waits until master lists replica as online, and as having acknowledged a write.
func AwaitReplica(t TB, master, replica *Server) {
	t.Helper()
	listed := "ip=" + replica.Host() + ",port=" + replica.Port() + ",state=online,offset="
	Eventually(t, "the replica acknowledges", func() bool {
		acknowledged(master)
		_, offset, online := strings.Cut(master.Admin.Info(context.Background(), "replication").Val(), listed)
		return online && !strings.HasPrefix(offset, "0,")
	})
}

// AwaitReplication waits until a replica has everything written to master so far.
func AwaitReplication(t TB, master *Server) {
	t.Helper()
	Eventually(t, "a replica acknowledges", func() bool { return acknowledged(master) && master.Says("state=online") })
}

// acknowledged writes to master's replicas, and reports whether one soon confirms it.
func acknowledged(master *Server) bool {
	ctx := context.Background()
	pipe := master.Admin.Pipeline()
	pipe.Publish(ctx, "redistest", "") // advances the stream without a key
	acks := pipe.Do(ctx, "wait", 1, 100)
	_, err := pipe.Exec(ctx)
	return err == nil && acks.Val() != int64(0)
}
