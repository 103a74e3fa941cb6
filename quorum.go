package guard

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/quorum"
)

// NewQuorumClient returns a Client that keeps each lock on a majority of three or
// more independent servers, so that it goes on without a pause when a minority
// dies, restarts or is cut off. Every Client of a lock must be given the same
// servers, in any order. It does not exclude a Client from [NewClient].
//
// Each rdb must be a [redis.Client] for another server, and that server must
// answer INFO. A server counts once it has been up for the call's TTL, or for
// [RestartGrace]. If all are younger than that, they count from the start.
//
// A server that is full, may evict, is far slower than the rest or has a wrong
// clock is left out, and [Client.Status] names it.
//
// [Semaphore], [Value], [Flight], [WithOwner] and [Interop] are [ErrInvalid] here.
func NewQuorumClient(rdbs []redis.UniversalClient, opts ...ClientOption) *Client {
	c := newClient(opts, cmp.Or(
		atLeast("the number of servers", len(rdbs), 3),
		notNil("one of the Redis clients", !slices.ContainsFunc(rdbs, isNil)),
	))
	c.startOnQuorum(rdbs)
	return c
}

func (c *Client) startOnQuorum(rdbs []redis.UniversalClient) {
	c.quorum = true
	if c.err == nil && c.interop {
		c.err = notInQuorum("Interop")
	}
	if c.err == nil {
		c.start(quorum.New(rdbs, c.storeConfig(), c.reportServer))
	}
}

func notInQuorum(what string) error {
	return fmt.Errorf("%s does not work on a quorum; use a Client from NewClient for it", what)
}

func (c *Client) reportServer(addr string, missing error) {
	if server := slog.String("server", addr); missing != nil {
		c.warn("a server of the quorum does not count", server, slog.String("cause", missing.Error()))
	} else {
		c.log(slog.LevelInfo, "a server of the quorum counts again", server)
	}
}
