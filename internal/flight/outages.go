package flight

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/engine"
)

// Outages knows which masters are in the way of best-effort calls. Its functions are set before its first use.
type Outages struct {
	Master func(lockKey string) string // must not block; "" where there is only one
	Began  func(master string, cause error)
	Ended  func(master string, lasted time.Duration, closed bool)
	Warn   func(message string, cause error) // logs each message once

	checking sync.Map // of the addresses that suspect is asking
	count    atomic.Int32
	masters  sync.Map // address → whether calls are to skip it
}

func (o *Outages) inTheWay(lockKey string) bool {
	if o.count.Load() == 0 {
		return false
	}
	skip, _ := o.masters.Load(o.Master(lockKey))
	return skip == true
}

// report notes that Redis has failed a call, and watches for its return.
func (o *Outages) report(service engine.Service, cause error) {
	if errors.Is(engine.KindOf(cause), engine.ErrConflict) { // which says nothing of other keys
		o.Warn("a Flight's key is in use as something else, so its best-effort runs are not shared", cause)
		return
	}
	// A server that is full refuses at once, and still serves what it has.
	master, skip, began := o.Master(service.Key()), !engine.OutOfMemory(cause), time.Now()
	if _, known := o.masters.LoadOrStore(master, skip); known {
		o.masters.CompareAndSwap(master, false, skip)
		return
	}
	o.count.Add(1)
	defer func() { // after Began, even if that panics
		go func() {
			back := service.Await(func(latest error) { o.masters.Store(master, !engine.OutOfMemory(latest)) })
			o.masters.Delete(master)
			o.count.Add(-1)
			o.Ended(master, time.Since(began), !back)
		}()
	}()
	o.Began(master, cause)
}

// suspect finds out in the background whether Redis is in the way.
func (o *Outages) suspect(service engine.Service) {
	master := o.Master(service.Key())
	if _, already := o.checking.LoadOrStore(master, true); already {
		return
	}
	go func() {
		defer o.checking.Delete(master)
		if err := service.Check(); isTrouble(err) {
			o.report(service, err)
		}
	}()
}

// isTrouble reports whether a call has failed because of Redis, and not of another holder or its caller.
func isTrouble(err error) bool {
	return slices.Contains([]error{engine.ErrUnavailable, engine.ErrDenied, engine.ErrInvalid, engine.ErrConflict}, engine.KindOf(err))
}
