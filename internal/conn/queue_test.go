package conn

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/script"
)

func TestWorkerThatFinishesDoesNotSplitCallsThatAreGathering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sizes := make(chan int)
		q := NewQueue(QueueConfig{
			Send:    func(turn *Turn) { sizes <- len(turn.Take()) },
			Workers: 1, BatchSize: 10, Spawn: func(f func()) { go f() }, Stop: t.Context().Done(),
		})
		q.Add(script.Call{})
		synctest.Wait()

		letGo := q.Hold()
		q.Add(script.Call{})
		assert.Equal(t, 1, <-sizes)
		synctest.Wait()
		q.Add(script.Call{})
		letGo()
		assert.Equal(t, 2, <-sizes)
	})
}

func TestCallerTakesWhatItHasGatheredOnlyIfThatHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sizes := make(chan int)
		q := NewQueue(QueueConfig{
			Send:    func(turn *Turn) { sizes <- len(turn.Take()) },
			Workers: 1, BatchSize: 256, Spawn: func(f func()) { go f() }, Stop: t.Context().Done(),
		})
		gather := func(calls int) (taken int) {
			synctest.Wait()
			defer q.Hold()()
			for range calls {
				q.Add(script.Call{})
			}
			return len(q.TakeGathered(nil))
		}
		assert.Equal(t, mostGathered, gather(mostGathered))

		assert.Zero(t, gather(mostGathered+1))
		assert.Zero(t, gather(2), "a worker is busy")
		assert.Equal(t, mostGathered+1, <-sizes)
		assert.Equal(t, 2, <-sizes)

		defer q.Hold()()
		assert.Zero(t, gather(2), "another caller is gathering")
		assert.Equal(t, 2, <-sizes)
	})
}

func TestOnlyAWorkerTakesACallThatIsSentAgain(t *testing.T) {
	again := script.Call{Journey: script.Journey{Detours: 1}}
	newQueue := func() *Queue { return NewQueue(QueueConfig{Workers: 1, BatchSize: 256, Spawn: func(func()) {}}) }

	q := newQueue()
	q.Add(script.Call{})
	assert.Len(t, q.Join(nil, &script.Call{}), 2)
	q.Add(again)
	assert.Len(t, q.Join(nil, &script.Call{}), 1)

	q = newQueue()
	defer q.Hold()()
	q.Add(script.Call{})
	q.Add(again)
	assert.Empty(t, q.TakeGathered(nil))
}
