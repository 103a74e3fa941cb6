package guard

import (
	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/redisurl"
)

// Open returns a Client for the Redis at url, so that a program needs no go-redis code:
//
//	localhost:6379
//	redis://user:password@host:6379/0                       or valkey://
//	rediss://host:6379                                      or valkeys://, for TLS
//	unix:///run/redis.sock
//	redis://host:26379?master_name=main&addr=host2:26379    Sentinel
//	redis+cluster://host:6379?addr=host2:6379               Cluster
//	redis://a:6379 redis://b:6379 redis://c:6379            a quorum, as from [NewQuorumClient]
//
// A URL takes go-redis's options. With TLS it also takes tls_cert_file, tls_key_file,
// tls_ca_file and tls_server_name.
//
// Open does not dial; [Client.Health] finds out whether Redis is there. A bad URL or
// option is [ErrInvalid], and its text never holds the password. The Client owns its
// connections, and closes them once it is closed and its last hold has been released.
func Open(url string, opts ...ClientOption) (*Client, error) {
	rdbs, err := redisurl.Open(redisurl.Split(url), redisurl.Defaults{})
	if err != nil {
		return nil, invalid("", err)
	}
	c := newClient(opts, nil)
	c.owned = rdbs
	if len(rdbs) == 1 {
		c.startOn(rdbs[0])
	} else {
		c.startOnQuorum(rdbs)
	}
	if c.err != nil {
		rdbs.Close()
		return nil, invalid("", c.err)
	}
	return c, nil
}

// owningStore closes Redis clients with their store. The engine closes that only when no hold is left to renew or release.
type owningStore struct {
	engine.Store
	rdbs redisurl.Clients
}

func (s owningStore) Close() {
	s.Store.Close()
	s.rdbs.Close()
}
