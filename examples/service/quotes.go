package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/guard/guard"
)

var errNoSuchCurrency = errors.New("no such currency")

// quote is what 100 units of a currency are worth. It is for display, so it may be a little old.
type quote struct {
	Cents int64 `json:"cents"`
}

func newQuotes(client *guard.Client) *guard.Flight[quote] {
	return guard.NewFlight[quote](client, "quotes", guard.BestEffort(), guard.Detach(),
		guard.KeepFor(time.Minute), guard.KeepLocal(5*time.Second), guard.ServeStale(10*time.Minute))
}

// quote asks the provider about once a minute for the whole fleet. Without Redis, each replica asks every 5 s.
func (s *service) quote(ctx context.Context, currency string) (quote, error) {
	if len(currency) != 3 {
		return quote{}, refuse(http.StatusBadRequest, "a currency has three letters")
	}
	q, _, err := s.quotes.Do(ctx, currency, func(ctx context.Context) (quote, error) {
		ctx, cancel := context.WithTimeout(ctx, providerTimeout)
		defer cancel()
		live, err := s.fetch(ctx)
		if err != nil {
			return quote{}, err
		}
		cents, known := live[currency]
		if !known {
			guard.Keep(ctx, time.Minute)
			return quote{}, errNoSuchCurrency
		}
		return quote{cents}, nil
	})
	if errors.Is(err, errNoSuchCurrency) { // whichever replica ran the job
		return q, refuse(http.StatusNotFound, "%v", err)
	}
	return q, err
}
