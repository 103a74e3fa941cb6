//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/guard/guard"
)

// Every worker uses these often, so the faults aim at them.
var fastValue, fastMutex = lock{"value", "fast"}, lock{"mutex", "fast"}

// work starts the load. Fast locks give the volume, and slow ones make sure
// that every fault finds a holder inside.
func (w *worker) work() {
	pause := w.Pause
	if w.Fresh {
		pause *= 3
	}
	loops := uint64(0)
	loop := func(call func(*rand.Rand)) {
		loops++
		random := rand.New(rand.NewPCG(w.Seed, loops))
		go func() {
			for {
				time.Sleep(time.Duration(random.Int64N(int64(2 * pause))))
				call(random)
			}
		}()
	}
	visit := func(locks ...lock) {
		loop(func(random *rand.Rand) {
			l, longest := locks[random.IntN(len(locks))], 200*time.Microsecond
			if l.Pace == "slow" {
				longest = time.Second
			}
			w.use(l, l.weights()[random.IntN(len(l.weights()))], lasting(time.Duration(random.Int64N(int64(longest)))))
		})
	}
	if w.KeepsData {
		loop(func(*rand.Rand) { w.load(fastValue) })
	}
	if w.Fresh { // new connections are dear, so most locks share one caller
		if w.KeepsData {
			visit(fastValue)
		}
		visit(fastMutex)
		visit(w.locks()...)
		return
	}
	for _, l := range w.locks() {
		visit(l)
		visit(l)
	}
}

// span is called on entering a lock, and returns a channel that says when to leave.
type span func() <-chan struct{}

func lasting(d time.Duration) span {
	return func() <-chan struct{} {
		over := make(chan struct{})
		time.AfterFunc(d, func() { close(over) })
		return over
	}
}

func (w *worker) load(l lock) {
	client, giveBack := w.borrow()
	defer giveBack()
	began := now()
	switch read, err := guard.NewValue[version](client, l.name()).Load(context.Background()); {
	case err == nil:
		report(event{Step: loaded, Lock: l, Read: read, Began: began})
	case !w.Fresh || !errors.Is(err, guard.ErrUnavailable):
		report(event{Failure: err.Error()})
	}
}

// use takes a lock once, and stays for the span or until its context ends.
func (w *worker) use(l lock, weight int, over span, opts ...guard.Option) {
	client, giveBack := w.borrow()
	defer giveBack()
	id := w.holds.Add(1)
	entered := false
	var read, wrote version
	stay := func(ctx context.Context, _ int) error {
		entered = true
		token, _ := guard.Token(ctx, l.name())
		report(event{Step: enter, Hold: id, Lock: l, Weight: weight, Token: token, Dead: ctx.Err() != nil, Read: read, Wrote: wrote})
		select {
		case <-ctx.Done():
			report(event{Step: cancel, Hold: id})
		case <-over():
		}
		report(event{Step: exit, Hold: id})
		return nil
	}

	var err error
	switch ctx := context.Background(); l.Kind {
	case "mutex":
		err = guard.New(client, l.name(), 0, opts...).WithLockContext(ctx, stay)
	case "semaphore":
		err = guard.NewSemaphore(client, l.name(), l.limit(), 0).WithLockContext(ctx, stay, guard.Permits(weight))
	case "rwlock":
		if rw := guard.NewRWGuard(client, l.name(), 0); weight == 1 {
			err = rw.WithRLockContext(ctx, stay)
		} else {
			err = rw.WithLockContext(ctx, stay)
		}
	case "flight":
		var v int
		v, _, err = guard.NewFlight[int](client, l.name()).Do(ctx, "key", func(ctx context.Context) (int, error) { return 42, stay(ctx, 0) })
		if err == nil && v != 42 {
			err = fmt.Errorf("the result is %d", v)
		}
	case "value":
		err = guard.NewValue[version](client, l.name()).WithLockContext(ctx, func(ctx context.Context, v *version) error {
			read, wrote = *v, version(1+rand.Int64N(1<<53))
			*v = wrote
			return stay(ctx, 0)
		})
	}

	result := event{Step: returned, Hold: id, Lost: errors.Is(err, guard.ErrLost), Unknown: errors.Is(err, guard.ErrUnknown)}
	// A wait with no limit rides out everything, once Redis has answered its Client.
	neverAnswered := w.Fresh && !entered && errors.Is(err, guard.ErrUnavailable)
	if err != nil && !result.Lost && !result.Unknown && !neverAnswered {
		result.Failure = err.Error()
	}
	if entered || result.Failure != "" {
		report(result)
	}
}

// try asks for a free lock without waiting.
func (w *worker) try(name string) {
	client, giveBack := w.borrow()
	defer giveBack()
	err := guard.New(client, name, 0).WithLock(context.Background(), func(int) error { return nil }, guard.NoWait())
	report(event{Step: answered, Unavailable: errors.Is(err, guard.ErrUnavailable)})
}

// crowd has 200 callers ask for one job, which ends when "finish" is set.
func (w *worker) crowd() {
	var calling sync.WaitGroup
	flight, rdb := guard.NewFlight[int](w.client, "crowd"), w.connect(w.dial)
	for range 200 {
		calling.Add(1)
		go func() {
			calling.Done()
			v, _, err := flight.Do(context.Background(), "key", func(ctx context.Context) (int, error) {
				runs, err := rdb.Incr(ctx, "runs").Result()
				return int(runs), errors.Join(err, rdb.BLPop(ctx, 0, "finish").Err())
			})
			report(event{Step: answered, Token: int64(v), Lost: err != nil})
		}()
	}
	calling.Wait()
}
