package conn

import (
	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/script"
)

const (
	// Below this, merging saves less than a call that is handed back costs.
	leastToMerge = 4

	merged = -1 // the index of a request that stands for all the calls that have an Express script
)

// appendRequests adds a batch's calls, with those that have an Express script merged into one.
// Redis spends about as long starting a script as running a short path.
func (s *Scripts) appendRequests(requests []request, b *Batch) []request {
	var express *script.Script
	n, size := 0, 0
	for i := range b.Calls {
		if call := &b.Calls[i]; call.Express != nil {
			express, n, size = call.Express, n+1, size+len(call.Args)
		}
	}
	// A proxy over shards would route all the keys by the first.
	merges := n >= leastToMerge && s.Standalone && !s.sharded.Load()

	var all *script.Call
	if merges {
		all = &script.Call{Script: express, Args: make([]string, n, size)}
		requests = append(requests, request{Call: all, index: merged, cached: s.cached(all)})
	}
	for i := range b.Calls {
		call := &b.Calls[i]
		if !merges || call.Express == nil {
			requests = append(requests, request{Call: call, index: i, cached: s.cached(call)})
			continue
		}
		all.Args[all.Keys] = call.Args[0]
		all.Args, all.Keys = append(all.Args, call.Args[1:]...), all.Keys+1
	}
	return requests
}

// split gives each merged call its reply. One that has not run goes again by itself, as do
// all if the script failed, since that may be for one key that the user may not touch.
func (s *Scripts) split(b *Batch, reply any, err error) {
	if redis.HasErrorPrefix(err, "CROSSSLOT") {
		s.sharded.Store(true)
	}
	values, _ := reply.([]any)
	for i := range b.Calls {
		if b.Calls[i].Express == nil {
			continue
		}
		b.Results[i] = Result{Err: ErrAgain}
		if len(values) == 0 {
			continue
		}
		if values[0] != int64(0) {
			b.Results[i] = Result{Value: values[0]}
		}
		values = values[1:]
	}
}
