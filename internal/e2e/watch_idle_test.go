package e2e

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func TestIdleWatchersOfManyValuesShareTheirPeeks(t *testing.T) {
	simulated(t, func(e *env) {
		const watchers, seconds = 100, 10
		p := e.warm()
		for i := range watchers {
			value := guard.NewValue[int](p.Client, fmt.Sprint("value", i))
			if i%2 == 0 {
				require.NoError(e, value.Store(e.ctx, 1))
			}
			assert.Equal(e, 1-i%2, next(e, follow(e, value.Watch)))
			time.Sleep(7 * time.Millisecond) // each would have a beat of its own
		}
		time.Sleep(2 * time.Second)
		var requests atomic.Int32
		p.net.Watch(func(request []byte) {
			if bytes.Contains(request, []byte(":value")) {
				requests.Add(1)
			}
		})
		before := e.mini.CommandCount()
		time.Sleep(seconds * time.Second)
		assert.Less(e, e.mini.CommandCount()-before, 4*watchers*seconds, "scripts are not merged here, so a peek takes three")
		assert.Less(e, int(requests.Load()), watchers*seconds/2)
	})
}

func TestIdleWatcherSeesEveryKindOfChangeThatHasNoHint(t *testing.T) {
	eachLong(t, func(e *env) {
		p := e.warm()
		for i := range 8 { // whose peeks share a script with this one's
			next(e, follow(e, guard.NewValue[int](p.Client, fmt.Sprint("other", i)).Watch))
		}
		values := follow(e, p.counter().Watch)
		assert.Zero(e, next(e, values))
		sees := func(want int, command ...any) {
			time.Sleep(1500 * time.Millisecond)
			require.NoError(e, e.admin.Do(e.ctx, command...).Err())
			changed := time.Now()
			assert.Equal(e, want, next(e, values))
			e.tookAtMost(time.Second, changed)
		}
		sees(1, "hset", valueKey, "format", 1, "writer", "a", "data", 1)
		sees(2, "hset", valueKey, "writer", "b", "data", 2)
		sees(0, "del", valueKey)
	})
}

func TestStoreStillHintsAfterALongIdleWatch(t *testing.T) {
	simulated(t, func(e *env) {
		writer := e.warm().counter()
		require.NoError(e, writer.Store(e.ctx, 1))
		values := follow(e, e.warm().counter().Watch)
		assert.Equal(e, 1, next(e, values))
		time.Sleep(200*time.Second + 300*time.Millisecond)
		require.NoError(e, writer.Store(e.ctx, 2))
		stored := time.Now()
		assert.Equal(e, 2, next(e, values))
		e.tookAtMost(10*time.Millisecond, stored)
	})
}
