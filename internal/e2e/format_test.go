package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

// These are format 1, spelled out. Released clients write it, so a change that
// fails here needs a new format and a migration, not a new expectation.

func TestFormat1LoneLockIsHonoured(t *testing.T) {
	each(t, func(e *env) {
		now := e.admin.Time(e.ctx).Val()
		e.admin.HSet(e.ctx, key, "OLD.1", 1, "~", fmt.Sprintf("1 lone %d 7 OLD.1 OLD.1 semaphore 2 3 3600000 9,host,a+b guard:client:OLD", now.Unix()))
		e.admin.Expire(e.ctx, key, time.Hour)

		p := e.process(guard.NoWait())
		require.ErrorIs(e, p.semaphore(3).WithLock(e.ctx, e.mustNotRun, guard.Permits(2)), guard.ErrBusy)
		require.NoError(e, p.semaphore(3).WithLock(e.ctx, nothing))
		holder := e.inspect(p).Holders[0]
		assert.Equal(e, []any{"OLD.1", "a b", now.Unix()*1e6 + 7}, []any{holder.Owner, holder.Label, holder.Token})
	})
}

func TestFormat1QueueIsServedInOrder(t *testing.T) {
	each(t, func(e *env) {
		now := e.admin.Time(e.ctx).Val()
		token, deadline := now.UnixMicro(), now.Add(time.Hour).UnixMilli()
		e.admin.HSet(e.ctx, key,
			"~", fmt.Sprintf("1 full mutex 1 2 %d %d %[2]d %[2]d 0 OLD.2 OLD.2", token, deadline),
			"OLD.1", 1,
			"~o:OLD.1", fmt.Sprintf("%d 1 1 1    OLD.1", token),
			"~t:OLD.1", fmt.Sprintf("OLD.1 %d plain %d 9,host, guard:client:OLD", deadline, now.UnixMilli()),
			"~o:OLD.2", "0 1 1 1   OLD.2, OLD.2",
			"~t:OLD.2", fmt.Sprintf("OLD.2 %d heard:0123abcd %d 9,host, guard:client:OLD", deadline, now.UnixMilli()))
		e.admin.Expire(e.ctx, key, time.Hour)

		p := e.process()
		waiter := e.start(p.guard().WithLockContext)
		e.untilTickets(3)
		require.NoError(e, p.Break(e.ctx, name))
		assert.Equal(e, map[string]string{"OLD.2": "1"}, e.counts())
		require.NoError(e, p.Break(e.ctx, name))
		assert.Greater(e, waiter.inside().token(), token)
	})
}

func TestFormat1RecordsAreRead(t *testing.T) {
	each(t, func(e *env) {
		now := e.admin.Time(e.ctx).Val()
		e.admin.HSet(e.ctx, "guard:{job}:value", "format", 1, "writer", "OLD.1", "data", 41)
		e.admin.HSet(e.ctx, "guard:flight:{3:job:k}:result", "format", 1, "writer", "OLD.2", "data", 7, "failed", 0,
			"at", now.UnixMicro(), "kept", now.Add(time.Hour).UnixMicro(), "needed", now.UnixMilli())

		p := e.process()
		require.NoError(e, p.counter().WithLock(e.ctx, increment))
		e.requireCounter(42)
		e.fly(p.flight()).end(answer).requireResult(7, true)
	})
}
