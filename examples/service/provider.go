package main

import (
	"context"
	"time"
)

const providerTimeout = 2 * time.Second

// rates is what 100 units of each currency are worth, in US cents.
type rates map[string]int64

// provider asks a third party for exchange rates. It allows the whole fleet only
// a few calls at a time.
type provider func(context.Context) (rates, error)

// fetchRates stands in for the HTTP call, so that the example needs no network.
func fetchRates(ctx context.Context) (rates, error) {
	select {
	case <-time.After(300 * time.Millisecond):
		return rates{"USD": 100_00, "EUR": 110_00, "GBP": 125_00}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// liveRates calls the provider once a permit is free.
func (s *service) liveRates(ctx context.Context) (live rates, err error) {
	err = s.provider.WithLockContext(ctx, func(ctx context.Context, fetch provider) (err error) {
		// A permit is renewed for as long as its call runs, so a hung call would keep it.
		ctx, cancel := context.WithTimeout(ctx, providerTimeout)
		defer cancel()
		live, err = fetch(ctx)
		return err
	})
	return live, err
}
