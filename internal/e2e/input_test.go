package e2e

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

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
