package wire

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Neither test dials.
func unusedSender(t *testing.T) (*Sender, *redis.Client) {
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	t.Cleanup(func() { _ = rdb.Close() })
	s, err := New(rdb, Config{})
	require.NoError(t, err)
	return s, rdb
}

// A sweep's call can be redirected to a master that no other call has reached.
func TestBackgroundWorkEndsAtOnceOnAMasterThatWasNeverWatched(t *testing.T) {
	s, _ := unusedSender(t)
	defer s.Close()
	s.single.keepWatching([]Call{{chore: true}})
	got := make(chan error)
	s.single.whileWatching(func(ctx context.Context) { got <- ctx.Err() })
	assert.Error(t, <-got)
}

func TestMasterFoundAfterCloseOpensNoConnection(t *testing.T) {
	s, rdb := unusedSender(t)
	s.Close()
	late := newCluster(s, nil).at("node", func() *redis.Client { return rdb })
	_, _, err := late.link.scan(0, "*")
	assert.ErrorIs(t, err, redis.ErrClosed)
}
