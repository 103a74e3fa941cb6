package recipes

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/guard/guard"
)

// pages is cheap to make, since what it keeps in memory belongs to the Client.
func pages(c *guard.Client) *guard.Flight[string] {
	return guard.NewFlight[string](c, "pages",
		guard.KeepFor(time.Minute),   // in Redis, for the whole fleet
		guard.KeepLocal(time.Second), // and in memory, where a hit costs no round trip
		guard.ServeStale(time.Hour),  // nobody waits while an old page is rendered again
		guard.BestEffort(),           // without Redis, each process renders for itself
		guard.TTL(3*time.Second),     // how long a process that dies holds up a page
	)
}

// Page renders a page about once a minute, however many ask for it.
func Page(ctx context.Context, c *guard.Client, path string, render func(context.Context) (string, error)) (string, error) {
	html, _, err := pages(c).Do(ctx, path, func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second) // a refresh has no caller's deadline
		defer cancel()
		html, err := render(ctx)
		if errors.Is(err, sql.ErrNoRows) {
			guard.Keep(ctx, 10*time.Second) // "not found" is an answer too
		}
		return html, err
	})
	return html, err
}

// Pages renders those of the pages that nobody has, in one call.
func Pages(ctx context.Context, c *guard.Client, paths []string, render func(context.Context, []string) (map[string]string, error)) (map[string]string, error) {
	return pages(c).DoMany(ctx, paths, render)
}
