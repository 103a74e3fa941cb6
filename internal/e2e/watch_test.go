package e2e

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func TestWatchYieldsTheValueNowAndAfterEachChange(t *testing.T) {
	each(t, func(e *env) {
		writer, p := e.process().counter(), e.process()
		values := follow(e, p.counter().Watch)
		assert.Zero(e, next(e, values))
		e.until("the watch listens", func() bool { return len(e.admin.PubSubChannels(e.ctx, "guard:value:*").Val()) == 1 })
		for want := 1; want <= 3; want++ {
			e.settleFor(100 * time.Millisecond)
			require.NoError(e, writer.WithLock(e.ctx, increment))
			stored := time.Now()
			assert.Equal(e, want, next(e, values))
			e.tookAtMost(10*time.Millisecond, stored)
		}

		e.admin.HSet(e.ctx, valueKey, "writer", "older", "data", 7) // as the first release does, with no hint
		assert.Equal(e, 7, next(e, follow(e, p.counter().Watch)))
		assert.Equal(e, 7, next(e, values))

		p.net.Down()
		require.NoError(e, writer.Delete(e.ctx))
		p.net.Heal()
		assert.Zero(e, next(e, values))
		assert.Empty(e, values)
	})
}

func TestWatchesAndElectionsWorkWithoutPubSubAndOnACluster(t *testing.T) {
	t.Parallel()
	check := func(e *env, connect func() *process) {
		values, leaders := follow(e, guard.NewValue[int](connect().Client, "v").Watch), follow(e, guard.NewElection[string](connect().Client, name).Watch)
		assert.Zero(e, next(e, values))
		assert.Zero(e, next(e, leaders))
		require.NoError(e, guard.NewValue[int](connect().Client, "v").WithLock(e.ctx, increment))
		e.campaign(connect(), "self")
		assert.Equal(e, 1, next(e, values))
		assert.Equal(e, "self", next(e, leaders).Value)

		rw := guard.NewRWMutex(connect().Client, "rw")
		writer, err := rw.Lock(e.ctx)
		require.NoError(e, err)
		contended := writer.Contended()
		reader := e.start(guard.NewRWGuard(connect().Client, "rw", 0).WithRLockContext)
		e.wait(contended)
		require.NoError(e, writer.Downgrade(e.ctx))
		reader.inside()
		require.NoError(e, connect().BreakHolder(e.ctx, "rw", writer.Token()))
		require.ErrorIs(e, writer.Unlock(), guard.ErrLost)
		require.NoError(e, reader.finish())
	}
	t.Run("no channels", func(t *testing.T) {
		e := onRedis(t)
		check(e, func() *process { return e.user("~guard:*", "+@all") })
	})
	t.Run("cluster", func(t *testing.T) {
		e, _, connect := onCluster(t, true)
		check(e, func() *process { return connect() })
	})
}

func TestWatchGoesOnAfterBadDataAndEndsAtClose(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		e.admin.HSet(e.ctx, valueKey, "format", 1, "writer", "a", "data", `"text"`)
		var got []error
		for n, err := range p.counter().Watch(e.ctx) {
			got = append(got, err)
			if e.admin.HSet(e.ctx, valueKey, "writer", "b", "data", 5); n == 5 {
				require.NoError(e, p.Close())
			}
		}
		require.Len(e, got, 3)
		for i, want := range []error{guard.ErrConflict, nil, guard.ErrClosed} {
			require.ErrorIs(e, got[i], want)
		}
	})
}

func TestManyWatchersCostWhatOneDoesAndNothingOnceTheyLeave(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		var reads atomic.Int32
		p.net.Watch(func(request []byte) { reads.Add(int32(bytes.Count(request, []byte(valueKey)))) })
		ctx, cancel := context.WithCancel(e.ctx)
		defer cancel()
		var group sync.WaitGroup
		for range 10_000 {
			group.Go(func() {
				for n, err := range p.counter().Watch(ctx) {
					if err != nil || n == 1 {
						return
					}
				}
			})
		}
		e.settle()
		reads.Store(0)
		time.Sleep(10 * time.Second)
		assert.InDelta(e, 10, reads.Load(), 1)

		require.NoError(e, e.process().counter().WithLock(e.ctx, increment))
		group.Wait()
		e.settle()
		reads.Store(0)
		time.Sleep(10 * time.Second)
		assert.Zero(e, reads.Load())
		assert.Empty(e, e.admin.PubSubChannels(e.ctx, "guard:value:*").Val())
	})
}

func TestNobodyPublishesForWatchersThatAreNotThere(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		require.NoError(e, p.counter().WithLock(e.ctx, increment))
		hints := e.admin.PSubscribe(e.ctx, "guard:[vl]*", "guard:contended:*")
		defer func() { require.NoError(e, hints.Close()) }()
		e.until("the test listens", func() bool { return e.admin.PubSubNumPat(e.ctx).Val() == 2 })

		require.NoError(e, p.counter().WithLock(e.ctx, increment))
		holder, waiter := e.lock(p), e.start(p.guard().WithLockContext)
		e.untilTickets(2)
		require.NoError(e, holder.Unlock())
		require.NoError(e, waiter.inside().finish())
		e.admin.Publish(e.ctx, "guard:value:end", "")
		first, err := hints.ReceiveMessage(e.ctx)
		require.NoError(e, err)
		assert.Equal(e, "guard:value:end", first.Channel)
	})
}
