package script_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/script"
)

const key = "lock"

var process = script.NewProcess("host", 1, "channel")

// server runs the scripts on a clock that the test moves.
type server struct {
	*redis.Client
	now     time.Time
	scripts map[*script.Script]*redis.Script
}

func newServer(rdb *redis.Client) *server {
	// All 16 digits are in use, so that any rounding in Lua shows.
	s := &server{Client: rdb, now: time.UnixMicro(1_798_765_432_123_457), scripts: map[*script.Script]*redis.Script{}}
	s.advance(0)
	return s
}

func realRedis(t *testing.T) *redis.Client { return redistest.Start(t).Admin }

func miniRedis(t *testing.T) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	t.Cleanup(func() { require.NoError(t, rdb.Close()) })
	return rdb
}

// onEachServer runs a test on Redis and on miniredis.
func onEachServer(t *testing.T, test func(*testing.T, *server)) {
	t.Run("redis", func(t *testing.T) { test(t, newServer(realRedis(t))) })
	t.Run("miniredis", func(t *testing.T) { test(t, newServer(miniRedis(t))) })
}

// exclusive returns a request for the whole of a lock, for an hour.
func exclusive(kind script.Kind, id string) *script.Request {
	spec := script.Spec{Kind: kind, Weight: 1, Limit: 1, TTL: time.Hour}
	return &script.Request{Key: key, ID: id, Owner: script.Owner{ID: id, Field: id}, Spec: spec}
}

// acquire returns the token, or 0.
func (s *server) acquire(t *testing.T, r *script.Request, want script.Status) int64 {
	answer := s.answer(t, r, r.Acquire(process))
	require.Equal(t, want, answer.Status, r.ID)
	return answer.Token
}

func (s *server) status(t *testing.T, r *script.Request) script.Status {
	return s.answer(t, r, r.Renew()).Status
}

func (s *server) members(t *testing.T) []script.Member {
	snapshot, err := script.ParseSnapshot(s.run(t, script.Inspect(key, false)))
	require.NoError(t, err)
	return snapshot.Members
}

func (s *server) advance(d time.Duration) {
	ctx := context.Background()
	s.now = s.now.Add(d)
	s.HSet(ctx, "clock", "s", s.now.Unix(), "us", s.now.Nanosecond()/1000)
	if left := s.PTTL(ctx, key).Val() - d; left > 0 {
		s.PExpire(ctx, key, left)
	} else {
		s.Del(ctx, key)
	}
}

func (s *server) eval(call script.Call) *redis.Cmd {
	if s.scripts[call.Script] == nil {
		// The key that outlasts its last token would expire on the real clock.
		// Hints go to a list, where they can be counted without a wait.
		source := strings.NewReplacer("redis.call('time')", "redis.call('hmget', 'clock', 's', 'us')",
			"now + 1) - now", "now + 30000) - now", "'publish', asked", "'rpush', asked").Replace(call.Script.Text("", true))
		s.scripts[call.Script] = redis.NewScript(source)
	}
	var args []any
	for _, arg := range call.Args[call.Keys:] {
		args = append(args, arg)
	}
	return s.scripts[call.Script].Run(context.Background(), s, call.Args[:call.Keys], args...)
}

func (s *server) run(t require.TestingT, call script.Call) any {
	reply, err := s.eval(call).Result()
	require.NoError(t, err)
	return reply
}

func (s *server) answer(t require.TestingT, r *script.Request, call script.Call) script.Answer {
	answer, err := r.ParseAnswer(s.run(t, call))
	require.NoError(t, err)
	return answer
}

func TestLargeLockIsSweptAndAdmittedInBoundedSteps(t *testing.T) {
	const size = 1000
	s := newServer(realRedis(t))
	add := func(id string, weight int, ttl time.Duration, want script.Status) *script.Request {
		r := &script.Request{Key: key, ID: id, Owner: script.Owner{ID: id, Field: id}}
		r.Spec = script.Spec{Kind: script.Semaphore, Weight: weight, Limit: size, TTL: ttl}
		require.Equal(t, want, s.answer(t, r, r.Acquire(process)).Status)
		return r
	}
	for i := range size {
		add(fmt.Sprint("dying.", i), 1, time.Hour, script.Granted)
	}
	heavy := add("heavy.0", size, 3*time.Hour, script.Queued)
	var last *script.Request
	for i := range size {
		last = add(fmt.Sprint("waiting.", i), 1, 3*time.Hour, script.Queued)
	}
	stepsUntilGranted := func(r *script.Request) (steps int) {
		for steps = 1; s.answer(t, r, r.Renew()).Status == script.Queued; steps++ {
			require.Less(t, steps, 100)
		}
		return steps
	}

	s.advance(2 * time.Hour)
	require.Zero(t, s.answer(t, heavy, heavy.Renew()).Due, "an unfinished sweep asks for another call")
	require.Greater(t, stepsUntilGranted(heavy), 5)
	require.True(t, script.Done(s.run(t, heavy.Release(0))))
	require.Greater(t, stepsUntilGranted(last), 5)
	require.EqualValues(t, 1+3*size, s.HLen(t.Context(), key).Val())
}
