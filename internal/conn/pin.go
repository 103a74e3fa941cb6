package conn

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// pinning sends the commands of a client that has one connection. That is left in go-redis's pool, which sees before
// a request whether the server has hung up, so that the request is known not to have run. But that takes time,
// and a connection in constant use can do without. So it is then pinned, which keeps it out of the pool.
type pinning struct {
	client *redis.Client
	pinned *redis.Conn // nil while the pool has the connection
	pipe   redis.Pipeliner
}

func newPinning(client *redis.Client) pinning {
	return pinning{client: client, pipe: client.Pipeline()}
}

func (p *pinning) send(ctx context.Context, cmds []*redis.Cmd, inConstantUse bool) (err error) {
	// go-redis renews streamed credentials only on a connection that returns to its pool.
	p.pin(inConstantUse && p.client.Options().StreamingCredentialsProvider == nil)
	switch {
	case len(cmds) > 1:
		for _, cmd := range cmds {
			_ = p.pipe.Process(ctx, cmd) // it only queues
		}
		_, err = p.pipe.Exec(ctx)
	case p.pinned != nil:
		err = p.pinned.Process(ctx, cmds[0])
	default:
		err = p.client.Process(ctx, cmds[0])
	}
	if err != nil { // so that the pool closes a connection that go-redis has given up on
		p.pin(false)
	}
	return err
}

func (p *pinning) pin(wanted bool) {
	switch {
	case wanted && p.pinned == nil:
		p.pinned = p.client.Conn()
		p.pipe = p.pinned.Pipeline()
	case !wanted && p.pinned != nil:
		_ = p.pinned.Close() // which only hands the connection back
		p.pinned, p.pipe = nil, p.client.Pipeline()
	}
}
