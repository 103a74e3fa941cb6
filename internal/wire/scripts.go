package wire

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"

	"github.com/redis/go-redis/v9"
)

// text is the script as it is sent in full.
func (r *run) text(script *Script) string {
	return strings.Replace(script.Source, "$RUN", r.runID[:min(len(r.runID), 8)], 1)
}

// cached is the script as it is run by SHA. Only the run that it names may ever
// be sent it; see master.cache, which runs it without keys to load it.
func (r *run) cached(script *Script) string {
	if r.runID == "" {
		return r.text(script)
	}
	return "if #KEYS == 0 then return 0 end -- " + r.runID + "\n" + r.text(script)
}

// sha returns the string as an any, ready to be a command's argument.
func (r *run) sha(script *Script) any {
	sha, ok := r.shas.Load(script)
	if !ok {
		sum := sha1.Sum([]byte(r.cached(script)))
		sha, _ = r.shas.LoadOrStore(script, hex.EncodeToString(sum[:]))
	}
	return sha
}

func (r *run) command(call *Call, withSource bool) []any {
	args := make([]any, 3, 3+len(call.Args))
	args[0], args[1], args[2] = "evalsha", r.sha(call.Script), call.Keys
	if withSource {
		args[0], args[1] = "eval", r.text(call.Script)
	}
	for _, arg := range call.Args {
		args = append(args, arg)
	}
	return args
}

// cacheLater loads the calls' scripts for those that follow. That takes a
// connection from the application's pool, which no lock must wait for.
func (m *master) cacheLater(run *run, calls []Call) {
	if run.runID == "" {
		return // sending the text caches it
	}
	for _, call := range calls {
		if _, busy := m.caching.LoadOrStore(call.Script, true); !busy {
			m.sender.spawn(func() {
				defer m.caching.Delete(call.Script)
				_ = m.cache(run, call.Script, call.Args[0]) // on failure the next call comes here again
			})
		}
	}
}

// cache checks the server and loads the script on one connection. Were another
// server to cache it, every client could miss that server's restart.
func (m *master) cache(run *run, script *Script, key string) error {
	// Without keys, Watch only pins a connection. Conn would race on the first handshake.
	return m.rdb.Watch(m.ctx, func(conn *redis.Tx) error {
		if info(conn.Info(m.ctx, "server").Val()).text("run_id") != run.runID {
			// Such as a former master, to which this idle connection still leads.
			// It answers a write with an error that makes go-redis drop it.
			return conn.HDel(m.ctx, key, noField).Err()
		}
		return conn.Eval(m.ctx, run.cached(script), nil).Err()
	})
}
