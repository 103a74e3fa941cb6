package flight

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/script"
)

// request is a time in which delegates ask Redis, and their groups are told what is in the way.
type request[T any] struct {
	keys    []*key[T]
	cancel  context.CancelFunc // nil unless the call is best-effort
	trouble atomic.Pointer[error]
}

// beginRequest returns the context under which to ask. For a best-effort call it ends at the first trouble.
func (c *caller[T]) beginRequest(ctx context.Context, keys ...*key[T]) (context.Context, *request[T]) {
	r := &request[T]{keys: keys}
	if c.BestEffort {
		ctx, r.cancel = context.WithCancel(ctx)
	}
	onObstacle := r.onObstacle
	for _, k := range keys {
		k.call.OnObstacle = onObstacle
	}
	return ctx, r
}

func (r *request[T]) onObstacle(obstacle error) {
	if r.cancel != nil && !errors.Is(obstacle, line.ErrHeld) {
		r.trouble.CompareAndSwap(nil, &obstacle)
		r.cancel()
		return
	}
	for _, k := range r.keys {
		k.group.report(obstacle)
	}
}

// end returns the request's error, which is the trouble's if that has ended it.
func (r *request[T]) end(err error) error {
	if r.cancel != nil {
		r.cancel()
	}
	for _, k := range r.keys {
		k.call.OnObstacle = nil
	}
	if obstacle := r.trouble.Load(); err != nil && obstacle != nil {
		return r.keys[0].call.GiveUp(nil, *obstacle)
	}
	return err
}

// excuses reports whether err is trouble with Redis, and the call one that goes on without it.
func (c *caller[T]) excuses(ctx context.Context, err error) bool {
	return c.BestEffort && ctx.Err() == nil && isTrouble(err)
}

// fallBack reports whether a delegate goes on to a local run, and its group with it.
func (k *key[T]) fallBack(ctx context.Context, err error) bool {
	if !k.excuses(ctx, err) {
		// If every caller's deadline came before Redis counts as silent, none would ever find out.
		if k.BestEffort && isTrouble(err) {
			k.table.Outages.suspect(k.call.Service())
		}
		return false
	}
	k.state = leading
	k.table.Outages.report(k.call.Service(), err)
	return true
}

// shareLocally gives the group, and the Client's memory, a result that Redis does not have.
func (r *run[T]) shareLocally(d delivery[T]) {
	d.remember(d.record, r.ended, r.ended.Add(d.keep))
	d.share(math.MaxUint64, time.Time{})
}

// onSlowDelivery spares a best-effort group the wait for Redis.
func (r *run[T]) onSlowDelivery(d delivery[T]) {
	if !r.BestEffort {
		return
	}
	r.shareLocally(d)
	if len(d.record.Data) <= script.Small { // a large one is slow on the best of servers
		r.table.Outages.report(d.call.Service(), d.call.GiveUp(nil, lease.ErrNoAnswer))
	}
}

// bestEffortRun is what a best-effort run leads. It may have no hold, by which the engine would know.
type bestEffortRun struct {
	table    *Table
	lockKeys map[string]bool
}

var bestEffortRuns owner.Frames[bestEffortRun]

// insideIfPossible calls job under the holds, or without them if one is lost already.
func (r *run[T]) insideIfPossible(ctx context.Context, holds engine.Holds, job func(context.Context) error) (err, refusal error) {
	led := bestEffortRun{r.table, map[string]bool{}}
	for _, k := range r.keys {
		led.lockKeys[k.call.Key] = true
	}
	defer bestEffortRuns.Pop(bestEffortRuns.Push(ctx, led))
	return r.keys[0].call.RunUnlocked(ctx, func(ctx context.Context) error {
		err, refusal := holds.Run(ctx, job)
		if refusal != nil {
			return job(ctx)
		}
		return err
	})
}

// refuseInside returns an error if the call would wait for the job that it is made from.
func refuseInside(ctx context.Context, t *Table, call *engine.Call) error {
	_, _, inside := bestEffortRuns.Enclosing(ctx, func(r bestEffortRun) bool { return r.table == t && r.lockKeys[call.Key] })
	if inside {
		return call.Refuse(engine.ErrDeadlock, errors.New("the call is inside its own job"))
	}
	return call.RefuseInside(ctx)
}
