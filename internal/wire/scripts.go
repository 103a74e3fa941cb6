package wire

import (
	"crypto/sha1"
	"encoding/hex"

	"github.com/redis/go-redis/v9"
)

// variant is a script for keys that get a TTL, or for keys that don't.
type variant struct {
	*Script
	expire bool
}

// variant keeps locks out of reach of a server that evicts keys with a TTL.
func (r *run) variant(call *Call) variant {
	return variant{call.Script, call.Shared || !r.eviction.Load().withTTL}
}

// No owner's field, ticket id or number is this.
const loadOnly = "~load"

// cached is the script as it is run by SHA. Only the run that it names may ever
// be sent it; see master.cache, which has it return at once.
func (r *run) cached(v variant) string {
	if r.id == "" {
		return v.Text(r.id, v.expire)
	}
	return "if ARGV[1] == '" + loadOnly + "' then return 0 end -- " + r.id + "\n" + v.Text(r.id, v.expire)
}

// sha returns the string as an any, ready to be a command's argument.
func (r *run) sha(v variant) any {
	shas := &r.shas[0]
	if v.expire {
		shas = &r.shas[1]
	}
	sha, ok := shas.Load(v.Script)
	if !ok {
		sum := sha1.Sum([]byte(r.cached(v)))
		sha, _ = shas.LoadOrStore(v.Script, hex.EncodeToString(sum[:]))
	}
	return sha
}

func (m *master) command(r *run, call *Call, withSource bool) []any {
	v, args := r.variant(call), make([]any, 3, 3+len(call.Args))
	args[0], args[1], args[2] = "evalsha", r.sha(v), call.Keys
	if withSource {
		args[0], args[1] = "eval", v.Text(r.id, v.expire)
	}
	for i := range call.Args {
		if m.link.own() {
			args = append(args, &call.Args[i]) // which takes no allocation
		} else {
			args = append(args, call.Args[i]) // a wrapper may route by it
		}
	}
	return args
}

// cacheLater loads the calls' scripts for those that follow.
func (m *master) cacheLater(run *run, calls []Call) {
	if run.id == "" {
		return // sending the text caches it
	}
	for i := range calls {
		v, key := run.variant(&calls[i]), calls[i].Args[0]
		if _, busy := m.caching.LoadOrStore(v, true); !busy {
			m.sender.chores.Add(1)
			m.sender.spawn(func() {
				defer m.sender.chores.Add(-1)
				defer m.caching.Delete(v)
				m.connect(func(rdb redis.UniversalClient) { _ = m.cache(rdb, run, v, key) }) // on failure the next call comes here again
			})
		}
	}
}

// cache checks the server and loads the script on one connection. Were another
// server to cache it, every client could miss that server's restart. The key
// is for proxies, which route by it.
func (m *master) cache(rdb redis.UniversalClient, run *run, v variant, key string) error {
	// Without keys, Watch only pins a connection. Conn would race on the first handshake.
	return rdb.Watch(m.ctx, func(conn *redis.Tx) error {
		if info(conn.Info(m.ctx, run.idSection).Val()).text(run.idField) != run.id {
			return errMasterChanged
		}
		return conn.Eval(m.ctx, run.cached(v), []string{key}, loadOnly).Err()
	})
}
