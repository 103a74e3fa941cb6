//go:build unix

package chaos

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/redistest"
)

// TestProtectionIsWhatPreventsTwoHolders runs each scenario with the defaults,
// and with the matching protection off, where the checker must object.
func TestProtectionIsWhatPreventsTwoHolders(t *testing.T) {
	contested := lock{"mutex", "contested"}
	entered := func(f *fleet, p *process) { f.until("the worker holds", func() bool { return p.lastEntry > 0 }) }
	scenarios := map[string]func(*testing.T, config) *fleet{
		"restart": func(t *testing.T, c config) *fleet {
			server := redistest.Start(t)
			c.Addrs = []string{server.Addr}
			f := newFleet(t, c, longLived(2))
			f.workers[0].tell("hold")
			entered(f, f.workers[0])
			f.workers[0].tell("stall")
			server.Restart()
			return f
		},
		"failover": func(t *testing.T, c config) *fleet {
			d := redistest.Deploy(t, redistest.Plan{Replicas: 1, Sentinels: 1})
			master, replica := d.Masters[0], d.Replicas[0]
			c.Addrs, c.Sentinel, c.TTL = d.Addrs(), true, time.Minute
			f := newFleet(t, c, longLived(2))
			cutReplication(master, replica)
			f.workers[0].tell("hold")
			if c.NoReplicas {
				entered(f, f.workers[0])
			} else {
				redistest.Eventually(t, "the master has granted it", func() bool { return master.Do("exists", contested.key()).Val() == int64(1) })
				time.Sleep(time.Second) // in which the worker must not enter
			}
			f.workers[0].tell("stall")
			master.Kill()
			return f
		},
		"quorum": func(t *testing.T, c config) *fleet {
			q := startQuorum(t, 3)
			c.Addrs, c.Quorum = q.Addrs(), true
			if !c.NoGrace {
				q.awaitAge(c.TTL) // or they would count as a new deployment
			}
			holder, rival := role{Host: q.network.NewHost()}, role{Host: q.network.NewHost()}
			f := newFleet(t, c, []role{holder})
			q.network.Separate(holder.Host, q.Masters[2].Host())
			f.workers[0].tell("hold")
			entered(f, f.workers[0])
			q.network.Partition(holder.Host)
			q.Masters[0].Restart()
			// The rival never knew the earlier run, and cannot ask the one server that remembers.
			q.network.Separate(rival.Host, q.Masters[1].Host())
			f.workers = append(f.workers, f.spawn(rival))
			return f
		},
	}
	for name, forget := range scenarios {
		unprotected := config{TTL: time.Minute, NoReplicas: name == "failover", NoGrace: true} // a stale successor counts as a restart
		for off, c := range map[bool]config{false: {TTL: longTTL}, true: unprotected} {
			t.Run(fmt.Sprintf("%s/unprotected=%v", name, off), func(t *testing.T) {
				parallelUnlessShort(t)
				f := forget(t, c)
				f.workers[1].tell("hold")
				entered(f, f.workers[1])
				if found := f.violations(); off {
					assert.Contains(t, fmt.Sprint(found), twoHolders)
				} else {
					assert.Empty(t, found)
				}
			})
		}
	}
}

func TestCheckerObjectsToTheFirstReleaseOnAForgetfulServer(t *testing.T) {
	parallelUnlessShort(t, firstRelease)
	for name, want := range map[string]string{
		restartedEmpty: twoHolders, emptyPromoted: twoHolders, memoryFilled: twoHolders, clockForward: twoHolders, clockBack: tokenFell,
	} {
		t.Run(name, func(t *testing.T) { // one at a time, to spare the machine
			d := single(t)
			if !d.has(name) {
				t.Skip("skipped without libfaketime")
			}
			d.TTL = defaultTTL                  // for the holder to outlast the fault, however slow the machine makes that
			d.roles = []role{{}, {Fresh: true}} // a long-lived one would sit out a restart on its grant, and keep the new one out
			f := d.start(t, busy, firstRelease)
			d.fault(name).strike(f, rand.New(rand.NewPCG(*seed, 0)))
			assert.Contains(t, fmt.Sprint(f.violations()), want)
		})
	}
}

// cutReplication leaves the replica running, with what it had until now.
func cutReplication(master, replica *redistest.Server) {
	replica.Do("config", "set", "masteruser", "nobody")
	replica.Do("config", "set", "masterauth", "wrong")
	master.Do("client", "kill", "type", "replica")
}
