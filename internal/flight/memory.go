package flight

import (
	"container/list"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/script"
)

const (
	// MemoryLimit is the most bytes that a Client's Memory holds.
	MemoryLimit = 64 << 20

	entryOverhead = 400 // its struct, and its places in the map and the list
)

// Key is one key of one Flight.
type Key struct{ Flight, Name string }

// Memory holds encoded results for KeepLocal. A hit takes no mutex.
type Memory struct {
	entries sync.Map // Key → *entry

	// versions count the Forgets, so that a read which one has overtaken is not put here.
	// Keys share counters, which costs at most a miss.
	versions [1024]atomic.Uint64

	mu     sync.Mutex // orders all changes
	oldest list.List  // of *entry
	bytes  int
}

type entry struct {
	key        Key
	record     script.Record
	checked    time.Time // it had not been forgotten by then
	ends       time.Time
	bestEffort bool // it may come from a local run, or from a master that has been replaced
	place      *list.Element
}

func (e *entry) size() int {
	return entryOverhead + len(e.key.Flight) + len(e.key.Name) + len(e.record.Data) + len(e.record.Chain)
}

var seed = maphash.MakeSeed()

func (m *Memory) counter(key Key) *atomic.Uint64 {
	return &m.versions[maphash.Comparable(seed, key)%uint64(len(m.versions))]
}

func (m *Memory) version(key Key) uint64 { return m.counter(key).Load() }

// Get returns the key's result, or nil if there is none that a call with these options may have.
func (m *Memory) Get(key Key, how *Options) *script.Record {
	found, _ := m.entries.Load(key)
	e, _ := found.(*entry)
	if e == nil || e.bestEffort && !how.BestEffort {
		return nil
	}
	if time.Since(e.checked) >= min(how.KeepLocal, e.ends.Sub(e.checked)) {
		return nil
	}
	return &e.record
}

// put keeps e for up to d, unless its key may have been forgotten since it had that version.
func (m *Memory) put(e *entry, d time.Duration, version uint64) {
	if e.ends.Sub(e.checked) > d {
		e.ends = e.checked.Add(d)
	}
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.version(e.key) != version || !now.Before(e.ends) {
		return
	}
	if replaced, ok := m.entries.Swap(e.key, e); ok {
		m.unlist(replaced.(*entry))
	}
	e.place = m.oldest.PushBack(e)
	m.bytes += e.size()
	for m.oldest.Len() > 0 {
		first := m.oldest.Front().Value.(*entry)
		if m.bytes <= MemoryLimit && now.Before(first.ends) {
			return
		}
		m.remove(first.key)
	}
}

func (m *Memory) forget(key Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counter(key).Add(1)
	m.remove(key)
}

func (m *Memory) remove(key Key) {
	if e, ok := m.entries.LoadAndDelete(key); ok {
		m.unlist(e.(*entry))
	}
}

func (m *Memory) unlist(e *entry) {
	m.oldest.Remove(e.place)
	m.bytes -= e.size()
}
