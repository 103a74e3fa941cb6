package redistest

import (
	"cmp"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// Plan describes a deployment. The zero Plan is a single server.
type Plan struct {
	Quorum    int  // this many independent masters, in place of one
	Cluster   bool // a Redis Cluster of three masters, in place of one
	Replicas  int  // of each master
	Sentinels int  // they need a single master with a replica

	// DownAfter is how long Sentinel and Cluster take to give a node up; 0 means 2 s.
	DownAfter time.Duration
	// Config is extra lines for the configuration file of each master and replica.
	Config string
	// Network gives each server a host of its own. Without one all are on 127.0.0.1.
	Network *Network
}

const defaultDownAfter = 2 * time.Second

// Deployment is the servers of a Plan, in the roles that they started in.
type Deployment struct {
	Masters, Replicas, Sentinels []*Server
	Cluster                      *Cluster // nil unless it is one

	t TB
}

// Deploy starts the servers of a plan, which end with the test. It returns once
// every master serves, every replica acknowledges and every Sentinel watches.
func Deploy(t TB, plan Plan) *Deployment {
	t.Helper()
	d, downAfter := &Deployment{t: t}, cmp.Or(plan.DownAfter, defaultDownAfter)
	if plan.Cluster {
		config := clusterConfig(downAfter) + plan.Config
		d.Cluster = startCluster(t, plan.Replicas, func() *Server { return startNodeOn(t, plan.Network, config) })
		d.Masters, d.Replicas = slices.Clone(d.Cluster.Nodes[:3]), slices.Clone(d.Cluster.Nodes[3:])
		return d
	}
	for range max(plan.Quorum, 1) {
		master := startOn(t, plan.Network, plan.Config)
		d.Masters = append(d.Masters, master)
		d.Replicas = append(d.Replicas, startReplicas(t, master, plan.Replicas, plan.Config)...)
	}
	if plan.Sentinels > 0 {
		d.Sentinels = StartSentinels(t, d.Masters[0], plan.Sentinels, downAfter)
	}
	return d
}

func startOn(t TB, network *Network, config string) *Server {
	t.Helper()
	if network != nil {
		return network.Start(config)
	}
	return start(t, dataConfig+config, nil, FreePort)
}

// startNodeOn is startOn for a cluster's node, which needs a second port.
func startNodeOn(t TB, network *Network, config string) *Server {
	t.Helper()
	if network != nil {
		return network.Start(config)
	}
	return start(t, dataConfig+pingConfig+config, nil, clusterPort)
}

// Nodes returns the masters and then the replicas.
func (d *Deployment) Nodes() []*Server { return slices.Concat(d.Masters, d.Replicas) }

// Addrs returns the addresses that a client is given: those of the Sentinels, of
// a cluster's nodes, or else of the masters.
func (d *Deployment) Addrs() []string {
	switch {
	case len(d.Sentinels) > 0:
		return Addrs(d.Sentinels)
	case d.Cluster != nil:
		return d.Cluster.Addrs()
	}
	return Addrs(d.Masters)
}

// Addrs returns the address of each server.
func Addrs(servers []*Server) (addrs []string) {
	for _, server := range servers {
		addrs = append(addrs, server.Addr)
	}
	return addrs
}

// Options returns what redis.NewUniversalClient needs to reach the deployment.
// A quorum needs a client for each of its Addrs instead.
func (d *Deployment) Options() *redis.UniversalOptions {
	options := &redis.UniversalOptions{Addrs: d.Addrs(), IsClusterMode: d.Cluster != nil}
	if len(d.Sentinels) > 0 {
		options.MasterName = MasterName
	}
	return options
}

// AwaitAge waits until every master says that it has been up for age.
func (d *Deployment) AwaitAge(age time.Duration) {
	d.t.Helper()
	for _, master := range d.Masters {
		Eventually(d.t, "the server is old enough", func() bool { return master.Uptime() >= age })
	}
}
