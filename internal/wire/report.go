package wire

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// Report is a deployment at one moment.
type Report struct {
	Route   trust.Route
	Servers []ServerReport
	Err     error // why some free lock would not be granted
}

// ServerReport is one master in a Report.
type ServerReport struct {
	Addr string
	View *trust.View
	Err  error // why it grants no lock
}

// Try makes a write to a key as a lock would, and returns what was in its way.
type Try func(key string) error

// Report surveys every master, and tries a write on it.
func (s *Sender) Report(ctx context.Context, try Try) Report {
	if s.cluster != nil {
		return s.cluster.report(ctx, try)
	}
	server := s.single.report(ctx, s.spareKey(0), try)
	return Report{Route: s.single.monitor.Route, Servers: []ServerReport{server}, Err: server.Err}
}

// ReportMember surveys one server of a quorum, and leaves it to the quorum to judge it.
func (s *Sender) ReportMember(ctx context.Context) ServerReport {
	return s.single.report(ctx, "", func(string) error { return nil })
}

func (m *master) report(ctx context.Context, key string, try Try) ServerReport {
	ctx, cancel := context.WithTimeout(ctx, timing.OnlyTry+m.FirstContact())
	defer cancel()
	// Whatever else fails the survey fails the try too, which explains it as it would to any call.
	obstacle := lease.ErrNoAnswer
	if _, err := m.monitor.Refresh(ctx); err == nil || !errors.Is(err, ctx.Err()) {
		obstacle = try(key)
	}
	return ServerReport{Addr: m.pool.Reached(), View: &m.monitor.View().View, Err: obstacle}
}

func (c *cluster) report(ctx context.Context, try Try) Report {
	r := Report{Route: trust.Route{Cluster: true}}
	keys, err := c.keysUntil(ctx)
	if err != nil {
		r.Err = cmp.Or(try(c.spareKey(0)), err)
		return r
	}
	masters := slices.SortedFunc(maps.Keys(keys), func(a, b *master) int { return cmp.Compare(a.pool.Addr(), b.pool.Addr()) })
	r.Servers = make([]ServerReport, len(masters))
	var asking sync.WaitGroup
	for i, m := range masters {
		asking.Go(func() { r.Servers[i] = m.report(ctx, keys[m], try) })
	}
	asking.Wait()
	for _, server := range r.Servers {
		r.Err = cmp.Or(r.Err, server.Err)
	}
	if slots := r.Servers[0].View.Slots; r.Err == nil && slots != nil {
		if unserved, ok := slot.KeyIn(c.Prefix+"health:", &slots.Unserved); ok {
			r.Err = try(unserved)
		}
	}
	return r
}

// keysUntil is keysByMaster, but returns when ctx ends. go-redis would sit out a node that is frozen.
func (c *cluster) keysUntil(ctx context.Context) (map[*master]string, error) {
	var keys map[*master]string
	done := make(chan error, 1)
	c.spawn(func() {
		limited, cancel := context.WithTimeout(c.ctx, timing.ReadTimeout) // after which go-redis goes by the map that it has
		defer cancel()
		var err error
		keys, err = c.keysByMaster(limited)
		done <- err
	})
	select {
	case err := <-done:
		return keys, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
