package otelguard_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
	"github.com/guard/guard/otelguard"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestHoldIsTheParentOfTheWorkAndRecordsItsLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		exporter := tracetest.NewInMemoryExporter()
		provider := trace.NewTracerProvider(trace.WithSyncer(exporter))
		other := guardtest.New(t)
		client := guardtest.Peer(t, other, guard.Observe(otelguard.New(otelguard.TracerProvider(provider))))
		_, err := guard.NewMutex(other, "stock:42").Lock(t.Context(), guard.MaxHold(time.Second))
		require.NoError(t, err)

		ctx, request := provider.Tracer("test").Start(t.Context(), "request")
		require.ErrorIs(t, guard.New(client, "stock:42", 0).WithLockContext(ctx, func(ctx context.Context, _ int) error {
			_, work := provider.Tracer("test").Start(ctx, "work")
			defer work.End()
			guardtest.Disconnect(t, client)
			<-ctx.Done()
			return nil
		}), guard.ErrLost)

		synctest.Wait() // the goroutine that told of the loss may deliver the release too
		spans := exporter.GetSpans()
		require.Len(t, spans, 3)
		wait, work, hold := spans[0], spans[1], spans[2]
		assert.Equal(t, []string{"guard.wait", "guard.hold"}, []string{wait.Name, hold.Name})
		assert.Equal(t, time.Second, wait.EndTime.Sub(wait.StartTime))
		assert.Equal(t, request.SpanContext(), wait.Parent)
		assert.Equal(t, request.SpanContext(), hold.Parent)
		assert.Equal(t, hold.SpanContext, work.Parent)
		assert.Contains(t, hold.Attributes, attribute.String("guard.name", "stock:42"))
		assert.Contains(t, hold.Attributes, attribute.String("error.type", "lost"))
		assert.Equal(t, codes.Error, hold.Status.Code)
		assert.NotEmpty(t, hold.Events, "failed renewals")
	})
}

// measure runs a little of everything, and returns each series with its count.
func measure(t *testing.T, opts ...otelguard.Option) []string {
	reader := metric.NewManualReader()
	opts = append(opts, otelguard.MeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))
	client := guardtest.New(t, guard.Observe(otelguard.New(opts...)))

	mutex := guard.NewMutex(client, "stock:42")
	lease, err := mutex.Lock(t.Context())
	require.NoError(t, err)
	_, err = mutex.TryLock(t.Context())
	require.ErrorIs(t, err, guard.ErrBusy)
	guardtest.Lose(t, client, "stock:42")
	require.ErrorIs(t, lease.Unlock(), guard.ErrLost)
	_, _, err = guard.NewFlight[int](client, "report").Do(t.Context(), "key", func(context.Context) (int, error) { return 1, nil })
	require.NoError(t, err)

	guardtest.Restart(t, client)
	require.ErrorIs(t, client.Health(t.Context()), guard.ErrUnavailable)
	time.Sleep(2 * time.Second)
	return collect(t, reader)
}

func collect(t *testing.T, reader *metric.ManualReader) (series []string) {
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	if len(collected.ScopeMetrics) == 0 {
		return nil
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		add := func(attributes attribute.Set, n any) {
			series = append(series, strings.ReplaceAll(fmt.Sprint(m.Name, " ", attributes.Encoded(attribute.DefaultEncoder()), " ", n), "guard.", ""))
		}
		switch data := m.Data.(type) {
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, point.Count)
			}
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, point.Value)
			}
		}
	}
	return series
}

func TestAQuorumPausesOnlyWithoutAMajority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := metric.NewManualReader()
		observer := otelguard.New(otelguard.MeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))
		client := guardtest.NewQuorum(t, 3, guard.Observe(observer))
		settled := func() []string {
			_ = client.Health(t.Context())
			time.Sleep(5 * time.Second)
			return collect(t, reader)
		}

		guardtest.Down(t, client, 0)
		assert.Empty(t, settled())
		up := guardtest.Down(t, client, 1)
		assert.Equal(t, []string{"pauses reason=quorum 1"}, settled())
		up()
		assert.Equal(t, []string{"pauses reason=quorum 0"}, settled())
	})
}

func TestMetricsHaveNoLockNamesUnlessAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.ElementsMatch(t, []string{
			"wait.duration kind=mutex,outcome=ok 1", "wait.duration kind=mutex,outcome=busy 1", "wait.duration kind=flight,outcome=ok 1",
			"hold.duration error.type=lost,kind=mutex,outcome=lost 1", "hold.duration kind=flight,outcome=ok 1",
			"holds kind=mutex 0", "holds kind=flight 0", "losses kind=mutex 1",
			"pauses reason=restart 1", "flight.duration kind=flight,outcome=ok,shared=false 1",
		}, measure(t))

		family := otelguard.MetricName(func(name string) string { return strings.Split(name, ":")[0] })
		assert.Contains(t, measure(t, family), "losses kind=mutex,name=stock 1")
	})
}
