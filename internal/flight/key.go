package flight

import (
	"context"
	"slices"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
)

type state uint8

const (
	outside    state = iota // in no group
	following               // a member of a group, behind its delegate
	trying                  // a delegate that is about to ask Redis
	queued                  // a delegate that has to wait for the lock
	leading                 // a delegate that is to run the job
	refreshing              // it has a stale result, and the lock under which to replace it
	settled                 // it has a result, or a run has taken it over
)

// key is one key of one call. One goroutine uses it at a time.
type key[T any] struct {
	*caller[T]
	name string
	call *engine.Call

	state  state
	group  *group       // nil while outside, and once settled
	hold   *engine.Hold // while leading or refreshing; nil for a local run
	result Result[T]

	first, latest reading

	// misfit says that a result did not decode, as after a deploy that changed T.
	// From then on the key takes nobody's word that what is kept will do.
	misfit bool

	notes []*note // its own, and then those of the delegates that it has followed
}

func in[T any](keys []*key[T], states ...state) (some []*key[T]) {
	for _, k := range keys {
		if slices.Contains(states, k.state) {
			some = append(some, k)
		}
	}
	return some
}

func (k *key[T]) id() Key { return Key{k.call.Name, k.name} }

func (k *key[T]) join() {
	local := k.BestEffort && k.table.Outages.inTheWay(k.call.Key)
	// A caller who cannot wait must hear from Redis itself, if Redis is to be asked.
	alone := k.misfit || k.call.MaxWait == 0 && !local
	g, first := k.table.join(groupID{k.call.Key, k.BestEffort, k.ServeStale}, k.table.Memory.version(k.id()), k.notes[0], alone)
	k.group = g
	switch {
	case !first:
		k.state, k.notes = following, append(k.notes, g.note)
	case local:
		k.state, k.latest = leading, k.beginReading()
	default:
		k.state = trying
	}
}

// stepOut gives up the key's hold and its place, unless it is settled. A delegate's members start over.
func (k *key[T]) stepOut() {
	if k.hold != nil {
		k.hold.Abandon()
	}
	if k.group != nil && k.state != following {
		k.group.disband(nil)
	}
	k.hold, k.group = nil, nil
	if k.state != settled {
		k.state = outside
	}
}

func (k *key[T]) beginReading() reading {
	return reading{arrivals: k.table.arrivals.Load(), sent: time.Now(), version: k.table.Memory.version(k.id())}
}

func (k *key[T]) beginTry() *engine.Try {
	k.latest = k.beginReading()
	// A former master may not know of a Forget, so the read must be durable.
	load := script.Load{Key: resultKey(k.call), Durable: !k.BestEffort, Stale: k.ServeStale, Replace: k.misfit}
	if k.call.MaxWait != 0 {
		load.Reader = k.table.reader(k.arrival)
	}
	return &engine.Try{Call: k.call, Load: load}
}

func (k *key[T]) onTried(ctx context.Context, try *engine.Try) {
	if try.Trouble != nil {
		if try.Repeated || !k.fallBack(ctx, try.Trouble) {
			k.state = queued // the ordinary wait deals with every kind of trouble
		}
		return
	}
	k.onRead(try.Record)
	served := k.result.Kept || k.result.Stale
	if try.Hold == nil && try.Load.Reader != "" && !served {
		k.notes[0].listed.Store(true)
	}
	if k.state == queued && k.misfit && !try.Load.Replace {
		k.state = trying
	}
}

// await takes a key that is following or queued on, until it is leading or settled.
func (k *key[T]) await(ctx context.Context) (err error) {
	for err == nil && k.state != leading && k.state != settled {
		switch k.state {
		case following:
			err = k.follow(ctx)
		case queued:
			err = k.queue(ctx)
		default:
			err = k.try(ctx, []*key[T]{k})
		}
	}
	return err
}

func (k *key[T]) follow(ctx context.Context) error {
	g := k.group
	err := k.call.WaitForHolders(ctx, g, g.done, g.blocked)
	if err != nil && !k.excuses(ctx, err) {
		return err
	}
	if err != nil { // its MaxWait has ended just before the delegate gave up on Redis
		k.table.Outages.report(k.call.Service(), err)
	}
	k.stepOut()
	if err == nil && g.admits(k.arrival, k.call.Began) && k.take(g.record, g.stale) {
		k.result.Err, k.state = g.err, settled
	}
	return nil
}

// queue waits for the lock or the end of the run, and reads again.
func (k *key[T]) queue(ctx context.Context) (err error) {
	asking, request := k.beginRequest(ctx, k)
	var record script.Record
	read := func() (err error) {
		k.latest = k.beginReading()
		record, err = k.call.Fetch(asking, resultKey(k.call), !k.BestEffort)
		return err
	}
	if k.first.Now == 0 { // the try has failed, but a kept result is served even while locks are paused
		err = read()
	} else {
		k.hold, err = k.call.AcquireAndRead(asking, read)
	}
	err = request.end(err)
	if err == nil {
		k.onRead(record)
	} else if !k.fallBack(ctx, err) {
		return err
	}
	return nil
}

// onRead moves a delegate on, by what Redis has and by whether it has got the lock.
func (k *key[T]) onRead(record script.Record) {
	k.latest.Record = record
	if k.first.Now == 0 {
		k.first = k.latest
	}
	read := k.latest
	upTo, stale, offered := read.offer(k.first, k.call.Began, k.ServeStale)
	if !offered || !k.take(record, stale) {
		k.state = queued
		if k.hold != nil {
			k.state = leading
		}
		return
	}
	if record.Kept {
		k.remember(record, read.sent, read.local(record.Ends))
	}
	g := k.group
	g.disband(func() { g.record, g.stale, g.upTo, g.arrivedBy = record, stale, upTo, read.ended(k.first) })
	if stale && k.hold != nil {
		k.state = refreshing
		return
	}
	k.state = settled
	k.stepOut()
}

// take reports whether another caller's result will do, and if so makes it the key's.
func (k *key[T]) take(record script.Record, stale bool) bool {
	result := Result[T]{Record: record, Stale: stale}
	switch {
	case record.Absent && !k.Partial:
		return false
	case !record.Absent && !record.Failed:
		value, err := k.Decode(record)
		if err != nil {
			k.misfit = true
			return false
		}
		result.Value = value
	}
	k.result = result
	return true
}

// remember puts a result in memory, which was not yet forgotten at the given time.
func (k *key[T]) remember(record script.Record, checked, ends time.Time) {
	if k.KeepLocal > 0 {
		e := &entry{key: k.id(), record: record, checked: checked, ends: ends, bestEffort: k.BestEffort}
		k.table.Memory.put(e, k.KeepLocal, k.latest.version)
	}
}
