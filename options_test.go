package guard_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

// offline returns a Redis client that fails the test if it is used.
func offline(t *testing.T) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Dialer: func(context.Context, string, string) (net.Conn, error) {
		t.Error("there was I/O")
		return nil, errors.New("offline")
	}})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// wrapper is a client whose connections guard cannot reach.
type wrapper struct{ redis.UniversalClient }

func TestBadInputIsInvalidBeforeAnyIO(t *testing.T) {
	rdb, ctx, long := offline(t), t.Context(), strings.Repeat("x", 1025)
	c := guard.NewClient(rdb)
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { require.NoError(t, ring.Close()) }()
	on := func(c *guard.Client, opts ...guard.Option) error {
		return guard.New(c, name, 0).WithLock(ctx, nothing, opts...)
	}
	leaseErr := func(_ *guard.Lease, err error) error { return err }
	var noContext context.Context

	for _, bad := range []struct {
		cause string
		err   error
	}{
		{"name is empty", guard.New(c, "", 0).WithLock(ctx, nothing)},
		{"name has 1025 bytes", guard.New(c, long, 0).WithLock(ctx, nothing)},
		{"owner has 1025 bytes", guard.New(c, name, 0).WithLock(guard.WithOwner(ctx, long), nothing)},
		{"owner is empty", guard.New(c, name, 0).WithLock(guard.WithOwner(ctx, ""), nothing)},
		{"label has 1025 bytes", on(c, guard.Label(long))},
		{"callback is nil", guard.New(c, name, 0).WithLock(ctx, nil)},
		{"callback is nil", guard.NewRWGuard(c, name, 0).WithRLockContext(ctx, nil)},
		{"context is nil", guard.New(c, name, 0).WithLock(noContext, nothing)},
		{"client is nil", on(nil)},
		{"not made by NewClient", on(&guard.Client{})},
		{"Redis client is nil", on(guard.NewClient(nil))},
		{"Redis client is nil", on(guard.NewClient((*redis.Client)(nil)))},
		{"constructors", new(guard.Guard[int]).WithLock(ctx, nothing)},
		{"constructors", new(guard.RWGuard[int]).WithRLock(ctx, nothing)},
		{"constructors", leaseErr(new(guard.Semaphore[int]).Acquire(ctx))},
		{"constructors", leaseErr(new(guard.Mutex).TryLock(ctx))},
		{"TTL is 99ms", on(c, guard.TTL(99*time.Millisecond))},
		{"TTL is 0s", on(guard.NewClient(rdb, guard.TTL(0)))},
		{"MaxWait is -1s", on(c, guard.MaxWait(-time.Second))},
		{"longer than MaxHold", on(c, guard.MinHold(time.Hour), guard.MaxHold(time.Second))},
		{"more than half the TTL", on(c, guard.Notice(16*time.Second))},
		{"Notice is 0s", on(c, guard.Notice(0))},
		{"limit is 0", guard.NewSemaphore(c, name, 0, 0).WithLock(ctx, nothing)},
		{"Permits is 0", guard.NewSemaphore(c, name, 2, 0).WithLock(ctx, nothing, guard.Permits(0))},
		{"3 permits are more than the limit of 2", guard.NewSemaphore(c, name, 2, 0, guard.Permits(3)).WithLock(ctx, nothing)},
		{"Permits has no meaning", on(c, guard.Permits(1))},
		{"MaxWait has no meaning", leaseErr(guard.NewMutex(c, name).TryLock(ctx, guard.MaxWait(time.Second)))},
		{"option is nil", on(c, nil)},
		{"Backoff's function is nil", on(c, guard.Backoff(nil))},
		{"logger is nil", on(guard.NewClient(rdb, guard.Logger(nil)))},
		{"Replicas is -1", on(guard.NewClient(rdb, guard.Replicas(-1)))},
		{"AckTimeout is 5ns", on(guard.NewClient(rdb, guard.AckTimeout(5)))},
		{"AckTimeout is 1h", on(guard.NewClient(rdb, guard.AckTimeout(time.Hour)))},
		{"Replicas(1) needs", on(guard.NewClient(wrapper{rdb}, guard.Replicas(1)))},
		{"observer is nil", on(guard.NewClient(rdb, guard.Observe(nil)))},
		{"KeepFor has no meaning", on(c, guard.KeepFor(time.Second))},
		{"MinHold has no meaning", guard.NewFlight[int](c, name, guard.MinHold(time.Second)).Forget(ctx, "k")},
		{"key is empty", guard.NewFlight[int](c, name).Forget(ctx, "")},
		{"codec is nil", guard.NewValue[int](c, name, guard.Encoding(nil)).Delete(ctx)},
		{"callback is nil", guard.NewValue[int](c, name).WithLock(ctx, nil)},
		{"constructors", new(guard.Value[int]).Delete(ctx)},
		{"constructors", new(guard.Flight[int]).Forget(ctx, "k")},
		{"list of names is empty", c.WithLocks(ctx, nil, func(context.Context) error { return nil })},
		{"name is empty", c.WithLocks(ctx, []string{"a", ""}, func(context.Context) error { return nil })},
		{"name is empty", c.Break(ctx, "")},
		{"redis.Ring", on(guard.NewClient(ring))},
	} {
		require.ErrorIs(t, bad.err, guard.ErrInvalid, bad.cause)
		require.ErrorContains(t, bad.err, bad.cause)
		assert.True(t, guard.NotRun(bad.err))
	}

	require.NoError(t, c.Close())
}
