package otelguard_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
	"github.com/guard/guard/otelguard"
)

// counts returns each counter's value and each histogram's count, by name and guard.cache.
func counts(t *testing.T, reader metric.Reader) map[string]int {
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	all := map[string]int{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			all[m.Name] = int(data.DataPoints[0].Value)
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				cache, _ := point.Attributes.Value("guard.cache")
				all[m.Name+cache.AsString()] += int(point.Count)
			}
		}
	}
	return all
}

func TestCacheHitsRefreshesAndFallbacksAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := metric.NewManualReader()
		observer := otelguard.New(otelguard.MeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))
		client := guardtest.New(t, guard.Observe(observer), guard.Logger(slog.New(slog.DiscardHandler)))
		f := guard.NewFlight[int](client, "pages", guard.BestEffort(), guard.KeepFor(time.Second), guard.KeepLocal(time.Second), guard.ServeStale(time.Hour))
		do := func() {
			_, _, err := f.Do(t.Context(), "k", func(context.Context) (int, error) { return 1, nil })
			require.NoError(t, err)
			time.Sleep(600 * time.Millisecond)
		}
		do()
		do()
		do()
		up := guardtest.Down(t, client)
		time.Sleep(time.Second)
		do()
		assert.Subset(t, counts(t, reader), map[string]int{
			"guard.flight.duration": 2, "guard.flight.durationlocal": 1, "guard.flight.durationstale": 1, "guard.refresh.duration": 1, "guard.fallbacks": 1,
		})
		up()
		time.Sleep(5 * time.Second)
		assert.Subset(t, counts(t, reader), map[string]int{"guard.fallbacks": 0, "guard.holds": 0})
	})
}
