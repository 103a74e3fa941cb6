package quorum

import (
	"cmp"
	"context"
	"sync"

	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wire"
)

// Report describes every server, and says why any does not count.
func (s *Store) Report(ctx context.Context, try wire.Try) wire.Report {
	r := wire.Report{Route: trust.Route{Member: true}, Servers: make([]wire.ServerReport, len(s.servers))}
	var asking sync.WaitGroup
	for i, server := range s.servers {
		asking.Go(func() { r.Servers[i] = server.Sender().ReportMember(ctx) })
	}
	asking.Wait()
	r.Err = try(s.config.Prefix + "health:{0}") // which also finds the servers that refuse writes
	for i, judged := range s.view(s.config.TTL).Servers {
		server := &r.Servers[i]
		server.Addr = cmp.Or(server.Addr, judged.Addr)
		server.Err = cmp.Or(judged.Missing(), server.Err, s.refusal(i), judged.Lagging)
	}
	return r
}
