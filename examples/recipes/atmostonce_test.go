package recipes

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

// onEnter is an observer that is called as each hold begins.
type onEnter func()

func (f onEnter) Observe(ctx context.Context, event guard.Event) context.Context {
	if event.Type == guard.EventEnter {
		f()
	}
	return ctx
}

func TestSendOnceThroughFaults(t *testing.T) {
	faults := map[string]func(*testing.T, *guard.Client){
		"lost":    func(t *testing.T, c *guard.Client) { guardtest.Lose(t, c, "send:key"); synctest.Wait() },
		"unknown": func(t *testing.T, c *guard.Client) { time.AfterFunc(45*time.Second, guardtest.Disconnect(t, c)) },
	}
	for name, fault := range faults {
		for step, hold := range map[string]int32{"claim": 1, "receipt": 2} {
			t.Run(name+" "+step, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					other := guardtest.New(t)
					var c *guard.Client
					var holds, sends atomic.Int32
					c = guardtest.Peer(t, other, guard.Observe(onEnter(func() {
						if holds.Add(1) == hold {
							fault(t, c)
						}
					})))
					for _, c := range []*guard.Client{c, other} {
						receipt, err := SendOnce(t.Context(), c, "key", func(context.Context) (string, error) { sends.Add(1); return "sent", nil })
						require.NoError(t, err)
						assert.Equal(t, "sent", receipt)
					}
					assert.EqualValues(t, 1, sends.Load())
					assert.EqualValues(t, 3, holds.Load(), "one update is repeated")
				})
			})
		}
	}
}

func TestSendOnceNeverRepeatsADoubtfulSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guardtest.New(t)
		other := guardtest.Peer(t, c)
		repeat := func() {
			_, err := SendOnce(t.Context(), other, "key", func(context.Context) (string, error) { t.Error("sent twice"); return "", nil })
			assert.ErrorIs(t, err, ErrInDoubt)
		}
		receipt, err := SendOnce(t.Context(), c, "key", func(context.Context) (string, error) {
			repeat()
			guardtest.Disconnect(t, c)
			return "sent", nil
		})
		require.ErrorIs(t, err, ErrInDoubt)
		assert.Equal(t, "sent", receipt)
		time.Sleep(time.Hour)
		repeat()
	})
}
