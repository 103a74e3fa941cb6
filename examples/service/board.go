package main

import (
	"context"
	"log/slog"
	"time"
)

const publishEvery = 15 * time.Second

// board is the rates on display, which spare the provider a call for each visitor.
type board struct {
	Rates   rates     `json:"rates"`
	Updated time.Time `json:"updated"`
	By      string    `json:"by"`
}

// publishRates keeps the board fresh. It runs on the leader, until its term ends.
func (s *service) publishRates(ctx context.Context) error {
	slog.Info("leading", "replica", s.name)
	for ticks := time.Tick(publishEvery); ; {
		// Returning this error would resign, and end Election.Run.
		if err := s.publishOnce(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot publish the rates", "error", err)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			slog.Info("no longer leading", "cause", context.Cause(ctx))
			return nil
		}
	}
}

func (s *service) publishOnce(ctx context.Context) error {
	live, err := s.liveRates(ctx)
	if err != nil {
		return err
	}
	return s.board.WithLock(ctx, func(b *board) error {
		*b = board{Rates: live, Updated: time.Now().UTC(), By: s.name}
		return nil
	})
}
