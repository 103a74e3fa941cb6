//go:build unix

package chaos

import (
	"time"

	"github.com/stretchr/testify/assert"
)

// endure keeps a fault up until every worker enters used in spite of it, and then
// long enough to show a pause that comes back. With -outlast, kept is held throughout.
func (f *fleet) endure(used, kept lock, begin, end func()) {
	defer end()
	if *outlast {
		defer f.keepHold(kept)()
	}
	began := now()
	begin()
	f.awaitEveryWorker(began+2*time.Second, used)
	time.Sleep(2 * time.Second)
	if *outlast {
		time.Sleep(began + defaultTTL - now())
	}
}

// keepHold takes a lock with the default TTL. It returns at the worst moment
// for a fault, which is just before the first renewal.
func (f *fleet) keepHold(l lock) (requireKept func()) {
	asked := now()
	f.workers[0].tell("keep " + l.Pace)
	f.awaitEntries(asked, l)
	var h *hold
	f.locked(func() { h = f.history[l][len(f.history[l])-1] })
	time.Sleep(asked + defaultTTL/3 - 500*time.Millisecond - now())
	return func() {
		f.workers[0].tell("let-go")
		f.until("the hold has ended", func() bool { return h.returnedAt != forever })
		if assert.False(f.t, h.lost, "a hold with the default TTL was lost: %v", h) {
			f.t.Logf("a hold with the default TTL lasted through it, for %.1f s", (h.to - h.from).Seconds())
		}
	}
}
