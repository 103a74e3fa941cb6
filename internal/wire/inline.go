package wire

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/monitor"
	"github.com/guard/guard/internal/script"
)

// Handing a call to a worker, and its reply back, takes about as long as Redis does on a fast network.
// So a caller may send its calls itself. Whatever could take longer than timing.Inline is left to the background.

// inlineTrip is a round trip on a caller's own goroutine.
type inlineTrip struct {
	view  *monitor.View
	conn  *conn.Conn
	batch *conn.Batch
	began time.Time
}

// sendInline reports whether the caller has sent its call itself, with the few that were waiting.
func (m *master) sendInline(call *script.Call) bool {
	now := time.Now()
	if call.Bytes > script.Small || m.queue.Crowded(now) {
		return false
	}
	trip, quick := m.beginInline(now)
	if quick {
		trip.batch.Calls = m.queue.Join(trip.batch.Calls, call)
		m.finishInline(trip)
	}
	return quick
}

// gather holds the queue while send adds calls. If it returns a trip, that has the calls which the caller is to send.
func (m *master) gather(send func() (waits bool)) (trip inlineTrip, quick bool) {
	defer m.queue.Hold()()
	if send() {
		trip, quick = m.beginInline(time.Now())
	}
	if quick {
		trip.batch.Calls = m.queue.TakeGathered(trip.batch.Calls)
	}
	return trip, quick
}

// beginInline returns a trip with no calls yet, if Redis will most likely answer at once. finishInline must follow.
func (m *master) beginInline(now time.Time) (trip inlineTrip, quick bool) {
	view := m.monitor.View()
	// A WAIT may be slow for a good reason. To give up on it and send again would double that time.
	if !view.Fresh(now) || view.Needed > 0 {
		return trip, false
	}
	c := m.pool.GetQuick(now)
	if c == nil {
		return trip, false
	}
	return inlineTrip{view, c, batches.Get().(*conn.Batch), now}, true
}

func (m *master) finishInline(trip inlineTrip) {
	b, calls := trip.batch, trip.batch.Calls
	m.leaveQueue(calls)
	switch {
	case len(calls) == 0:
		m.pool.Put(trip.conn)
	case slices.ContainsFunc(calls, func(call script.Call) bool { return call.Lease.Opens }) && m.pool.Closed():
		m.pool.Put(trip.conn)
		m.fail(calls, conn.Unsent{Err: redis.ErrClosed})
	default:
		b.Hurry = true
		m.exchange(trip.began, trip.view, trip.conn, b)
	}
	b.Calls = calls // with those that were not admitted
	b.Reset()
	batches.Put(b)
}
