package conn

import (
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/script"
)

const (
	// With several keys, merging fewer calls saves less than one that is handed back costs.
	leastKeysToMerge = 4

	// This bounds the work of a script that does all that its calls would.
	mostOnOneKey = 32
)

// appendRequests adds a batch's calls, with those of one script.Group merged where the first of them stood.
// Redis spends about as long starting a script, and opening and saving a lock, as on the rest of a call.
func (s *Scripts) appendRequests(requests []request, b *Batch) []request {
	groups := s.group(b)
	for i := range b.Calls {
		call := &b.Calls[i]
		if groups == nil || groups[i] == nil {
			requests = append(requests, request{Call: call, index: i, cached: s.cached(call)})
		} else if g := groups[i]; g.indices[0] == i {
			all := g.Merge(g.calls)
			requests = append(requests, request{Call: all, parts: g.indices, cached: s.cached(all)})
		}
	}
	return requests
}

// group is calls that share a script.
type group struct {
	script.Group
	calls   []*script.Call
	indices []int // in the Batch
}

// group returns that of each call, which is nil for one that goes by itself. It may return nil if all do.
func (s *Scripts) group(b *Batch) []*group {
	if len(b.Calls) < 2 {
		return nil
	}
	anyKeys := len(b.Calls) >= leastKeysToMerge && s.Standalone && !s.sharded.Load() // a proxy over shards would route all by the first
	var groups []*group
	open := map[script.Group]*group{}
	for i := range b.Calls {
		id, merges := b.Calls[i].Group()
		if !merges || !id.OneKey() && !anyKeys {
			continue
		}
		if groups == nil {
			groups = make([]*group, len(b.Calls))
		}
		g := open[id]
		if g == nil || id.OneKey() && len(g.calls) == mostOnOneKey {
			g = &group{Group: id}
			if !id.OneKey() { // most of the batch is likely to follow
				g.calls, g.indices = make([]*script.Call, 0, len(b.Calls)-i), make([]int, 0, len(b.Calls)-i)
			}
			open[id] = g
		}
		g.calls, g.indices, groups[i] = append(g.calls, &b.Calls[i]), append(g.indices, i), g
	}
	for i, g := range groups {
		if g != nil && (len(g.calls) == 1 || !g.OneKey() && len(g.calls) < leastKeysToMerge) {
			groups[i] = nil
		}
	}
	return groups
}

// split gives each merged call its reply. One that has not run goes again by itself, as do
// all if the script failed, since that may be for one key that the user may not touch.
func (s *Scripts) split(b *Batch, parts []int, reply any, err error) {
	if redis.HasErrorPrefix(err, "CROSSSLOT") {
		s.sharded.Store(true)
	}
	values, _ := reply.([]any)
	for n, i := range parts {
		switch {
		case n < len(values) && values[n] != int64(0):
			b.Results[i] = Result{Value: values[n]}
		case errors.Is(err, ErrNoScript):
			b.Results[i] = Result{Err: err}
		default:
			b.Results[i] = Result{Err: ErrAgain, MergedErr: err}
		}
	}
}
