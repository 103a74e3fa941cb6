//go:build unix

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// forEachRelease runs a test with each release, in parallel.
func forEachRelease(t *testing.T, test func(t *testing.T, release string)) {
	parallelUnlessShort(t, firstRelease, secondRelease)
	for release := range builds {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			test(t, release)
		})
	}
}

// In a planned failover, the replica that is not promoted goes on acknowledging
// for the old master.
func TestCheckerObjectsToOneAcknowledgement(t *testing.T) {
	parallelUnlessShort(t, firstRelease)
	d, random := sentinel(t, 2), rand.New(rand.NewPCG(*seed, 0))
	f := d.start(t, 50*time.Millisecond, firstRelease)
	var found []string
	for range 5 { // the window is about a second, which a busy machine can miss
		d.fault(plannedFailover).strike(f, random)
		if found = f.violations(); strings.Contains(fmt.Sprint(found), storeLost) {
			break
		}
		for i := range f.workers {
			f.replace(i)
		}
		f.awaitProgress()
	}
	t.Log(strings.Join(found, "\n"))
	assert.Contains(t, fmt.Sprint(found), storeLost)
}

func TestEachReleaseSharesLocksWithThisOne(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		d := deployment{
			config: config{Addrs: []string{redistest.Start(t).Addr}, TTL: longTTL, KeepsData: true},
			roles:  []role{{Release: release}, {}, {Release: release, Fresh: true}, {Fresh: true}},
		}
		f := d.start(t, busy, "")
		f.awaitTurns()
		assert.Empty(t, f.violations())
	})
}

// On these deployments, Clients share more than locks: what they know of replicas and servers.
func TestSecondReleaseSharesLocksWithThisOneThroughAFault(t *testing.T) {
	parallelUnlessShort(t, secondRelease)
	for name, fault := range map[string]string{"sentinel-2": plannedFailover, "quorum-3": minorityRestarted} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := deployments[name].deploy(t)
			d.roles[0].Release, d.roles[3].Release = secondRelease, secondRelease
			f := d.start(t, pace(), "")
			d.fault(fault).strike(f, rand.New(rand.NewPCG(*seed, 0)))
			f.awaitProgress()
			f.awaitTurns()
			assert.Empty(t, f.violations())
		})
	}
}

// awaitTurns waits until each lock has gone back and forth between the releases.
func (f *fleet) awaitTurns() {
	f.t.Helper()
	for _, l := range f.locks() {
		f.until("the releases hand "+l.name()+" back and forth", func() bool {
			holds, changes := f.history[l], 0
			for i := 1; i < len(holds); i++ {
				if holds[i].process.Release != holds[i-1].process.Release {
					changes++
				}
			}
			return changes >= 4
		})
	}
}

// bothWays runs a test with a release's worker first and today's second, and then the other way round.
func bothWays(t *testing.T, release string, test func(t *testing.T, first, second role)) {
	t.Run("then today's", func(t *testing.T) { test(t, role{Release: release}, role{}) })
	t.Run("after today's", func(t *testing.T) { test(t, role{}, role{Release: release}) })
}

func TestHolderOfEitherReleaseKeepsTheOtherOut(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		bothWays(t, release, func(t *testing.T, holder, rival role) {
			server, kept := redistest.Start(t), lock{"mutex", "kept"}
			f := newFleet(t, config{Addrs: []string{server.Addr}, TTL: defaultTTL}, []role{holder, rival})
			f.workers[0].tell("keep " + kept.Pace)
			f.awaitEntries(0, kept)
			f.workers[1].tell("visit " + kept.Pace)
			redistest.Eventually(t, "the rival has a ticket too", func() bool {
				tickets, _ := server.Admin.HScan(t.Context(), kept.key(), 0, "~t:*", 100).Val()
				return len(tickets) == 2*2 // a field and a value each
			})

			letGo := now()
			f.workers[0].tell("let-go")
			assert.Greater(t, f.awaitEntry(f.workers[1], kept), letGo)
			assert.Empty(t, f.violations())
		})
	})
}

func TestValueStoredByEitherReleaseOpensWholeInTheOther(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		bothWays(t, release, func(t *testing.T, first, second role) {
			f := newFleet(t, config{Addrs: []string{redistest.Start(t).Addr}, TTL: defaultTTL}, []role{first, second})
			for n := range 4 {
				f.workers[n%2].tell("revise")
				f.until("the document is revised", func() bool { return len(f.answers) > n })
				f.locked(func() { assert.Equal(t, n, f.answers[n].Revision) })
			}
		})
	})
}

// The newcomer never knew the server's earlier life, and would take it for a new
// one and enter within a second, but for the witness's notice.
func TestRestartNoticeOfEitherReleaseIsHeededByTheOther(t *testing.T) {
	parallelUnlessShort(t, secondRelease)
	bothWays(t, secondRelease, func(t *testing.T, witness, newcomer role) {
		server, held, free := redistest.Start(t), lock{"mutex", "held"}, lock{"mutex", "free"}
		newcomer.Fresh = true
		f := newFleet(t, config{Addrs: []string{server.Addr}, TTL: longTTL}, []role{witness, newcomer})
		f.workers[0].tell("hold " + held.Pace)
		f.awaitEntries(0, held)

		restarted := now()
		server.Restart()
		redistest.Eventually(t, "the witness gives notice", func() bool {
			return len(server.Admin.PubSubChannels(t.Context(), "guard:restarted:*").Val()) > 0
		})
		f.workers[1].tell("visit " + free.Pace)
		assert.GreaterOrEqual(t, f.awaitEntry(f.workers[1], free)-restarted, longTTL)
	})
}

// awaitEntry returns when p last entered l, once it has.
func (f *fleet) awaitEntry(p *process, l lock) (at time.Duration) {
	f.t.Helper()
	f.until("the worker enters "+l.name(), func() bool {
		at = p.entered[l]
		return at > 0
	})
	return at
}

// Today's library runs in the test's own process, since the worker does not nest.
func TestNoteAndCountOfCallersSurviveTheScriptsOfEachRelease(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		server, ctx, outer := redistest.Start(t), t.Context(), lock{"mutex", "outer"}
		f := newFleet(t, config{Addrs: []string{server.Addr}, TTL: defaultTTL}, []role{{Release: release}})
		client := guard.NewClient(server.Admin)
		defer client.Close()
		inner, err := guard.NewMutex(client, "inner").Lock(ctx)
		require.NoError(t, err)

		var callers errgroup.Group
		for range 4 { // one holds and waits for the inner lock, and three wait in line
			callers.Go(func() error {
				return guard.New(client, outer.name(), 0).WithLock(ctx, func(int) error {
					return guard.New(client, "inner", 0).WithLock(ctx, func(int) error { return nil })
				})
			})
		}
		var state guard.State
		shown := func() bool {
			return len(state.Waiters) > 0 && state.Waiters[0].Callers == 3 && slices.Equal(state.Holders[0].WaitsFor, []string{"inner"})
		}
		inspectUntil := func(what string, done func() bool) {
			redistest.Eventually(t, what, func() bool {
				state, err = client.Inspect(ctx, outer.name())
				return err == nil && done()
			})
		}
		inspectUntil("the note and the count are there", shown)

		f.workers[0].tell("visit " + outer.Pace)
		inspectUntil("the release has queued", func() bool { return len(state.Waiters) == 2 })
		assert.True(t, shown(), "%+v", state)

		unlocked := now()
		require.NoError(t, inner.Unlock())
		assert.Greater(t, f.awaitEntry(f.workers[0], outer), unlocked)
		require.NoError(t, callers.Wait())
		assert.Empty(t, f.violations())
	})
}
