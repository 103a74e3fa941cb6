//go:build unix

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/redistest"
)

// The faults of a quorum's short runs.
const (
	minorityKilled         = "minority killed"
	minorityRestarted      = "minority restarted empty"
	minorityCutOffFromSome = "minority cut off from half of the workers"
	majorityFrozen         = "majority frozen"
)

// tolerance is what a busy machine may add to a time that is promised. The log has the real times.
const tolerance = redistest.Patience / 2

// outage is one fault of a quorum in the making.
type outage struct {
	*quorum
	fleet              *fleet
	random             *rand.Rand
	minority, majority servers // as large and as small as can be
}

type servers []*redistest.Server

// each returns a function that does the same to all.
func (s servers) each(do func(*redistest.Server)) func() {
	return func() {
		for _, server := range s {
			do(server)
		}
	}
}

func (q *quorum) faults() (faults []fault) {
	add := func(name string, strike func(*outage)) {
		faults = append(faults, fault{name, func(f *fleet, random *rand.Rand) {
			all := slices.Clone(q.Masters)
			random.Shuffle(len(all), func(a, b int) { all[a], all[b] = all[b], all[a] })
			if q.awaitAge(f.TTL); *outlast {
				q.awaitAge(defaultTTL)
			}
			f.locked(func() { f.pause = 0 }) // what came before is not this fault's doing
			strike(&outage{q, f, random, all[:len(all)/2], all[len(all)/2:]})
			q.awaitAge(f.TTL)
		}})
	}
	kill, restart := (*redistest.Server).Kill, (*redistest.Server).Restart
	freeze, thaw, heal := (*redistest.Server).Freeze, (*redistest.Server).Thaw, q.network.Heal

	add(minorityKilled, func(o *outage) { o.endure(o.minority.each(kill), o.minority.each(restart)) })
	add(minorityRestarted, func(o *outage) { o.endure(o.minority.each(restart), func() {}) })
	add("minority frozen", func(o *outage) { o.endure(o.minority.each(freeze), o.minority.each(thaw)) })
	add("minority slow: round trip 0.1 s", func(o *outage) { o.endure(o.delay(100*time.Millisecond), heal) })
	add("minority slow: round trip 0.6 s", func(o *outage) { o.endure(o.delay(600*time.Millisecond), heal) })
	add("minority cut off from all workers", func(o *outage) { o.endure(o.separate(o.minority, o.fleet.workers...), heal) })
	add(minorityCutOffFromSome, func(o *outage) { o.endure(o.separate(o.minority, o.fleet.workers[:2]...), heal) })
	add("another server cut off from each worker", func(o *outage) { o.endure(o.scatter, heal) })
	add(rollingRestart, (*outage).restartInTurn)

	add("majority killed", func(o *outage) { o.loseMajority(o.majority.each(kill), o.majority.each(restart)) })
	add(majorityFrozen, func(o *outage) { o.loseMajority(o.majority.each(freeze), o.majority.each(thaw)) })
	add("majority cut off from all workers", func(o *outage) { o.loseMajority(o.separate(o.majority, o.fleet.workers...), heal) })
	add("majority cut off from a holder", (*outage).strandHolder)

	add("connections cut", (*outage).cutConnections)
	add("worker killed", func(o *outage) { killWorker(o.fleet, o.random) })
	add("worker frozen for 1.5 TTLs", func(o *outage) { freezeWorker(o.fleet, o.random) })
	add("one worker partitioned for 1.5 TTLs", (*outage).partitionWorker)
	return faults
}

func (o *outage) separate(from servers, workers ...*process) func() {
	return from.each(func(server *redistest.Server) {
		for _, p := range workers {
			o.network.Separate(server.Host(), p.Host)
		}
	})
}

func (o *outage) delay(roundTrip time.Duration) func() {
	return o.minority.each(func(server *redistest.Server) {
		for _, p := range o.fleet.workers {
			o.network.Delay(server.Host(), p.Host, roundTrip)
		}
	})
}

// scatter leaves the workers in disagreement about which servers there are.
func (o *outage) scatter() {
	for i, p := range o.fleet.workers {
		o.network.Separate(o.Masters[i%len(o.Masters)].Host(), p.Host)
	}
}

func (o *outage) cutConnections() {
	for _, server := range o.Masters {
		server.Do("client", "kill", "type", "normal")
		server.Do("client", "kill", "type", "pubsub")
	}
}

func (o *outage) partitionWorker() {
	o.network.Partition(o.fleet.workers[o.random.IntN(len(o.fleet.workers))].Host)
	time.Sleep(o.fleet.TTL * 3 / 2)
	o.network.Heal()
}

// endure is for a fault that leaves each worker a majority.
func (o *outage) endure(begin, end func()) {
	o.fleet.endure(fastMutex, lock{"mutex", "kept"}, begin, end)
	o.requireNoLongPause()
}

// requireNoLongPause allows for a ticket that its Client could not take back, which stays for a TTL.
func (o *outage) requireNoLongPause() {
	o.fleet.locked(func() {
		assert.Less(o.t, o.fleet.pause, o.fleet.TTL+tolerance, "locks paused though a majority was there")
	})
}

func (o *outage) restartInTurn() {
	for _, server := range slices.Concat(o.minority, o.majority) {
		server.Restart()
		o.awaitAge(o.fleet.TTL)
	}
	o.requireNoLongPause()
}

// hold has the first worker stay in a new lock until it is told to leave.
func (o *outage) hold() (l lock, h *hold) {
	l = lock{"mutex", fmt.Sprint("contested-", o.random.Uint32())}
	o.fleet.workers[0].tell("hold " + l.Pace)
	o.fleet.awaitEntries(0, l)
	o.fleet.locked(func() { h = o.fleet.history[l][0] })
	return l, h
}

// loseMajority has the pause count from the end of the fault, as nothing can work before.
func (o *outage) loseMajority(begin, end func()) {
	f := o.fleet
	_, h := o.hold()
	begin()
	o.requireTold(h, now())
	o.requireUnavailable(f.workers...)
	f.locked(func() { f.excused = now() })
	end()
}

// strandHolder has the others take over, so the checker sees whether the holder was told first.
func (o *outage) strandHolder() {
	f := o.fleet
	l, h := o.hold()
	o.separate(o.majority, f.workers[0])()
	defer o.network.Heal()
	began := now()
	for _, p := range f.workers[1:] {
		p.tell("visit " + l.Pace)
	}
	o.requireTold(h, began)
	o.requireUnavailable(f.workers[0])
	f.awaitEntries(began, l)
}

func (o *outage) requireTold(h *hold, began time.Duration) {
	o.fleet.until("the holder has been told", func() bool { return h.returnedAt != forever })
	assert.True(o.t, h.lost, "a hold without a majority did not end in ErrLost")
	assert.Less(o.t, h.to-began, o.fleet.TTL+tolerance, "the holder was told late")
	o.t.Logf("the holder was told after %.1f s", (h.to - began).Seconds())
}

func (o *outage) requireUnavailable(workers ...*process) {
	f := o.fleet
	f.locked(func() { f.answers = nil })
	for _, p := range workers {
		p.tell(fmt.Sprint("try free-", o.random.Uint32()))
	}
	f.until("each try has an answer", func() bool { return len(f.answers) == len(workers) })
	for _, answer := range f.answers {
		assert.True(o.t, answer.Unavailable, "a call without a majority did not end in ErrUnavailable")
	}
}
