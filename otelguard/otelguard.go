// Package otelguard turns a guard.Client's events into OpenTelemetry spans and metrics.
//
//	client := guard.NewClient(rdb, guard.Observe(otelguard.New()))
//	defer otelguard.Watch(client)() // gauges for its servers
//
// docs/observability.md lists them.
package otelguard

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/guard/guard"
)

// An Option adjusts the observer.
type Option func(*observer)

// TracerProvider replaces the global provider.
func TracerProvider(p trace.TracerProvider) Option {
	return func(o *observer) { o.tracer = p.Tracer(scope, trace.WithInstrumentationVersion(version())) }
}

// MeterProvider replaces the global provider.
func MeterProvider(p metric.MeterProvider) Option {
	return func(o *observer) { o.meter = p.Meter(scope, metric.WithInstrumentationVersion(version())) }
}

// MetricName adds the attribute guard.name to metrics, as group maps a lock's
// name. Each distinct result makes a time series, so map "stock:42" to "stock".
// Spans always have the whole name.
func MetricName(group func(name string) string) Option {
	return func(o *observer) { o.group = group }
}

type observer struct {
	tracer trace.Tracer
	meter  metric.Meter
	group  func(string) string

	waits, holds, flights metric.Float64Histogram
	paused                metric.Int64UpDownCounter
	fallbacks             metric.Int64UpDownCounter
	refreshes             metric.Float64Histogram
	held                  metric.Int64UpDownCounter
	losses, renewals      metric.Int64Counter
}

// New returns an observer for guard.Observe. An instrument that cannot be made
// is reported to otel.Handle.
func New(opts ...Option) guard.Observer {
	o := configured(opts)
	seconds := func(name, description string) metric.Float64Histogram {
		return handled(o.meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.0005, .001, .005, .01, .05, .1, .5, 1, 5, 10, 30, 60, 300)))
	}
	o.waits = seconds("guard.wait.duration", "Time spent waiting for a lock")
	o.holds = seconds("guard.hold.duration", "Time from entry to release")
	o.flights = seconds("guard.flight.duration", "Time spent in Flight.Do and Flight.DoMany")
	o.refreshes = seconds("guard.refresh.duration", "Time spent refreshing stale results")
	o.fallbacks = handled(o.meter.Int64UpDownCounter("guard.fallbacks",
		metric.WithDescription("Masters without which best-effort Flights run"), metric.WithUnit("{master}")))
	o.held = handled(o.meter.Int64UpDownCounter("guard.holds", metric.WithDescription("Holds under way"), metric.WithUnit("{hold}")))
	o.paused = handled(o.meter.Int64UpDownCounter("guard.pauses", metric.WithDescription("Pauses under way"), metric.WithUnit("{pause}")))
	o.losses = handled(o.meter.Int64Counter("guard.losses", metric.WithDescription("Holds that ended early"), metric.WithUnit("{hold}")))
	o.renewals = handled(o.meter.Int64Counter("guard.renewal.failures", metric.WithDescription("Renewals that failed"), metric.WithUnit("{renewal}")))
	return o
}

func configured(opts []Option) *observer {
	o := &observer{}
	for _, opt := range append([]Option{TracerProvider(otel.GetTracerProvider()), MeterProvider(otel.GetMeterProvider())}, opts...) {
		opt(o)
	}
	return o
}

