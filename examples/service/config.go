package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/guard/guard"
)

const (
	defaultProviderLimit = 4
	maxProviderLimit     = 1000
)

// config is what an operator can change while the fleet runs.
type config struct {
	// A pointer, because 0 pauses the calls, and a Value that was never stored is zero too.
	ProviderLimit *int `json:"provider_limit"`
}

func (c config) providerLimit() (int, error) {
	switch {
	case c.ProviderLimit == nil:
		return defaultProviderLimit, nil
	case *c.ProviderLimit < 0 || *c.ProviderLimit > maxProviderLimit:
		return 0, refuse(http.StatusBadRequest, "provider_limit must be from 0 to %d", maxProviderLimit)
	}
	return *c.ProviderLimit, nil
}

// setConfig stores next for every replica, this one included, to pick up.
func (s *service) setConfig(ctx context.Context, next config) error {
	if _, err := next.providerLimit(); err != nil {
		return err
	}
	return s.config.WithLock(ctx, func(stored *config) error {
		*stored = next
		return nil
	})
}

// followConfig applies the stored config, now and whenever it changes.
func (s *service) followConfig(ctx context.Context) error {
	for latest, err := range s.config.Watch(ctx) {
		if err != nil && !errors.Is(err, guard.ErrUnavailable) && !errors.Is(err, guard.ErrConflict) {
			return err // anything else needs an operator
		}
		limit, invalid := latest.providerLimit()
		if err := errors.Join(err, invalid); err != nil {
			slog.Warn("cannot use the stored config, so nothing changes", "error", err)
			continue
		}
		s.provider.SetLimit(limit)
		s.configured.Store(true)
		slog.Info("config applied", "provider_limit", limit)
	}
	return ctx.Err()
}
