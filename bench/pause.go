//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// measurePauses strikes one server of three during the hot workload, at each place in the order.
func measurePauses(s *session) {
	*duration = max(*duration, time.Second) // which outlasts a pause of guard's
	w := hot
	w.timesGaps = true
	fmt.Println("| One server is | Library | Longest time without an entry | Holds/s |\n|---|---|--:|--:|")
	for _, fault := range []struct {
		name   string
		strike func(*redistest.Server)
	}{{"killed", (*redistest.Server).Kill}, {"frozen", func(server *redistest.Server) { server.Freeze() }}} {
		for _, l := range []contender{inGo("guard", guardClient), inGo("redsync", redsyncClient)} {
			var gap time.Duration
			holds := 0
			for struck := range 3 {
				servers := startServers(s, quorumOf3)
				slices.SortFunc(servers, func(a, b *redistest.Server) int { return strings.Compare(info(a, "run_id"), info(b, "run_id")) })
				r := l.run([]string{servers[0].Addr, servers[1].Addr, servers[2].Addr}, w, func() {
					time.AfterFunc(*duration/10, func() { fault.strike(servers[struck]) })
				})
				gap = max(gap, r.gap)
				for _, n := range r.Holds {
					holds += n
				}
			}
			fmt.Printf("| %s | %s | %v | %.0f |\n", fault.name, l.name, gap.Round(time.Millisecond), float64(holds)/3/duration.Seconds())
		}
	}
}
