package guard

import (
	"context"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/flight"
)

// BestEffort is for a [Flight] whose job costs only time if it runs twice. Trouble
// with Redis is then never the call's. It waits for no replica and no restart, it
// accepts any eviction policy, and a lost lease does not cancel the job, though
// [MaxHold] does. A result that cannot be encoded is logged, and returned to its leader alone.
//
// If Redis refuses, or has not answered in 250 ms, the callers on this Client
// share one local run. Later calls don't wait for that master, and share through
// it again once it is back. Each change is logged, and is an [EventFallback] or
// an [EventRecover]. [Flight.Forget] still reports its failure, after one try
// unless [MaxWait] says otherwise.
//
// Calls without the option never join a local run. But one live run at a time, and
// Forget's promise, hold only for keys that nobody calls with BestEffort.
func BestEffort() Option {
	return &option{"BestEffort", flightOptions, nil, func(s *settings) { s.flight.BestEffort = true }}
}

// ServeStale has a [Flight] return a kept result at once for up to d past its
// lifetime, while one caller in the fleet refreshes it as if under [Detach]. Both the
// call that ran the job and the call that reads need the option, and the shorter d counts.
//
// A refresh that fails leaves the stale result in place, unless it keeps its error
// with [Keep]. The first call after a pause starts the next. That pause doubles from
// 250 ms to 30 s. An error, or a result that was forgotten, is never served stale.
func ServeStale(d time.Duration) Option {
	return &option{"ServeStale", flightOptions, atLeast("ServeStale", d, 0), func(s *settings) { s.flight.ServeStale = d }}
}

// KeepLocal has a [Flight] serve a kept result from the Client's memory for up to
// d, and never past its lifetime. Each caller gets its own decoded copy.
// [Flight.Forget] takes effect at once on its Client, and within d on the others.
// A Client holds up to 64 MiB for all its Flights, and drops the oldest results first.
func KeepLocal(d time.Duration) Option {
	return &option{"KeepLocal", flightOptions, atLeast("KeepLocal", d, 0), func(s *settings) { s.flight.KeepLocal = d }}
}

// Keep sets the lifetime of the result of a [Flight]'s run, or of its error, in
// place of [KeepFor]. The job calls it, with the context that it was given. The
// lifetime counts from the end of the run, and 0 or less keeps nothing. Outside a
// job it does nothing.
func Keep(ctx context.Context, d time.Duration) {
	if ctx != nil {
		flight.Keep(ctx, d)
	}
}

// watchOutages has the Client report when its best-effort calls stop sharing through rdb, and start again.
func (c *Client) watchOutages(rdb redis.UniversalClient) {
	outages := &c.flights.Outages
	outages.Master = func(lockKey string) string { return knownMaster(rdb, lockKey) }
	outages.Warn = func(message string, cause error) { c.warnOnce(message, export(cause)) }
	outages.Began = func(master string, cause error) {
		cause = export(cause)
		c.warn("best-effort Flights are running locally", append(onServer(master), slog.String("cause", cause.Error()))...)
		c.observeClient(Event{Type: EventFallback, Server: master, Err: cause})
	}
	outages.Ended = func(master string, lasted time.Duration, closed bool) {
		if !closed {
			c.log(slog.LevelInfo, "best-effort Flights are shared again", append(onServer(master), slog.Duration("after", lasted.Round(time.Millisecond)))...)
		}
		c.observeClient(Event{Type: EventRecover, Server: master, Duration: lasted})
	}
}

func (c *Client) observeClient(event Event) {
	if c.observer != nil {
		c.observer.Observe(context.Background(), event)
	}
}

func onServer(addr string) []slog.Attr {
	if addr == "" {
		return nil
	}
	return []slog.Attr{slog.String("server", addr)}
}

// knownMaster returns the address that a cluster's slot map has for a key, and otherwise "".
func knownMaster(rdb redis.UniversalClient, key string) string {
	cluster, ok := rdb.(*redis.ClusterClient)
	if !ok {
		return ""
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel() // or go-redis would wait for a map, if it has none
	master, err := cluster.MasterForKey(ended, key)
	if err != nil {
		return ""
	}
	return master.Options().Addr
}
