package otelguard_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
	"github.com/guard/guard/otelguard"
)

func TestDeadlockIsRecordedWithItsCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		exporter := tracetest.NewInMemoryExporter()
		client := guardtest.New(t, guard.Observe(otelguard.New(otelguard.TracerProvider(trace.NewTracerProvider(trace.WithSyncer(exporter))))))
		var calls sync.WaitGroup
		for _, names := range [][]string{{"a", "b"}, {"b", "a"}} {
			calls.Go(func() {
				_ = guard.New(client, names[0], 0).WithLockContext(t.Context(), func(ctx context.Context, _ int) error {
					time.Sleep(time.Second)
					return guard.New(client, names[1], 0).WithLock(ctx, func(int) error { return nil })
				})
			})
		}
		calls.Wait()

		failed := slices.DeleteFunc(exporter.GetSpans(), func(s tracetest.SpanStub) bool { return s.Status.Code != codes.Error })
		require.Len(t, failed, 1)
		assert.Equal(t, "guard.wait", failed[0].Name)
		assert.Contains(t, failed[0].Attributes, attribute.String("error.type", "deadlock"))
		assert.Contains(t, failed[0].Status.Description, "whose holder waits for")
	})
}
