package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

// These tests run in synctest bubbles, where a sleep takes no real time and ends
// only once everything else has come to rest.

const euro = `{"cents": 100, "currency": "EUR"}`

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

// replica is a service that is called without a network.
type replica struct {
	*service
	handler http.Handler
	stop    func()
	onEnter atomic.Pointer[func(name string)] // lets a test strike while a lock is held
}

// startFleet returns two replicas on one Redis. The first is the leader.
func startFleet(t *testing.T, fetch provider) (a, b *replica) {
	redis := guardtest.New(t, guard.TTL(leaseTTL))
	return startReplica(t, redis, "a", fetch), startReplica(t, redis, "b", fetch)
}

func startReplica(t *testing.T, redis *guard.Client, name string, fetch provider) *replica {
	r, metrics := new(replica), newMetrics()
	client := guardtest.Peer(t, redis, guard.Observe(observer(func(ctx context.Context, event guard.Event) context.Context {
		if strike := r.onEnter.Load(); strike != nil && event.Type == guard.EventEnter {
			(*strike)(event.Name)
		}
		return metrics.Observe(ctx, event)
	})))
	r.service = newService(client, name, fetch, metrics)
	r.handler = r.routes()

	ctx, cancel := context.WithCancel(t.Context())
	var loops sync.WaitGroup
	loops.Go(func() { assert.NoError(t, r.runLoops(ctx)) })
	r.stop = func() { cancel(); loops.Wait() }
	t.Cleanup(r.stop)
	time.Sleep(time.Second)
	return r
}

type observer func(context.Context, guard.Event) context.Context

func (o observer) Observe(ctx context.Context, event guard.Event) context.Context {
	return o(ctx, event)
}

func (r *replica) send(route, body string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	response := httptest.NewRecorder()
	r.handler.ServeHTTP(response, httptest.NewRequest(method, path, strings.NewReader(body)))
	return response
}

// call returns the status and the body, as one line.
func (r *replica) call(route, body string) string {
	response := r.send(route, body)
	return fmt.Sprint(response.Code, " ", strings.TrimSpace(response.Body.String()))
}

// during calls strike each time r has taken the named lock.
func (r *replica) during(name string, strike func()) {
	hook := func(entered string) {
		if entered == name {
			strike()
		}
	}
	r.onEnter.Store(&hook)
}

func TestAnAccountIsNeverOverdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startFleet(t, fetchRates)
		require.Equal(t, `200 {"balance":110}`, a.call("POST /accounts/7/deposits", euro))

		var requests sync.WaitGroup
		var paid atomic.Int32
		for i := range 20 {
			requests.Go(func() {
				response := []*replica{a, b}[i%2].send("POST /accounts/7/withdrawals", `{"cents": 25}`)
				if response.Code != http.StatusConflict && assert.Equal(t, http.StatusOK, response.Code) {
					paid.Add(1)
				}
			})
		}
		requests.Wait()
		assert.EqualValues(t, 4, paid.Load())
		assert.Equal(t, `200 {"balance":10}`, b.call("GET /accounts/7", ""))
		assert.Contains(t, b.call("GET /metrics", ""), `wallet_lock_wait_seconds_count{lock="account",outcome="acquired"} 10`)
	})
}

func TestTheFleetFollowsTheProviderLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var running, peak int
		count := func(n int) {
			mu.Lock()
			defer mu.Unlock()
			running += n
			peak = max(peak, running)
		}
		a, b := startFleet(t, func(ctx context.Context) (rates, error) {
			count(1)
			defer count(-1)
			return fetchRates(ctx)
		})
		for _, limit := range []int{1, 6, 2} {
			require.Equal(t, http.StatusOK, a.send("PUT /config", fmt.Sprintf(`{"provider_limit": %d}`, limit)).Code)
			synctest.Wait()
			var requests sync.WaitGroup
			for i := range 8 {
				requests.Go(func() { assert.Contains(t, []*replica{a, b}[i%2].call("POST /accounts/7/deposits", euro), "200 ") })
			}
			requests.Wait()
			mu.Lock()
			assert.Equal(t, limit, peak)
			peak = 0
			mu.Unlock()
		}

		a.send("PUT /config", `{"provider_limit": 0}`)
		synctest.Wait()
		assert.Equal(t, `503 {"error":"busy; nothing was changed"}`, b.call("POST /accounts/7/deposits", euro))
	})
}

func TestABadStoredConfigIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := startFleet(t, fetchRates)
		for _, limit := range []any{-1, "many"} {
			require.NoError(t, guard.NewValue[map[string]any](a.client, "config").WithLock(t.Context(), func(stored *map[string]any) error {
				*stored = map[string]any{"provider_limit": limit}
				return nil
			}))
			synctest.Wait()
			assert.Equal(t, http.StatusOK, a.send("POST /accounts/7/deposits", euro).Code)
		}
		late := startReplica(t, a.client, "c", fetchRates)
		assert.Equal(t, "503 the config has not been read yet", late.call("GET /readyz", ""))
	})
}

