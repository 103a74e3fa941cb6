package e2e

import (
	"context"
	"errors"
	"math"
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

func TestEndedContextIsItsOwnKindOfError(t *testing.T) {
	c := guard.NewClient(offline(t))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	second := func(_ any, err error) error { return err }
	_, _, flightErr := guard.NewFlight[int](c, name).Do(ctx, "k", answer)
	for _, err := range []error{
		guard.New(c, name, 0).WithLock(ctx, nothing), second(guard.NewMutex(c, name).TryLock(ctx)),
		c.WithLocks(ctx, []string{"a", "b"}, func(context.Context) error { return nil }),
		guard.NewValue[int](c, name).Delete(ctx), second(guard.NewValue[int](c, name).Load(ctx)),
		second(c.Inspect(ctx, name)), flightErr,
	} {
		var failure *guard.Error
		require.ErrorAs(t, err, &failure)
		assert.Equal(t, context.Canceled, failure.Kind)
		require.NotErrorIs(t, err, guard.ErrBusy)
		assert.True(t, guard.NotRun(err))
	}
}

var oddTexts = []string{
	"a", "{a}", "}", "{", "}{", "a}", "a b", " ", "a\r\nb", "库存", "*", "[a]?\\", "%s%d%", "\x00", "a\x00b", "\xff",
	"~", "~~", "~none", "~t:", "~o:", "'); return 1 --", "a}:value", strings.Repeat("é", 512),
}

func TestEveryNameIsItsOwnLock(t *testing.T) {
	each(t, func(e *env) {
		a, b := e.process(guard.Prefix("p %s\n")), e.process(guard.Prefix("p %s\n"))
		for _, text := range oddTexts {
			lease, err := guard.NewMutex(a.Client, text).TryLock(e.ctx, guard.Label(text))
			require.NoError(e, err, "%q", text)
			defer func() { require.NoError(e, lease.Unlock()) }()
			_, err = guard.NewMutex(b.Client, text).TryLock(e.ctx)
			require.ErrorIs(e, err, guard.ErrBusy)
			assert.NotContains(e, err.Error(), "\n")
		}
	})
}

func TestEveryOwnerIsItsOwnField(t *testing.T) {
	each(t, func(e *env) {
		sem := e.process().semaphore(len(oddTexts), guard.NoWait())
		var leases []*guard.Lease
		for i, text := range oddTexts {
			for range 2 {
				lease, err := sem.Acquire(guard.WithOwner(e.ctx, text))
				require.NoError(e, err, "%q", text)
				leases = append(leases, lease)
			}
			require.Len(e, e.counts(), i+1, "%q", text)
		}
		for _, lease := range leases[:len(leases)-1] {
			require.NoError(e, lease.Unlock())
		}
		e.requireDepth(1)
		require.NoError(e, leases[len(leases)-1].Unlock())
	})
}

func TestLongestDurationsWork(t *testing.T) {
	e, forever := onRedis(t), time.Duration(math.MaxInt64)
	g := e.process(guard.TTL(forever), guard.MaxWait(forever), guard.MaxHold(forever)).guard()
	require.NoError(e, g.WithLock(e.ctx, func(int) error {
		e.requireBusy(e.process())
		return g.WithLock(e.ctx, nothing)
	}))
}

func TestKeyThatIsNoLockIsNeverModified(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm()
		for _, create := range [][]any{
			{"set", key, "text"}, {"hset", key, "field", "1"}, {"rpush", key, "item"}, {"hset", key, "~", "2 a later format"},
		} {
			require.NoError(e, e.admin.Do(e.ctx, create...).Err())
			contents := func() []any {
				return []any{e.admin.Get(e.ctx, key).Val(), e.admin.HGetAll(e.ctx, key).Val(), e.admin.LLen(e.ctx, key).Val()}
			}
			before := contents()
			require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun), guard.ErrConflict)
			assert.EqualValues(e, -1, e.admin.TTL(e.ctx, key).Val())

			// With a TTL it is another library's lock.
			e.admin.Expire(e.ctx, key, time.Hour)
			e.requireBusy(p)
			waiter := e.start(p.guard().WithLockContext).outside()
			assert.Equal(e, before, contents())
			e.admin.PExpire(e.ctx, key, time.Millisecond)
			require.NoError(e, waiter.inside().finish())
			e.untilNoKeys()
		}
	})
}

func TestNameInUseAsAnotherKindIsAConflict(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		lease := e.lock(p)
		for _, caller := range []*process{p, e.process()} {
			require.ErrorIs(e, caller.semaphore(3).WithLock(e.ctx, e.mustNotRun), guard.ErrConflict)
			require.ErrorIs(e, caller.rw().WithRLock(e.ctx, e.mustNotRun), guard.ErrConflict)
		}
		require.NoError(e, lease.Unlock())
		require.NoError(e, p.semaphore(3).WithLock(e.ctx, nothing))
	})
}
