package guard

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
)

const maxCandidate = 4 << 10

// Election chooses one leader among the processes that run it. T is what a
// leader says of itself, such as its address, in at most 4 KiB encoded.
//
// It is stored as a mutex, so it also excludes a [Guard] or [Mutex] of its name.
// [NoWait], [MaxWait] and [MinHold] have no meaning here, and it ignores [WithOwner].
type Election[T any] struct {
	lock  lock
	terms sync.Map // *engine.Hold, while lead runs
}

// Leader is who leads an [Election].
type Leader[T any] struct {
	Value T     // the zero T if it holds the lock as a plain mutex
	Token int64 // its fencing token; 0 if there is no leader
}

var electionShape = shape{kind: script.Mutex, shownAs: KindElection, allowed: leaseOptions | backoffOption | encodingOption, interops: true, campaigns: true}

// NewElection returns the named Election.
func NewElection[T any](c *Client, name string, opts ...Option) *Election[T] {
	return &Election[T]{lock: newLock(c, name, electionShape, 1, opts)}
}

// Run campaigns as self, and calls lead on this goroutine each time it wins.
// lead must stop when its context ends, which is that of [Guard.WithLockContext].
// After a lost term or an outage, Run backs off and campaigns again.
//
// Run never returns while lead runs. If lead returns while its context is live,
// Run resigns and returns lead's result, nil included. When ctx ends it returns
// context.Cause(ctx). Otherwise it returns [ErrInvalid], [ErrConflict],
// [ErrClosed] or, inside itself, [ErrDeadlock]. It returns [ErrDenied] only if
// it has never led or queued. After that it logs a warning and goes on, since a
// password may be in the middle of its rotation.
func (e *Election[T]) Run(ctx context.Context, self T, lead func(context.Context) error) error {
	first, s, err := e.lock.call(ctx, nil)
	if err != nil {
		return err
	}
	candidate, err := e.encode(s.codec, &self)
	if err = errors.Join(err, notNil("the callback", lead != nil)); err != nil {
		return invalid(first.Name, err)
	}
	first.Candidate = candidate

	worked, wasDenied := false, false
	for pauses := defaultBackoff(); ; {
		call := e.lock.client.engine.NewCall(first.Request)
		call.OnObstacle = func(obstacle error) { worked = worked || errors.Is(obstacle, line.ErrHeld) }
		result, resigned, failure := e.campaign(ctx, call, lead)
		kind := engine.KindOf(failure)
		worked = worked || failure == nil
		denied := errors.Is(kind, ErrDenied) && worked
		if denied && !wasDenied {
			call.Warn("Redis denies an election that has worked before; it goes on trying", slog.String("cause", failure.Error()))
		}
		wasDenied = denied
		switch {
		case resigned:
			return outcome(call.Name, result, nil)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case failure != nil && !denied && !errors.Is(kind, ErrLost) && !errors.Is(kind, ErrUnavailable) && !errors.Is(kind, ErrBusy):
			return export(failure)
		case time.Since(call.Began) > call.TTL:
			pauses.Reset()
		}
		// If this ends early, the next campaign says why.
		_ = e.lock.client.engine.NewCall(engine.Request{MaxWait: time.Hour}).Sleep(ctx, pauses.NextBackOff())
	}
}

func (e *Election[T]) encode(codec Codec, self *T) (string, error) {
	coder := coder[T]{Codec: codec}
	data, _, err := coder.encode(self)
	var failure *Error
	if errors.As(err, &failure) {
		return "", failure.Cause
	}
	if len(data) > maxCandidate {
		return "", fmt.Errorf("the encoded candidate has %d bytes, and may have at most %d", len(data), maxCandidate)
	}
	return script.Candidate(data), nil
}

// campaign waits for one term, and serves it.
func (e *Election[T]) campaign(ctx context.Context, call *engine.Call, lead func(context.Context) error) (result error, resigned bool, failure error) {
	term, err := call.Acquire(ctx)
	if err != nil {
		return nil, false, err
	}
	channel := e.channel()
	defer func() { // also on panic and Goexit
		e.terms.Delete(term)
		_ = term.Release() // the term is over either way
		call.Hint(channel)
	}()
	result, failure = term.Run(ctx, func(ctx context.Context) error {
		e.terms.Store(term, nil)
		call.Hint(channel)
		defer func() { resigned = ctx.Err() == nil && term.Stands() }()
		return lead(ctx)
	})
	return result, resigned, failure
}

// IsLeader reports whether a Run of this Election value leads now. It does no
// I/O, and is false as soon as the lease can no longer be trusted.
func (e *Election[T]) IsLeader() bool {
	for term := range e.terms.Range {
		if term.(*engine.Hold).Stands() {
			return true
		}
	}
	return false
}

// Leader returns who leads now, in any process.
func (e *Election[T]) Leader(ctx context.Context) (Leader[T], error) {
	call, _, err := e.lock.call(ctx, nil)
	if err != nil {
		return Leader[T]{}, err
	}
	return e.decode(readLeader(ctx, call, engine.Sample{}))
}

// Watch yields the leader now, and at each change, as [Value.Watch] does a value.
func (e *Election[T]) Watch(ctx context.Context) iter.Seq2[Leader[T], error] {
	return watch(ctx, &e.lock, func() engine.Topic { return engine.Topic{Channel: e.channel(), Read: readLeader} }, e.decode)
}

func (e *Election[T]) channel() string { return e.lock.client.channel("leader", e.lock.key) }

func readLeader(ctx context.Context, call *engine.Call, _ engine.Sample) (leader engine.Sample, err error) {
	snapshot, err := call.Inspect(ctx, true)
	switch {
	case err != nil || len(snapshot.Members) == 0:
	case snapshot.Kind != script.Mutex:
		err = call.Refuse(ErrConflict, fmt.Errorf("the name is in use as a %s", snapshot.Kind))
	case snapshot.Members[0].Token > 0:
		first := snapshot.Members[0]
		leader.Token, leader.Found, leader.Data = first.Token, first.IsCandidate, first.Candidate
	}
	return leader, err
}

func (e *Election[T]) decode(sample engine.Sample, err error) (Leader[T], error) {
	if err != nil {
		return Leader[T]{}, export(err)
	}
	coder := coder[T]{Codec: e.lock.codec, name: e.lock.name}
	value, err := coder.decode(sample.Record)
	return Leader[T]{value, sample.Token}, err
}
