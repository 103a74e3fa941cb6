//go:build unix

package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// election is members who all campaign and watch. Each says its index of itself.
type election struct {
	*members
	room       *room
	candidates []*guard.Election[int]
	restless   atomic.Bool  // leaders resign after a moment
	dismissed  atomic.Int64 // and so does any with a token up to this

	mu     sync.Mutex
	leader guard.Leader[int] // the newest
	seen   []guard.Leader[int]
}

func (m *members) startElection(name string) *election {
	e := &election{members: m, room: newRoom(m.t, name), seen: make([]guard.Leader[int], len(m.all))}
	for i, w := range m.all {
		candidate := guard.NewElection[int](w.client, name)
		e.candidates = append(e.candidates, candidate)
		m.repeat(func() error {
			return candidate.Run(m.ctx, i, func(ctx context.Context) error {
				token, _ := guard.Token(ctx, name)
				e.lead(ctx, guard.Leader[int]{Value: i, Token: token})
				return nil
			})
		})
		m.Go(func() { e.watch(i, candidate) })
	}
	return e
}

func (e *election) lead(ctx context.Context, self guard.Leader[int]) {
	e.room.enter(&visit{ctx: ctx, token: self.Token, writing: true})
	e.mu.Lock()
	if self.Token > e.leader.Token {
		e.leader = self
	}
	e.mu.Unlock()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(200 * time.Millisecond):
		}
		if e.restless.Load() || self.Token <= e.dismissed.Load() {
			return
		}
	}
}

func (e *election) watch(i int, candidate *guard.Election[int]) {
	for leader, err := range candidate.Watch(e.ctx) {
		if err != nil && e.ctx.Err() == nil {
			e.t.Errorf("a watch failed: %v", err)
		}
		e.mu.Lock()
		e.seen[i] = leader
		e.mu.Unlock()
	}
	assert.Error(e.t, e.ctx.Err(), "a watch has ended")
}

// awaitAgreement waits until every watcher names the one candidate who says that it leads.
func (e *election) awaitAgreement() (leader guard.Leader[int]) {
	e.t.Helper()
	e.restless.Store(false)
	defer func() {
		if e.t.Failed() {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.t.Logf("the newest leader is %v, and the watchers see %v", e.leader, e.seen)
		}
	}()
	redistest.Eventually(e.t, "the watchers agree on a leader", func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		leader = e.leader
		for i, candidate := range e.candidates {
			if e.seen[i] != leader || candidate.IsLeader() != (i == leader.Value) {
				return false
			}
		}
		return leader.Token > e.dismissed.Load()
	})
	return leader
}

// awaitSuccession shows that the watchers agree, and that they still follow a change.
func (e *election) awaitSuccession() {
	e.t.Helper()
	e.dismissed.Store(e.awaitAgreement().Token)
	e.awaitAgreement()
}

// TestElectionsAndDowngrades strikes each chosen fault once, beside the locks
// that the faults aim at. A quorum has its members in TestChaos.
func TestElectionsAndDowngrades(t *testing.T) {
	t.Parallel()
	const leaderStalled = "leader partitioned until it is replaced"
	for name, short := range map[string][]string{
		"persistent": {"restart with persistence", leaderStalled},
		"sentinel-2": {plannedFailover},
		"cluster-1":  {masterKilled},
	} {
		t.Run(name, func(t *testing.T) {
			parallelUnlessShort(t)
			d, random := deployments[name].deploy(t), rand.New(rand.NewPCG(*seed, 0))
			var all []pursuits
			aims := []lock{fastValue}
			if d.Cluster {
				aims = append(aims, fastMutex)
			}
			if d.short = short; slices.Contains(short, leaderStalled) {
				d.faults = append(d.faults, fault{leaderStalled, func(*fleet, *rand.Rand) { all[0].steady.stallLeader() }})
			}
			chosen := d.choose(t)
			f, m := d.start(t, 2*pace(), ""), d.join(t, 3)
			for _, l := range aims {
				all = append(all, m.pursue(l))
			}
			awaitProgress := func() {
				for _, p := range all {
					p.awaitProgress()
				}
			}

			awaitProgress()
			for _, next := range chosen {
				t.Logf("at %.3f s: %s", now().Seconds(), next.name)
				next.strike(f, random)
				awaitProgress()
			}
		})
	}
}

// stallLeader needs members that reach Redis through proxies, as those without a Host do.
func (e *election) stallLeader() {
	old := e.awaitAgreement()
	e.all[old.Value].obey("stall")
	defer e.all[old.Value].obey("heal")
	redistest.Eventually(e.t, "another candidate leads", func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return e.leader.Value != old.Value
	})
	assert.False(e.t, e.candidates[old.Value].IsLeader())
}

func TestElectionSharesAMutexWithEachRelease(t *testing.T) {
	forEachRelease(t, electionSharesAMutex)
}

func electionSharesAMutex(t *testing.T, release string) {
	d := deployment{
		config: config{Addrs: []string{redistest.Start(t).Addr}, TTL: longTTL},
		roles:  longLived(2),
	}
	f, m := d.start(t, 200*time.Millisecond, release), d.join(t, 2)
	var terms []*hold // guarded by the fleet's mutex
	enough := func() bool {
		return len(terms) >= 10 && f.lastEntry[fastMutex] > terms[9].to &&
			slices.ContainsFunc(f.history[fastMutex], func(h *hold) bool { return terms[0].from < h.from && h.from < terms[len(terms)-1].from })
	}
	for i, w := range m.all {
		candidate := guard.NewElection[int](w.client, fastMutex.name())
		m.repeat(func() error {
			return candidate.Run(m.ctx, i, func(ctx context.Context) error {
				term := &hold{weight: 1, from: now(), process: &fate{killedAt: forever}}
				term.token, _ = guard.Token(ctx, fastMutex.name())
				time.Sleep(100 * time.Millisecond) // for the old scripts to rewrite the lock
				leader, err := candidate.Leader(ctx)
				if term.to = now(); ctx.Err() == nil {
					assert.Equal(t, guard.Leader[int]{Value: i, Token: term.token}, leader, err)
					f.locked(func() { terms = append(terms, term) })
				}
				return nil
			})
		})
	}
	f.until("terms and the release's holds alternate", enough)
	f.stop()
	f.locked(func() { f.history[fastMutex] = append(f.history[fastMutex], terms...) })
	assert.Empty(t, f.violations())
}
