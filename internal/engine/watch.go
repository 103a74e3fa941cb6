package engine

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Sample is one reading of something that is watched. Equal ones are no news.
type Sample struct {
	script.Record
	Token int64
}

// Topic is something that can be watched.
type Topic struct {
	Channel string // names it, and carries hints that it has changed
	Read    func(ctx context.Context, call *Call, last Sample) (Sample, error)

	// Peek, if not nil, returns a call that costs less than Read, and is Done if that would find nothing new.
	Peek func(last Sample) script.Call
}

// feeds holds one feed for each topic that has watchers. Its mutex guards them all.
type feeds struct {
	sync.Mutex
	byChannel map[string]*feed
	epoch     time.Time // all reread a whole number of intervals after it, and so share a batch
}

// feed reads a topic for all its watchers on a Client.
type feed struct {
	watchers int
	stop     context.CancelFunc
	reread   chan struct{}

	begun, awaited uint64 // reads so far, and the last that a newcomer waits for
	latest         reading
	changed        chan struct{} // closed and replaced when latest is
}

type reading struct {
	Sample
	err    error
	number uint64
}

// Watch yields a sample read after it began, and then each change, until ctx
// ends. It rides out outages, and goes on after an error that may pass.
func (c *Call) Watch(ctx context.Context, topic Topic) iter.Seq2[Sample, error] {
	return func(yield func(Sample, error) bool) {
		f, next := c.joinFeed(topic)
		defer c.engine.leaveFeed(topic, f)
		var last *reading
		worked := false
		for ctx.Err() == nil {
			c.engine.feeds.Lock()
			r, changed := f.latest, f.changed
			c.engine.feeds.Unlock()
			if r.number >= next && (last == nil || !r.same(last)) {
				last, worked = &r, worked || r.err == nil
				if !yield(r.Sample, r.err) || r.final(worked) {
					return
				}
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (r *reading) same(other *reading) bool {
	return r.Sample == other.Sample && KindOf(r.err) == KindOf(other.err) //nolint:errorlint // kinds are sentinels
}

// final reports whether a watch ends. One that has worked rides out a denial, as a password may be in the middle of its rotation.
func (r *reading) final(worked bool) bool {
	kind := KindOf(r.err)
	if errors.Is(kind, ErrDenied) {
		return !worked
	}
	return r.err != nil && !errors.Is(kind, ErrUnavailable) && !errors.Is(kind, ErrConflict)
}

// joinFeed returns the number of the first read that is new enough for the caller.
func (c *Call) joinFeed(topic Topic) (f *feed, next uint64) {
	all := &c.engine.feeds
	all.Lock()
	defer all.Unlock()
	f = all.byChannel[topic.Channel]
	if f == nil {
		f = &feed{reread: make(chan struct{}, 1), changed: make(chan struct{})}
		if all.byChannel == nil {
			all.byChannel, all.epoch = map[string]*feed{}, time.Now()
		}
		all.byChannel[topic.Channel] = f
		var ctx context.Context
		ctx, f.stop = context.WithCancel(context.Background())
		go c.engine.runFeed(ctx, f, topic, c.untiring())
	}
	f.watchers++
	f.awaited = f.begun + 1
	wake.Signal(f.reread)
	return f, f.awaited
}

func (e *Engine) leaveFeed(topic Topic, f *feed) {
	e.feeds.Lock()
	defer e.feeds.Unlock()
	f.watchers--
	if f.watchers == 0 {
		f.stop()
		delete(e.feeds.byChannel, topic.Channel)
	}
}

// runFeed reads at each hint. It also reads by the clock, which covers older
// clients, expiry, and hints that are lost or refused.
func (e *Engine) runFeed(ctx context.Context, f *feed, topic Topic, request Request) {
	hints := e.store.Listen(topic.Channel, f.reread)
	defer hints.Close()
	closing := e.draining
	var last Sample
	var peekUntil time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.reread:
		case <-time.After(timing.Reread - time.Since(e.feeds.epoch)%timing.Reread):
			if time.Now().Before(peekUntil) && e.NewCall(request).confirms(ctx, topic.Peek(last)) {
				continue
			}
		case <-closing: // the read will say so
			closing = nil
		}
		var r reading
		e.feeds.Lock()
		f.begun++
		r.number = f.begun
		e.feeds.Unlock()

		r.Sample, r.err = topic.Read(ctx, e.NewCall(request), last)
		last, peekUntil = r.Sample, time.Time{}
		if topic.Peek != nil && r.err == nil {
			peekUntil = time.Now().Add(timing.FullReread)
		}

		e.feeds.Lock()
		if f.latest.number < f.awaited || !r.same(&f.latest) {
			close(f.changed)
			f.latest, f.changed = r, make(chan struct{})
		}
		e.feeds.Unlock()
	}
}

// confirms reports whether a script's reply is Done. It is never sent inline, which would take it out of its batch.
func (c *Call) confirms(ctx context.Context, call script.Call) bool {
	reply, _ := c.ask(ctx, c.starting(call)) // the read that follows a failure meets it too
	return script.Done(reply)
}

// Hint tells the watchers of a channel to look again, if Redis can be reached at once.
func (c *Call) Hint(channel string) { c.engine.store.Start(script.Hint(c.Key, channel), c.TTL, nil) }