func TestAnotherReplicaTakesTheLead(t *testing.T) {
	for name, test := range map[string]struct {
		end    func(*testing.T, *replica)
		within time.Duration
	}{
		"after a shutdown": {func(_ *testing.T, r *replica) { r.stop() }, 0},
		"after a loss":     {func(t *testing.T, r *replica) { guardtest.Lose(t, r.client, "leader") }, 0},
		"after a crash":    {func(t *testing.T, r *replica) { guardtest.Disconnect(t, r.client) }, leaseTTL},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := startFleet(t, fetchRates)
				assert.Contains(t, b.call("GET /rates", ""), `"by":"a"`)
				test.end(t, a)
				time.Sleep(test.within + 2*time.Second)
				assert.Equal(t, `200 {"leader":"b","self":"b"}`, b.call("GET /leader", ""))
				assert.Contains(t, b.call("GET /rates", ""), `"by":"b"`)
				assert.False(t, a.election.IsLeader())
			})
		})
	}
}

func TestALostLockChangesNothing(t *testing.T) {
	for _, name := range []string{"provider", "account:7"} {
		synctest.Test(t, func(t *testing.T) {
			a, b := startFleet(t, fetchRates)
			b.during(name, func() {
				guardtest.Lose(t, b.client, name)
				synctest.Wait() // a store that is sent before the news arrives may be ErrUnknown
			})
			assert.Equal(t, `503 {"error":"unavailable; nothing was changed"}`, b.call("POST /accounts/7/deposits", euro))
			assert.Equal(t, `200 {"balance":0}`, a.call("GET /accounts/7", ""))
			assert.Contains(t, b.call("GET /metrics", ""), fmt.Sprintf("wallet_locks_lost_total{lock=%q} 1", strings.TrimSuffix(name, ":7")))
		})
	}
}

func TestAnUnconfirmedChangeIsNotCalledSafeToRetry(t *testing.T) {
	response := httptest.NewRecorder()
	endpoint(func(*http.Request) (any, error) {
		return nil, &guard.Error{Name: "account:7", Kind: guard.ErrUnknown, Cause: context.DeadlineExceeded, Ran: true}
	}).ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/accounts/7/deposits", nil))
	assert.Equal(t, http.StatusInternalServerError, response.Code)
	assert.Contains(t, response.Body.String(), "the change may have been made")
}

func TestAChangeThatCannotReachRedisFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startFleet(t, fetchRates)
		b.during("account:7", func() { guardtest.Disconnect(t, b.client) })
		// The store is in doubt only if it went out before the Client knew that its connection was dead.
		assert.Regexp(t, "^(500 .*may have been made|503 .*nothing was changed)", b.call("POST /accounts/7/deposits", euro))
		assert.Equal(t, `200 {"balance":0}`, a.call("GET /accounts/7", ""))
	})
}

func TestAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := startFleet(t, fetchRates)
		up := guardtest.Down(t, a.client)
		assert.Equal(t, "200 ready", a.call("GET /readyz", ""), "it can still serve quotes")
		assert.Equal(t, http.StatusServiceUnavailable, a.send("POST /accounts/7/deposits", euro).Code)
		up()
		time.Sleep(leaseTTL)
		assert.Equal(t, "200 ready", a.call("GET /readyz", ""))
		assert.Equal(t, `200 {"balance":110}`, a.call("POST /accounts/7/deposits", euro))
	})
}

func TestARestartWithoutPersistence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startFleet(t, fetchRates)
		a.send("PUT /config", `{"provider_limit": 0}`)
		guardtest.Restart(t, a.client)

		// Locks are paused until every lease that Redis forgot has run out.
		time.Sleep(time.Second)
		assert.Equal(t, "200 ready", a.call("GET /readyz", ""))
		response := a.send("POST /accounts/7/withdrawals", `{"cents": 1}`)
		assert.Equal(t, http.StatusServiceUnavailable, response.Code)
		assert.NotContains(t, []string{"", "1"}, response.Header().Get("Retry-After"))

		time.Sleep(2 * leaseTTL)
		assert.Equal(t, "200 ready", a.call("GET /readyz", ""))
		assert.NotEqual(t, a.election.IsLeader(), b.election.IsLeader())
		assert.Equal(t, `200 {"balance":110}`, b.call("POST /accounts/7/deposits", euro), "the default limit is back")
	})
}

func TestBadRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := startFleet(t, fetchRates)
		for _, request := range [][2]string{
			{"GET /accounts/a:b", ""},
			{"POST /accounts/7/deposits", ""},
			{"POST /accounts/7/deposits", euro + euro},
			{"POST /accounts/7/deposits", `{"cents": 1, "currency": "XXX"}`},
			{"POST /accounts/7/deposits", `{"cents": 9000000000000000000, "currency": "EUR"}`},
			{"POST /accounts/7/withdrawals", `{"cents": -1}`},
			{"PUT /config", `{"provider_limit": -1}`},
			{"PUT /config", `{"limit": 1}`},
		} {
			assert.Equal(t, http.StatusBadRequest, a.send(request[0], request[1]).Code, request)
		}
	})
}
