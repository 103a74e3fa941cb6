package otelguard_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/otelguard"
)

// watch returns a function that collects the gauges, each as a line.
func watch(t *testing.T, client *guard.Client) (collect func() []string, stop func()) {
	reader := metric.NewManualReader()
	stop = otelguard.Watch(client, otelguard.MeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))
	return func() (lines []string) {
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &collected))
		for _, scope := range collected.ScopeMetrics {
			for _, m := range scope.Metrics {
				for _, point := range m.Data.(metricdata.Gauge[int64]).DataPoints {
					lines = append(lines, fmt.Sprintf("%s{%s} %d", m.Name, point.Attributes.Encoded(attribute.DefaultEncoder()), point.Value))
				}
			}
		}
		return lines
	}, stop
}

func TestGaugesShowADegradedQuorum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guardtest.NewQuorum(t, 3, guard.AllowEviction())
		collect, stop := watch(t, client)
		assert.Subset(t, collect(), []string{
			"guard.up{} 1",
			"guard.servers{guard.server=guardtest-2,guard.state=ok} 1",
			"guard.servers{guard.server=guardtest-2,guard.state=failing} 0",
			"guard.protections{guard.hazard=eviction,guard.server=guardtest-0,guard.state=off} 1",
			"guard.protections{guard.hazard=restart,guard.server=guardtest-0,guard.state=off} 0",
		})
		guardtest.Down(t, client, 2)
		assert.Subset(t, collect(), []string{
			"guard.up{} 1",
			"guard.servers{guard.server=guardtest-2,guard.state=ok} 0",
			"guard.servers{guard.server=guardtest-2,guard.state=failing} 1",
		})
		guardtest.Restart(t, client, 1)
		assert.Subset(t, collect(), []string{
			"guard.up{} 0",
			"guard.servers{guard.server=guardtest-1,guard.state=paused} 1",
			"guard.servers{guard.server=guardtest-1,guard.state=failing} 0",
		})
		stop()
		assert.Empty(t, collect())

		collect, _ = watch(t, client)
		require.NoError(t, client.Close())
		assert.Empty(t, collect())
	})
}

func TestAGaugeCountsMissingReplicas(t *testing.T) {
	master := redistest.Start(t)
	replica := redistest.StartReplica(t, master)
	client, err := guard.Open(master.Addr)
	require.NoError(t, err)
	defer client.Close()
	collect, _ := watch(t, client)
	await := func(state string, n int) {
		want := fmt.Sprintf("guard.replicas{guard.server=%s,guard.state=%s} %d", master.Addr, state, n)
		redistest.Eventually(t, want, func() bool { return slices.Contains(collect(), want) })
	}
	await("counts", 1)
	await("missing", 0)
	replica.Kill()
	await("missing", 1)
	await("counts", 0)
}