func handled[Instrument any](instrument Instrument, err error) Instrument {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

// holdSpan finds a hold's span even if another observer has started one inside it.
type holdSpan struct{}

func (o *observer) Observe(ctx context.Context, e guard.Event) context.Context {
	lock := []attribute.KeyValue{attribute.String("guard.kind", string(e.Kind))}
	if o.group != nil && e.Name != "" {
		lock = append(lock, name(o.group(e.Name)))
	}
	outcome, failed := describe(e.Err)
	with := func(more ...attribute.KeyValue) metric.MeasurementOption {
		return metric.WithAttributes(append(more, lock...)...)
	}
	hold, ok := ctx.Value(holdSpan{}).(trace.Span)
	if !ok {
		hold = trace.SpanFromContext(context.Background())
	}

	switch e.Type {
	case guard.EventWait:
		o.waits.Record(ctx, e.Duration.Seconds(), with(outcome...))
		_, wait := o.tracer.Start(ctx, "guard.wait", trace.WithTimestamp(time.Now().Add(-e.Duration)),
			trace.WithAttributes(lock[0], name(e.Name)), trace.WithAttributes(outcome...))
		if failed {
			wait.SetStatus(codes.Error, e.Err.Error())
		}
		wait.End()
	case guard.EventEnter:
		o.held.Add(ctx, 1, with())
		ctx, hold = o.tracer.Start(ctx, "guard.hold", trace.WithAttributes(lock[0], name(e.Name), attribute.Int64("guard.token", e.Token)))
		return context.WithValue(ctx, holdSpan{}, hold)
	case guard.EventRenewalFailed:
		o.renewals.Add(ctx, 1, with())
		hold.RecordError(e.Err)
	case guard.EventDowngrade:
		hold.AddEvent("guard.downgrade")
	case guard.EventLoss:
		o.losses.Add(ctx, 1, with())
		hold.SetStatus(codes.Error, e.Err.Error())
	case guard.EventRelease:
		o.held.Add(ctx, -1, with())
		o.holds.Record(ctx, e.Duration.Seconds(), with(outcome...))
		hold.SetAttributes(outcome...)
		if failed {
			hold.SetStatus(codes.Error, e.Err.Error())
		}
		hold.End()
	case guard.EventPause:
		o.paused.Add(ctx, 1, metric.WithAttributes(attribute.String("guard.reason", string(e.Reason))))
	case guard.EventResume:
		o.paused.Add(ctx, -1, metric.WithAttributes(attribute.String("guard.reason", string(e.Reason))))
	case guard.EventFlight:
		if e.Cache != "" {
			outcome = append(outcome, attribute.String("guard.cache", string(e.Cache)))
		}
		o.flights.Record(ctx, e.Duration.Seconds(), with(append(outcome, attribute.Bool("guard.shared", e.Shared))...))
	case guard.EventRefresh:
		o.refreshes.Record(ctx, e.Duration.Seconds(), with(outcome...))
	case guard.EventFallback:
		o.fallbacks.Add(ctx, 1)
	case guard.EventRecover:
		o.fallbacks.Add(ctx, -1)
	}
	return ctx
}

// name keeps one odd lock name from failing the export of a whole batch.
func name(text string) attribute.KeyValue {
	return attribute.String("guard.name", strings.ToValidUTF8(text, "\ufffd"))
}

var outcomes = map[error]string{
	guard.ErrBusy: "busy", guard.ErrUnavailable: "unavailable", guard.ErrDenied: "denied", guard.ErrConflict: "conflict",
	guard.ErrDeadlock: "deadlock", guard.ErrInvalid: "invalid", guard.ErrClosed: "closed", guard.ErrLost: "lost",
	guard.ErrUnknown: "unknown",
}

// describe returns guard.outcome and, for a failure, error.type.
func describe(err error) (attributes []attribute.KeyValue, failed bool) {
	outcome := outcomeOf(err)
	attributes = []attribute.KeyValue{attribute.String("guard.outcome", outcome)}
	switch outcome {
	case "ok", "busy": // which is an ordinary answer
		return attributes, false
	case "error":
		outcome = "_OTHER" // the conventions' name for a type that the library doesn't know
	}
	return append(attributes, attribute.String("error.type", outcome)), true
}

func outcomeOf(err error) string {
	if err == nil {
		return "ok"
	}
	var failure *guard.Error
	if errors.As(err, &failure) && outcomes[failure.Kind] != "" {
		return outcomes[failure.Kind]
	}
	return "error"
}
