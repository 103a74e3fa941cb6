package hostedtest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// byName returns a Client whose new connections go wherever addr then points.
func (s *site) byName(options redis.Options, addr *atomic.Pointer[string], opts ...guard.ClientOption) *client {
	options.Dialer = func(_ context.Context, network, _ string) (net.Conn, error) { return net.Dial(network, *addr.Load()) }
	return s.clientOn(redis.NewClient(&options), opts...)
}

func TestPassingErrorDoesNotHideARestart(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	type fault struct {
		command string
		times   int32
	}
	// A Client makes several connections at once, and any of them may be the one that fails.
	for _, f := range []fault{{"info", 1}, {"info", 3}, {"select", 1}, {"select", 2}, {"select", 3}} {
		t.Run(fmt.Sprint(f.command, " fails ", f.times), func(t *testing.T) {
			var failures atomic.Int32
			s := on(t, service{f.command: func(r request) string {
				if (f.command != "info" || asksForRunID(r)) && failures.Add(-1) >= 0 {
					return "-ERR upstream is not ready\r\n"
				}
				return r.forward()
			}})
			lease := guard.TTL(5 * time.Second)
			holderWay, rivalWay := &redistest.Dialer{}, &redistest.Dialer{}
			rival := s.clientOn(redis.NewClient(&redis.Options{Addr: s.addr, DB: 1, Dialer: rivalWay.Dial}), lease)
			require.NoError(t, rival.lockAndUnlock())
			rivalWay.CutOff()
			time.Sleep(3500 * time.Millisecond) // so that the rival has to ask before it acts
			holder := s.clientOn(redis.NewClient(&redis.Options{Addr: s.addr, DB: 1, Dialer: holderWay.Dial}), lease).lock()

			holderWay.CutOff()
			s.master.Restart()
			failures.Store(f.times)
			rivalWay.Heal()
			require.NoError(t, guard.New(rival.Client, "job", 0).WithLock(s.ctx, func(int) error {
				assert.Error(t, holder.Context().Err(), "two holders")
				return nil
			}, guard.MaxWait(20*time.Second)))
			assert.LessOrEqual(t, failures.Load(), int32(0), "the fault did not strike")
			assert.NotRegexp(t, "not protected", rival.warnings())
		})
	}
}

func TestHiddenReplicaHasEveryConfirmedStore(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	for title, imitated := range map[string]service{"Azure Cache": azureCache, "Azure Cache without ROLE": azureCache.with("role", unknown)} {
		t.Run(title, func(t *testing.T) {
			s := on(t, imitated)
			link := redistest.NewProxy(t, s.master.Addr)
			replica := redistest.Start(t, "--replicaof", "127.0.0.1", link.Port())
			redistest.AwaitReplication(t, s.master)
			var addr atomic.Pointer[string]
			addr.Store(&s.addr)
			// With its replication ids hidden, the successor may be taken for a restarted server, and cost a TTL.
			count := guard.NewValue[int](s.byName(redis.Options{}, &addr, guard.TTL(3*time.Second)).Client, "count")
			add := func(n *int) error {
				*n++
				return nil
			}
			require.NoError(t, count.WithLock(s.ctx, add))
			redistest.AwaitReplication(t, s.master)

			link.Stall(redistest.All)
			confirmed := 1
			if count.WithLock(s.ctx, add, guard.MaxWait(2*time.Second)) == nil {
				confirmed++
			}
			replica.Do("replicaof", "no", "one")
			addr.Store(&startProxy(t, replica.Addr, imitated).addr)
			s.master.Kill()
			redistest.StartReplica(t, replica) // as the service does
			require.NoError(t, count.WithLock(s.ctx, func(n *int) error {
				assert.GreaterOrEqual(t, *n, confirmed, "a confirmed store was lost")
				return nil
			}, guard.MaxWait(redistest.Patience)))
		})
	}
}

func TestHiddenPolicyEvictsNoLock(t *testing.T) {
	s := on(t, nil)
	s.evict("volatile-lru")
	options := wholeCloud.front(s, s.master)
	holder := s.clientOn(redis.NewClient(options)).lock()

	s.master.Do("set", "cached", "", "ex", 3600)
	s.master.Do("config", "set", "maxmemory", 1)
	redistest.Eventually(t, "all that can be evicted is", func() bool { return !s.master.Says(",expires=1") && !s.master.Says(",expires=2") })
	s.evict("volatile-lru")

	rival := s.clientOn(redis.NewClient(options))
	require.ErrorIs(t, rival.lockAndUnlock(guard.NoWait()), guard.ErrBusy, "two holders")
	require.NoError(t, holder.Unlock())
	require.NoError(t, rival.lockAndUnlock())
}

func TestNewClientDoesNotLockOnAReplacedMasterThatHidesItsPast(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	for title, imitated := range map[string]cloud{
		"no replication id":  {hidden: []string{replicationIDs}},
		"no INFO in scripts": {noInfoInScripts: true},
		"Redis Cloud":        wholeCloud,
	} {
		t.Run(title, func(t *testing.T) {
			s := on(t, nil)
			replica := s.replicate()
			old, successor := imitated.front(s, s.master), imitated.front(s, replica)
			earlier := s.clientOn(redis.NewClient(old))
			require.NoError(t, earlier.lockAndUnlock())
			require.NoError(t, earlier.Close())

			replica.Do("replicaof", "no", "one")
			redistest.Eventually(t, "the master has noticed", func() bool { return s.master.Says("connected_slaves:0") })
			var addr atomic.Pointer[string]
			addr.Store(&old.Addr)
			late := s.byName(redis.Options{Username: old.Username, Password: old.Password}, &addr, guard.TTL(time.Second))
			require.ErrorIs(t, late.lockAndUnlock(guard.MaxWait(3*time.Second)), guard.ErrUnavailable, "it locked on the replaced master")

			addr.Store(&successor.Addr)
			s.master.Kill()
			redistest.StartReplica(t, replica) // as the service does
			require.NoError(t, late.lockAndUnlock(guard.MaxWait(redistest.Patience)))
		})
	}
}

func TestManagedServicesHaveEveryProtection(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	behind := func(imitated service) func(*site, *redistest.Server) *redis.Options {
		return func(s *site, server *redistest.Server) *redis.Options {
			return &redis.Options{Addr: startProxy(s.T, server.Addr, imitated).addr}
		}
	}
	for title, front := range map[string]func(*site, *redistest.Server) *redis.Options{
		"Azure Cache":      behind(azureCache),
		"ElastiCache node": behind(elastiCacheNode),
		"MemoryDB node":    behind(memoryDBNode),
		"Memorystore":      behind(memorystore),
		"Heroku":           behind(heroku),
		"Redis Cloud":      wholeCloud.front,
	} {
		t.Run(title, func(t *testing.T) {
			s := on(t, nil)
			s.evict("volatile-lru")
			replica, options := s.replicate(), front(s, s.master)
			a := s.clientOn(redis.NewClient(options), guard.TTL(time.Hour))
			s.exercise(a, s.clientOn(redis.NewClient(options)))
			holder := a.lock()
			assert.Negative(t, s.master.Admin.TTL(s.ctx, key).Val(), "the lock can be evicted")
			require.NoError(t, holder.Unlock())
			a.warnedOf()

			replica.Do("client", "pause", time.Hour.Milliseconds())
			require.ErrorIs(t, a.lockAndUnlock(guard.NoWait()), guard.ErrUnavailable, "a lock was granted that the replica lacks")

			s.master.Restart()
			front(s, s.master) // for its user
			redistest.Eventually(t, "the Client knows of the restart", func() bool {
				err := a.lockAndUnlock(guard.NoWait())
				require.Error(t, err)
				return strings.Contains(err.Error(), "has restarted")
			})
		})
	}
}
