package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

// closeSignal tells when the server has stopped accepting.
type closeSignal struct {
	net.Listener
	signal func()
}

func (l closeSignal) Close() error {
	l.signal()
	return l.Listener.Close()
}

func TestShutdownFinishesRequests(t *testing.T) {
	client, disconnect, err := connect("", guard.TTL(time.Hour))
	require.NoError(t, err)
	defer disconnect()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)

	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	closed, signal := context.WithCancel(t.Context())
	defer signal()
	s := newService(client, "a", func(ctx context.Context) (rates, error) {
		if ctx.Value(http.ServerContextKey) != nil { // the request's call, not the leader's
			shutDown()
			<-closed.Done()
		}
		return rates{"EUR": 110_00}, nil
	}, newMetrics())
	served := make(chan error, 1)
	go func() { served <- serve(ctx, closeSignal{listener, signal}, s) }()
	require.Eventually(t, func() bool { return s.ready() == nil && s.election.IsLeader() }, time.Minute, 10*time.Millisecond)

	response, err := http.Post("http://"+listener.Addr().String()+"/accounts/7/deposits", "application/json", strings.NewReader(euro))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, http.StatusOK, response.StatusCode)
	require.NoError(t, <-served)
	assert.False(t, s.election.IsLeader())
}

func TestShutdownLetsAJobInTheBackgroundFinish(t *testing.T) {
	client, disconnect, err := connect("")
	require.NoError(t, err)
	defer disconnect()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	served := make(chan error, 1)
	go func() { served <- serve(ctx, listener, newService(client, "a", fetchRates, newMetrics())) }()

	require.NoError(t, guard.New(client, "job", 0).WithLockContext(t.Context(), func(job context.Context, _ int) error {
		shutDown()
		assert.Eventually(t, func() bool { return errors.Is(client.Health(t.Context()), guard.ErrClosed) }, time.Minute, 10*time.Millisecond)
		assert.Empty(t, served)
		return job.Err()
	}))
	require.NoError(t, <-served)
}

func TestAWrongPasswordEndsTheService(t *testing.T) {
	server := miniredis.RunT(t)
	server.RequireAuth("right")
	err := run(t.Context(), "127.0.0.1:0", "redis://:s3cret@"+server.Addr())
	require.ErrorIs(t, err, guard.ErrDenied)
	assert.NotContains(t, err.Error(), "s3cret")
}

func TestABadURLIsNotQuoted(t *testing.T) {
	for _, url := range []string{
		"s3cret", "http://:s3cret@127.0.0.1", "redis://:s3/cret@127.0.0.1", "redis://:1#s3cret@127.0.0.1",
		"redis://:1?s3cret@127.0.0.1", "redis://:s3cret@127.0.0.1?master_name=",
	} {
		_, _, err := connect(url)
		require.ErrorIs(t, err, guard.ErrInvalid, url)
		assert.NotContains(t, err.Error(), "cret")
	}
}
