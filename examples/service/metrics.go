package main

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/guard/guard"
)

// metrics is a guard.Observer that serves what it has seen to Prometheus.
type metrics struct {
	http.Handler
	waits  *prometheus.HistogramVec
	held   *prometheus.GaugeVec
	losses *prometheus.CounterVec
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	register := promauto.With(registry)
	return &metrics{
		Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		waits: register.NewHistogramVec(prometheus.HistogramOpts{
			Name: "wallet_lock_wait_seconds", Help: "How long calls waited for a lock.",
		}, []string{"lock", "outcome"}),
		held: register.NewGaugeVec(prometheus.GaugeOpts{
			Name: "wallet_locks_held", Help: "Locks that this replica holds now.",
		}, []string{"lock"}),
		losses: register.NewCounterVec(prometheus.CounterOpts{
			Name: "wallet_locks_lost_total", Help: "Locks that ended before their work did.",
		}, []string{"lock"}),
	}
}

// Observe implements guard.Observer.
func (m *metrics) Observe(ctx context.Context, event guard.Event) context.Context {
	lock, _, _ := strings.Cut(event.Name, ":") // one series for all accounts, not one each
	switch event.Type {
	case guard.EventWait:
		m.waits.WithLabelValues(lock, outcome(event.Err)).Observe(event.Duration.Seconds())
	case guard.EventEnter:
		m.held.WithLabelValues(lock).Inc()
		m.losses.WithLabelValues(lock) // a series must begin at 0 for rate() to see its first loss
	case guard.EventRelease:
		m.held.WithLabelValues(lock).Dec()
	case guard.EventLoss:
		m.losses.WithLabelValues(lock).Inc()
	default:
	}
	return ctx
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "acquired"
	case errors.Is(err, guard.ErrBusy):
		return "busy"
	}
	return "error"
}
