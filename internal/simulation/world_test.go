package simulation_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/guard/guard/internal/script"
)

const (
	ttl = time.Second // the shortest; some tickets have twice that

	faultsLast   = 4 * ttl
	longestDelay = 3 * ttl

	// Time for every call to wait out a dead ticket, and then hold at length.
	runLasts = faultsLast + 60*ttl
)

var start = time.UnixMicro(1_798_765_432_123_457)

// world is the run of one seed.
type world struct {
	*rand.Rand
	server *server
	flaw   flaw

	kind      script.Kind
	limit     int
	latency   time.Duration
	faultRate float64
	replicas  bool

	now     time.Time // on the Redis clock
	events  []event   // in the order of their times
	clients []*client
	holds   []*hold // in the order of entry

	broken     map[int64]bool // by the token of the grant
	breaking   int            // breaks that have yet to return
	downgrades int

	trace     []string
	violation error
}

type event struct {
	at time.Time
	do func()
}

func simulate(s *server, seed uint64, f flaw) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), server: s, flaw: f, now: start, broken: map[int64]bool{}}
	s.reset(w)
	w.kind = pick(w, script.Mutex, script.Mutex, script.Semaphore, script.ReadWrite)
	w.limit = map[script.Kind]int{script.Mutex: 1, script.Semaphore: 3, script.ReadWrite: math.MaxInt32}[w.kind]
	w.latency = pick(w, 20*time.Microsecond, time.Millisecond, 20*time.Millisecond) // tokens can outrun the first
	w.faultRate = pick(w, 0, .1, .2, .3, .5, .5)
	w.replicas = w.chance(.15)
	w.log("%s, latency %v, fault rate %v, replicas %v", w.kind, w.latency, w.faultRate, w.replicas)
	for i := range 2 + w.IntN(2) {
		w.clients = append(w.clients, newClient(w, string(rune('a'+i))))
	}

	for len(w.events) > 0 && w.violation == nil && w.now.Sub(start) < runLasts {
		next := w.events[0]
		w.events = w.events[1:]
		if w.now = w.now.Add(time.Microsecond); next.at.After(w.now) { // no two scripts share a microsecond
			w.now = next.at
		}
		s.advance(w.now)
		next.do()
		w.checkHolders()
	}
	w.checkProgress()
	return w
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(d)
	i := sort.Search(len(w.events), func(i int) bool { return w.events[i].at.After(at) })
	w.events = slices.Insert(w.events, i, event{at, do})
}

func (w *world) log(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%9.6f ", w.now.Sub(start).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) chance(p float64) bool { return w.Float64() < p }

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.Int64N(d.Microseconds()+1)) * time.Microsecond
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }
