package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func (e *env) evict(policy string) {
	e.server.Do("config", "set", "maxmemory", "8mb")
	e.server.Do("config", "set", "maxmemory-policy", policy)
}

// fillCache writes several times what the server can hold.
func (e *env) fillCache() {
	for i := range 1000 {
		e.admin.Set(e.ctx, fmt.Sprint("cache:", i), strings.Repeat("x", 32<<10), time.Hour)
	}
}

func TestVolatilePolicyEvictsNoLock(t *testing.T) {
	e := onRedis(t)
	earlier := e.warm(guard.TTL(time.Hour))
	held, err := guard.NewMutex(earlier.Client, "earlier").Lock(e.ctx)
	require.NoError(e, err)
	e.evict("volatile-ttl")
	e.until("a lock from before the policy loses its TTL", func() bool { return e.admin.TTL(e.ctx, "guard:{earlier}").Val() == -1 })

	holder := e.lock(e.process())
	unwatched, err := guard.NewMutex(e.process(guard.Replicas(0), guard.RestartGrace(0)).Client, "unwatched").Lock(e.ctx)
	require.NoError(e, err)
	e.fillCache()
	e.requireBusy(e.process())
	e.fillCache()
	for _, lease := range []*guard.Lease{held, holder, unwatched} {
		require.NoError(e, lease.Unlock())
	}
	assert.Equal(e, []string{noteKey}, e.admin.Keys(e.ctx, "guard:*").Val())
	assert.Zero(e, earlier.log.count("WARN"))
}

func TestSharedKeyKeepsItsTTL(t *testing.T) {
	e := onRedis(t)
	e.evict("volatile-lru")
	p := e.process(guard.Interop())
	e.lock(p)
	assert.Positive(e, e.admin.TTL(e.ctx, name).Val())
	e.requireBusy(e.process(guard.Interop()))
	assert.Positive(e, e.admin.TTL(e.ctx, name).Val())
}

func TestLocksWithoutATTLStillExpireAndAreSweptUp(t *testing.T) {
	e := onRedis(t)
	e.evict("volatile-lru")
	dying := e.process(guard.TTL(ttl))
	for _, name := range []string{name, "lone", "full", "full"} {
		_, err := guard.NewMutex(dying.Client, name).Lock(guard.WithOwner(e.ctx, "owner"))
		require.NoError(e, err)
	}
	live, err := guard.NewMutex(e.process().Client, "live").Lock(e.ctx)
	require.NoError(e, err)
	e.admin.HSet(e.ctx, "guard:{data}", "field", 1)
	dying.net.Down()

	p := e.process()
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	e.until("the dead locks are not listed", func() bool { return len(e.list(p)) == 1 })
	require.NoError(e, e.process().guard().WithLock(e.ctx, nothing)) // the others may be resting
	e.until("they are deleted", func() bool { return len(e.keys()) == 2 })
	require.NoError(e, live.Unlock())
}

func TestAllKeysPolicyRefusesNewHolds(t *testing.T) {
	e := onRedis(t)
	p := e.process(guard.TTL(ttl))
	require.NoError(e, p.guard().WithLock(e.ctx, func(int) error {
		e.evict("allkeys-lru")
		e.until("the Client has noticed", func() bool { return p.Health(e.ctx) != nil })
		for _, err := range []error{
			guard.New(p.Client, "other", 0).WithLock(e.ctx, e.mustNotRun), p.Health(e.ctx),
			guard.NewValue[int](e.process().Client, "count").WithLock(e.ctx, increment),
		} {
			require.ErrorIs(e, err, guard.ErrInvalid)
			assert.Regexp(e, "allkeys-lru.*AllowEviction", err.Error())
		}
		time.Sleep(ttl + ttl/2)
		return p.guard().WithLock(e.ctx, nothing)
	}))
	require.NoError(e, e.process(guard.AllowEviction()).guard().WithLock(e.ctx, nothing))

	e.server.Do("config", "set", "maxmemory", 0)
	require.NoError(e, e.process().guard().WithLock(e.ctx, nothing))
}
