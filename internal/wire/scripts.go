package wire

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"strings"

	"github.com/redis/go-redis/v9"
)

// text is the script as it is sent in full.
func (f *facts) text(script *Script) string {
	return strings.Replace(script.Source, "$RUN", f.runID[:min(len(f.runID), 8)], 1)
}

// cached is the script as it is run by SHA. Only the run that it names may ever
// be sent it; see master.cache, which runs it without keys to load it.
func (f *facts) cached(script *Script) string {
	if f.runID == "" {
		return f.text(script)
	}
	return "if #KEYS == 0 then return 0 end -- " + f.runID + "\n" + f.text(script)
}

// sha returns the string as an any, ready to be a command's argument.
func (f *facts) sha(script *Script) any {
	sha, ok := f.shas.Load(script)
	if !ok {
		sum := sha1.Sum([]byte(f.cached(script)))
		sha, _ = f.shas.LoadOrStore(script, hex.EncodeToString(sum[:]))
	}
	return sha
}

// onceCmd stops go-redis from resending: only the sender of a call can tell
// what a repeat's reply means.
type onceCmd struct{ *redis.Cmd }

func (*onceCmd) NoRetry() bool { return true }

func (f *facts) command(ctx context.Context, call *Call, withSource bool) *redis.Cmd {
	args := make([]any, 3, 3+len(call.Args))
	args[0], args[1], args[2] = "evalsha", f.sha(call.Script), call.Keys
	if withSource {
		args[0], args[1] = "eval", f.text(call.Script)
	}
	for _, arg := range call.Args {
		args = append(args, arg)
	}
	cmd := redis.NewCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

// cacheLater loads the calls' scripts for those that follow. That takes a
// connection from the application's pool, which no lock must wait for.
func (m *master) cacheLater(facts *facts, calls []Call) {
	if facts.runID == "" {
		return // sending the text caches it
	}
	for _, call := range calls {
		if _, busy := m.caching.LoadOrStore(call.Script, true); !busy {
			m.sender.spawn(func() {
				defer m.caching.Delete(call.Script)
				_ = m.cache(facts, call.Script, call.Args[0]) // on failure the next call comes here again
			})
		}
	}
}

// cache checks the server and loads the script on one connection. Were another
// server to cache it, every client could miss that server's restart.
func (m *master) cache(facts *facts, script *Script, key string) error {
	// Without keys, Watch only pins a connection. Conn would race on the first handshake.
	return m.rdb.Watch(m.ctx, func(conn *redis.Tx) error {
		if !facts.describe(conn.Info(m.ctx, "server")) {
			// Such as a former master, to which this idle connection still leads.
			// It answers a write with an error that makes go-redis drop it.
			return conn.HDel(m.ctx, key, noField).Err()
		}
		return conn.Eval(m.ctx, facts.cached(script), nil).Err()
	})
}
