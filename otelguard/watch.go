package otelguard

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/guard/guard"
)

// Watch reports the client's Status as gauges, until stop is called or the client is closed.
// Each collection calls Status, so it asks every server, and takes a few seconds if one is silent.
// Of the options, only [MeterProvider] matters. A gauge that cannot be made is reported to otel.Handle.
func Watch(client *guard.Client, opts ...Option) (stop func()) {
	meter := configured(opts).meter
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		return handled(meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	g := gauges{
		up:          gauge("guard.up", "", "1 if a free lock would be granted"),
		servers:     gauge("guard.servers", "{server}", "Masters, or servers of a quorum, by state"),
		replicas:    gauge("guard.replicas", "{replica}", "Replicas of a server, by state"),
		protections: gauge("guard.protections", "{protection}", "1 for the level that a server's protection is at"),
	}
	registration := handled(meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		status, err := client.Status(ctx)
		if err == nil {
			g.observe(o, status)
		} else if !errors.Is(err, guard.ErrClosed) {
			otel.Handle(err) // if it were returned, the SDK would export no metric at all
		}
		return nil
	}, g.up, g.servers, g.replicas, g.protections))
	return func() {
		if registration != nil {
			handled(registration, registration.Unregister())
		}
	}
}

type gauges struct{ up, servers, replicas, protections metric.Int64ObservableGauge }

// observe gives every state a value, so that an alert sees 0 and not a gap.
func (g gauges) observe(o metric.Observer, status guard.Status) {
	o.ObserveInt64(g.up, oneIf(status.Err == nil))
	for _, server := range status.Servers {
		record := func(gauge metric.Int64ObservableGauge, n int64, attributes ...attribute.KeyValue) {
			o.ObserveInt64(gauge, n, metric.WithAttributes(append(attributes, attribute.String("guard.server", server.Addr))...))
		}
		record(g.servers, oneIf(server.Err == nil), state("ok"))
		record(g.servers, oneIf(server.Pause != nil), state("paused"))
		record(g.servers, oneIf(server.Err != nil && server.Pause == nil), state("failing"))

		replicas := map[guard.ReplicaState]int64{
			guard.ReplicaCounts: 0, guard.ReplicaMissing: 0, guard.ReplicaDropped: 0, guard.ReplicaSyncing: 0, guard.ReplicaExempt: 0,
		}
		for _, replica := range server.Replicas {
			replicas[replica.State]++
		}
		for s, n := range replicas {
			record(g.replicas, n, state(s))
		}
		for _, p := range server.Protections {
			for _, level := range []guard.ProtectionLevel{guard.ProtectionOn, guard.ProtectionPartial, guard.ProtectionOff} {
				record(g.protections, oneIf(p.Level == level), attribute.String("guard.hazard", string(p.Against)), state(level))
			}
		}
	}
}

func state[S ~string](s S) attribute.KeyValue { return attribute.String("guard.state", string(s)) }

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
