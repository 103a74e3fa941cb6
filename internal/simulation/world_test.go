package simulation_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/wake"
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
	nodes []*node
	flaw  flaw

	kind      script.Kind
	limit     int
	latency   time.Duration
	faultRate float64
	replicas  bool

	now     time.Time // the true time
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

func newWorld(servers []*server, seed uint64, f flaw) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), flaw: f, now: start, broken: map[int64]bool{}}
	for i, s := range servers {
		n := &node{server: s, world: w, name: fmt.Sprint("Redis ", i)}
		s.reset(n)
		w.nodes = append(w.nodes, n)
	}
	return w
}

var limits = map[script.Kind]int{script.Mutex: 1, script.Semaphore: 3, script.ReadWrite: math.MaxInt32}

// simulate runs a seed on one server.
func simulate(s *server, seed uint64, f flaw) *world {
	w := newWorld([]*server{s}, seed, f)
	w.kind = pick(w, script.Mutex, script.Mutex, script.Semaphore, script.ReadWrite)
	w.limit = limits[w.kind]
	w.latency = pick(w, 20*time.Microsecond, time.Millisecond, 20*time.Millisecond) // tokens can outrun the first
	w.faultRate = pick(w, 0, .1, .2, .3, .5, .5)
	w.replicas = w.chance(.15)
	w.log("%s, latency %v, fault rate %v, replicas %v", w.kind, w.latency, w.faultRate, w.replicas)
	for range 2 + w.IntN(2) {
		w.newClient((*client).newCall)
	}
	w.play(w.checkHolders)

	// Only MinHold, or after a fault a ticket that nobody could remove, may be left.
	if w.faultRate > 0 {
		w.checkProgress(2 * ttl)
	} else {
		w.checkProgress(ttl)
	}
	return w
}

// play runs the events until none is left, and check after each.
func (w *world) play(check func()) {
	for end := w.now.Add(runLasts); len(w.events) > 0 && w.violation == nil && w.now.Before(end); {
		next := w.events[0]
		w.events = w.events[1:]
		w.advance(wake.Later(next.at, w.now.Add(time.Microsecond))) // no two scripts share a microsecond
		next.do()
		check()
	}
}

func (w *world) advance(to time.Time) {
	w.now = to
	for _, n := range w.nodes {
		n.advance(to.Add(n.skew))
	}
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
