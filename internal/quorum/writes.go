package quorum

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// writeCheck is whether a server refuses writes, which INFO does not say. It
// serves only to name the server. Claims go on asking it, and are refused at once.
type writeCheck struct {
	news chan<- struct{}

	mu         sync.Mutex
	refusal    error
	unanswered bool // the last write was, so a refusal may have gone unseen
	probed     time.Time
}

func isReply(err error) bool { return err != nil && errors.As(err, new(redis.Error)) }

// note takes in the outcome of a write to a key that nothing else uses.
func (w *writeCheck) note(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	unanswered := err != nil && !isReply(err)
	if unanswered && !w.unanswered {
		w.probed = time.Now() // its answer may yet come
	}
	w.unanswered = unanswered
	switch {
	case err == nil && w.refusal != nil:
		w.refusal = nil
	case isReply(err):
		w.refusal = fmt.Errorf("it refuses writes: %w", err)
	default:
		return
	}
	wake.Signal(w.news)
}

// inDoubt reports whether the server has yet to show that it takes writes.
func (w *writeCheck) inDoubt() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.refusal != nil || w.unanswered
}

func (w *writeCheck) err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.refusal
}

// due reports whether it is time for another probe, which the caller then sends.
func (w *writeCheck) due(now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now.Sub(w.probed) < timing.PollEvery {
		return false
	}
	w.probed = now
	return true
}

// probe finds out whether a server takes writes. A ticket's error cannot tell, as it may be about one key.
func (s *Store) probe(i int) {
	if !s.writes[i].due(time.Now()) {
		return
	}
	call := script.Health(s.config.Prefix+"health:{0}", script.Spec{})
	call.Lease = script.Lease{}
	call.Done = func(reply script.Reply) { s.writes[i].note(reply.Err) }
	s.servers[i].Sender().Send(call)
}

// refusal returns why a server that may look well grants nothing, which the others may make up for.
func (s *Store) refusal(i int) error {
	return cmp.Or(s.servers[i].Sender().Paused(), s.writes[i].err())
}
