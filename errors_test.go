package guard_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func TestEndedContextIsItsOwnKindOfError(t *testing.T) {
	c := guard.NewClient(offline(t))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	second := func(_ any, err error) error { return err }
	_, _, flightErr := guard.NewFlight[int](c, name).Do(ctx, "k", func(context.Context) (int, error) { return 0, nil })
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
