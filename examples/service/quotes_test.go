package main

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/guardtest"
)

func TestQuotesAreCachedAndOutlastRedis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches atomic.Int32
		a, b := startFleet(t, func(ctx context.Context) (rates, error) {
			fetches.Add(1)
			return fetchRates(ctx)
		})
		fetches.Store(0)
		for _, r := range []*replica{a, b} {
			assert.Equal(t, `200 {"cents":11000}`, r.call("GET /quotes/EUR", ""))
			assert.Equal(t, `404 {"error":"no such currency"}`, r.call("GET /quotes/XYZ", ""))
		}
		assert.EqualValues(t, 2, fetches.Load())

		defer guardtest.Down(t, a.client)()
		for range 2 {
			assert.Equal(t, `200 {"cents":12500}`, b.call("GET /quotes/GBP", ""))
		}
		assert.EqualValues(t, 3, fetches.Load())
	})
}
