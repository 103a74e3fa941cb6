package simredis

import (
	"maps"
	"slices"
	"strconv"
)

// stats is the counters by which a run of a server betrays how it began.
type stats struct {
	deniedResyncs int64
	keysLoaded    int64
	meets         int64
	clusterCalls  map[string]int // by subcommand
}

func (s *stats) called(subcommand string) {
	if s.clusterCalls == nil {
		s.clusterCalls = map[string]int{}
	}
	s.clusterCalls[subcommand]++
}

// describeCommands has only CLUSTER, whose subcommands Redis 6 does not tell apart.
func (s *Server) describeCommands(r *report) {
	total := 0
	for _, subcommand := range slices.Sorted(maps.Keys(s.stats.clusterCalls)) {
		total += s.stats.clusterCalls[subcommand]
		if s.version != Redis6 {
			r.text("cmdstat_cluster|"+subcommand, "calls="+strconv.Itoa(s.stats.clusterCalls[subcommand])+",usec=0")
		}
	}
	if s.version == Redis6 && total > 0 {
		r.text("cmdstat_cluster", "calls="+strconv.Itoa(total)+",usec=0")
	}
}
