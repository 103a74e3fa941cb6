package otelguard

import (
	"errors"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/guard/guard"
)

func TestVersionIsThatOfTheModuleInTheBuild(t *testing.T) {
	in := func(m debug.Module) string {
		return versionIn(&debug.BuildInfo{Main: debug.Module{Path: "app", Version: "v9.0.0"}, Deps: []*debug.Module{&m}})
	}
	assert.Equal(t, "v1.2.0", in(debug.Module{Path: module, Version: "v1.2.0"}))
	assert.Equal(t, "v1.2.1", in(debug.Module{Path: module, Version: "v1.2.0", Replace: &debug.Module{Path: "fork", Version: "v1.2.1"}}))
	assert.Empty(t, in(debug.Module{Path: module, Version: "v1.2.0", Replace: &debug.Module{Path: "../guard", Version: "(devel)"}}))
	assert.Empty(t, in(debug.Module{Path: "other", Version: "v1.2.0"}))
}

func TestSignalsHaveUnitsAndTheScopesVersion(t *testing.T) {
	built := version
	version = func() string { return "v1.2.0" }
	defer func() { version = built }()

	reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
	o := New(MeterProvider(metric.NewMeterProvider(metric.WithReader(reader))), TracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))))
	for _, event := range []guard.EventType{
		guard.EventWait, guard.EventEnter, guard.EventRenewalFailed, guard.EventLoss, guard.EventRelease, guard.EventFlight, guard.EventPause,
	} {
		o.Observe(t.Context(), guard.Event{Type: event, Err: errors.New("any")})
	}

	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	units := map[string]string{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		units[m.Name] = m.Unit
	}
	assert.Equal(t, map[string]string{
		"guard.wait.duration": "s", "guard.hold.duration": "s", "guard.flight.duration": "s",
		"guard.holds": "{hold}", "guard.losses": "{hold}", "guard.renewal.failures": "{renewal}", "guard.pauses": "{pause}",
	}, units)
	assert.Equal(t, "v1.2.0", collected.ScopeMetrics[0].Scope.Version)
	assert.Equal(t, "v1.2.0", spans.Ended()[0].InstrumentationScope().Version)
}

func TestOnlyFailuresHaveAnErrorType(t *testing.T) {
	for err, want := range map[error]string{
		nil:                                      "",
		&guard.Error{Kind: guard.ErrBusy}:        "",
		&guard.Error{Kind: guard.ErrUnavailable}: "unavailable",
		&guard.Error{Kind: guard.ErrUnknown}:     "unknown",
		errors.New("the caller's own"):           "_OTHER",
	} {
		spans := tracetest.NewSpanRecorder()
		o := New(TracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))))
		o.Observe(t.Context(), guard.Event{Type: guard.EventWait, Err: err})
		o.Observe(o.Observe(t.Context(), guard.Event{Type: guard.EventEnter}), guard.Event{Type: guard.EventRelease, Err: err})
		require.Len(t, spans.Ended(), 2)
		for _, span := range spans.Ended() {
			attributes := attribute.NewSet(span.Attributes()...)
			got, _ := attributes.Value("error.type")
			assert.Equal(t, want, got.AsString())
			assert.Equal(t, want != "", span.Status().Code == codes.Error)
		}
	}
}

func TestDowngradeIsAnEventOfTheHold(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	o := New(TracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))))
	ctx := o.Observe(t.Context(), guard.Event{Type: guard.EventEnter})
	o.Observe(ctx, guard.Event{Type: guard.EventDowngrade})
	o.Observe(ctx, guard.Event{Type: guard.EventRelease})
	assert.Equal(t, "guard.downgrade", spans.Ended()[0].Events()[0].Name)
}
