package conn

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

var (
	// ErrOtherServer says that the server that answered is not the one that the scripts are for.
	ErrOtherServer = errors.New("another server has answered")

	// ErrAgain is the Result of a call that has no reply of its own, and must be sent again without Express.
	ErrAgain = errors.New("the call must be sent again")

	// ErrNoScript is the Result of a call in a Hurry whose script the server lacks. A batch that has time will load it.
	ErrNoScript = errors.New("the server lacks the call's script")
)

// Server is one run of a server, as far as scripts are concerned.
type Server struct {
	RunID              string // empty if it tells none
	IDSection, IDField string // where INFO has that
	KeepsScripts       bool   // it may have been given another run's scripts
	Standalone         bool   // a script may name any keys
	Expires            bool   // keys may have a TTL
}

// Scripts is the scripts for one Server. Their text names its run, and is sent only on a
// connection where that run has just answered. So any other server replies NOSCRIPT, which
// shows a restart or a new master before anything has run there, and at no cost until then.
type Scripts struct {
	Server
	byScript [2]sync.Map // *script.Script → *cached, without and with a TTL on keys
	sharded  atomic.Bool // it has refused keys from different slots after all
}

type cached struct {
	sha   any // a string, ready to be a command's argument
	text  string
	known atomic.Bool // the server has run it
}

func (s *Scripts) cached(call *script.Call) *cached {
	expires, all := call.Shared || s.Expires, &s.byScript[0]
	if expires {
		all = &s.byScript[1]
	}
	entry, ok := all.Load(call.Script)
	if !ok {
		text := "-- " + s.RunID + "\n" + call.Script.Text(s.RunID, expires)
		sum := sha1.Sum([]byte(text))
		entry, _ = all.LoadOrStore(call.Script, &cached{sha: hex.EncodeToString(sum[:]), text: text})
	}
	return entry.(*cached)
}

// Batch is calls that share a pipeline, so that one WAIT on the same connection covers them all.
type Batch struct {
	Calls      []script.Call
	TouchReads bool       // follow each call that needs AckRead with a write
	After      [][]string // commands to end the pipeline with
	Hurry      bool       // take one round trip, and at most timing.Inline

	Results []Result     // of the Calls
	Replies []*redis.Cmd // to After
}

// Reset empties a batch, and keeps its memory for the next.
func (b *Batch) Reset() {
	clear(b.Calls)
	clear(b.Results)
	*b = Batch{Calls: b.Calls[:0], Results: b.Results[:0]}
}

// Result is what one script replied.
type Result struct {
	Value any
	Err   error

	MergedErr error // with ErrAgain, that of the script that stood in for the call
}

// request is a call on the wire.
type request struct {
	*script.Call
	index        int   // in the Batch
	parts        []int // instead, those of the calls that it stands in for
	cached       *cached
	reply, touch *redis.Cmd
}

func (r *request) lacksScript() bool {
	return r.reply.Err() != nil && redis.HasErrorPrefix(r.reply.Err(), "NOSCRIPT")
}

// Run sends a batch, and the text of each script that the server lacks, once.
// After an error, none of the batch's replies counts.
func (c *Conn) Run(ctx context.Context, s *Scripts, b *Batch) error {
	b.Results = append(b.Results[:0], make([]Result, len(b.Calls))...)
	c.requests = s.appendRequests(c.requests[:0], b)
	defer clear(c.requests)
	pending := c.requests
	c.scripts = len(pending)
	ran := false
	for withText := false; len(pending) > 0; withText = true {
		confirmed, err := c.trip(ctx, s, b, pending, withText)
		if err != nil && !errors.Is(err, ErrOtherServer) {
			return UnsentUnless(ran || !IsUnsent(err), err)
		}
		pending = slices.DeleteFunc(pending, func(r request) bool {
			if r.lacksScript() && !b.Hurry {
				return false
			}
			ran = ran || !r.lacksScript()
			s.deliver(b, &r)
			return true
		})
		if err == nil && len(pending) > 0 && !confirmed {
			_, err = c.trip(ctx, s, &Batch{}, nil, true)
		}
		if err != nil {
			return UnsentUnless(ran, err)
		}
	}
	return nil
}

// trip sends one pipeline, and reports whether that has shown the server to be the right one.
func (c *Conn) trip(ctx context.Context, s *Scripts, b *Batch, requests []request, withText bool) (confirmed bool, err error) {
	cmds := c.cmds[:0]
	defer func() {
		clear(cmds)
		c.cmds = cmds
	}()
	add := func(asking bool, head []any, tail []string) *redis.Cmd {
		if asking {
			cmds = append(cmds, redis.NewCmd(ctx, "asking"))
		}
		cmds = append(cmds, c.command(ctx, head, tail))
		return cmds[len(cmds)-1]
	}
	// A script that runs by its SHA proves the server, unless it has got there in another way.
	// One that has never run is likely to be missing, and asking now saves a round trip.
	asksID, bytes := withText || s.KeepsScripts, 0
	var textSent []*cached
	for i := range requests {
		r := &requests[i]
		asksID = asksID || !r.cached.known.Load()
		if r.Bytes > script.Small {
			bytes += r.Bytes
		}
		if withText && !slices.Contains(textSent, r.cached) {
			r.reply, textSent = add(r.Asking, []any{"eval", r.cached.text, r.Keys}, r.Args), append(textSent, r.cached)
		} else {
			r.reply = add(r.Asking, []any{"evalsha", r.cached.sha, r.Keys}, r.Args)
		}
		if b.TouchReads && r.Ack == script.AckRead {
			r.touch = add(r.Asking, nil, script.Touch(r.Args[0]))
		}
	}
	b.Replies = b.Replies[:0]
	for _, command := range b.After {
		b.Replies = append(b.Replies, add(false, nil, command))
	}
	var identity *redis.Cmd
	if asksID && s.RunID != "" {
		identity = add(false, nil, []string{"info", s.IDSection})
	}
	if len(cmds) == 0 {
		return true, nil
	}

	extra := timing.Transfer(bytes)
	if b.Hurry {
		extra = hurry
	}
	if err := c.exec(ctx, cmds, extra); err != nil || identity == nil {
		return s.RunID == "", err
	}
	if info, _ := identity.Val().(string); !strings.Contains(info, s.IDField+":"+s.RunID) {
		return false, ErrOtherServer
	}
	return true, nil
}

// deliver turns a request's reply into Results.
func (s *Scripts) deliver(b *Batch, r *request) {
	value, err := r.reply.Result()
	switch {
	case r.lacksScript():
		err = ErrNoScript
	case err != nil:
	case r.touch != nil && r.touch.Err() != nil && !strings.Contains(r.touch.Err().Error(), "WRONGTYPE"):
		value, err = nil, r.touch.Err()
	case !r.cached.known.Load():
		r.cached.known.Store(true)
	}
	if r.parts != nil {
		s.split(b, r.parts, value, err)
	} else {
		b.Results[r.index] = Result{Value: value, Err: err}
	}
}
