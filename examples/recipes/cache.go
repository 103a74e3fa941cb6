package recipes

import (
	"context"
	"time"

	"github.com/guard/guard"
)

// Page renders a page at most once a minute, however many ask for it.
func Page(ctx context.Context, c *guard.Client, path string, render func(context.Context) (string, error)) (string, error) {
	html, _, err := guard.NewFlight[string](c, "pages", guard.KeepFor(time.Minute)).Do(ctx, path, render)
	return html, err
}
