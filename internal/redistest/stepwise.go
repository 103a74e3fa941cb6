package redistest

import (
	"fmt"
	"slices"
)

// This file builds deployments one server at a time, for tests in which the order matters.

// StartIdleSentinel runs a Sentinel that monitors nothing yet.
func StartIdleSentinel(t TB) *Server {
	t.Helper()
	return start(t, "", []string{"--sentinel"}, FreePort)
}

// StartClusterWith runs three masters, and calls prepare on each before it
// joins. Nodes that are added later are not prepared.
func StartClusterWith(t TB, prepare func(*Server)) *Cluster {
	t.Helper()
	startNode := func() *Server { return startNodeOn(t, nil, clusterConfig(defaultDownAfter)) }
	c := startCluster(t, 0, func() *Server {
		node := startNode()
		prepare(node)
		return node
	})
	c.startNode = startNode
	return c
}

// AddReplica joins a new node as a replica of master, and waits until it is in step.
func (c *Cluster) AddReplica(master *Server) *Server {
	c.t.Helper()
	replica := c.AddNode()
	replica.Do("cluster", "replicate", nodeID(master))
	Eventually(c.t, "the replica has reported an offset", func() bool {
		return master.Says("state=online") && !master.Says(",offset=0,")
	})
	c.AwaitHealthy()
	return replica
}

// ReplicaOf returns a node that follows master.
func (c *Cluster) ReplicaOf(master *Server) *Server {
	c.t.Helper()
	following := fmt.Sprintf("master_host:%s\r\nmaster_port:%s\r\n", master.Host(), master.Port())
	i := slices.IndexFunc(c.Nodes, func(node *Server) bool { return node.Says(following) })
	if i < 0 {
		c.t.Fatalf("%s has no replica", master.Addr)
	}
	return c.Nodes[i]
}

// StartNode starts a node that has not joined the cluster.
func (c *Cluster) StartNode() *Server { return c.startNode() }
