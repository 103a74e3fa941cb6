package ticket

import (
	"errors"
	"sync"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// State is where a ticket is in its life. It only moves forward.
type State int

// The states.
const (
	Asking State = iota // Redis has not answered yet
	Queued
	Granted
	Ended // refused or lost
	releasing
	released
)

// Why a ticket ended, or is getting no answer.
var (
	ErrGone     = errors.New("Redis no longer has the hold: it expired, or was evicted, erased or broken")
	ErrExpired  = errors.New("the lease could not be renewed in time")
	ErrNoAnswer = errors.New("no answer from Redis")
)

// Ticket is one request for a lock, and its lease.
//
// Safety rests on one rule. Redis keeps a ticket for a TTL from when it runs a
// request, which is after the request was sent, and a grant never changes that
// deadline. So a granted ticket is trusted until the send time of the last
// request that Redis confirmed, plus the TTL, less a margin, however late the
// replies and messages come.
type Ticket struct {
	script.Request // read-only
	engine         *Engine

	mu     sync.Mutex
	state  State
	answer script.Answer
	err    error // why it ended, or why the last request failed
	wake   chan<- struct{}
	holder Holder

	confirmed time.Time // when the last confirmed request was sent
	answered  time.Time // when answer arrived
	restarted time.Time // when the master that confirmed it restarted

	// A message grants only if replicas need not acknowledge, the master is
	// known to be the same, and the acquire was sent once. (Otherwise it may
	// speak of a first ticket that has since expired.) A wary ticket asks instead.
	wary  bool
	early script.Answer // a message that overtook the acquire's reply

	timer      *time.Timer
	lastAsked  time.Time
	unanswered time.Time // since when requests have met silence; zero if not
	acquiring  int       // acquires in flight
	mayExist   int       // acquires that may have stored the ticket
	release    *release
}

// ask sends the request that fits the state: an acquire, or a renewal.
func (t *Ticket) ask(now time.Time) {
	var call wire.Call
	isAcquire := t.state == Asking
	if isAcquire {
		t.wary = t.wary || !t.lastAsked.IsZero()
		t.acquiring++
		t.mayExist++
		call = t.Acquire(t.engine.process)
	} else {
		call = t.Renew()
	}
	call.Done = func(reply wire.Reply) { t.onReply(now, isAcquire, reply) }
	t.lastAsked = now
	if t.unanswered.IsZero() {
		t.unanswered = now
	}
	t.arm(now)
	t.engine.Send(call)
}

func (t *Ticket) onReply(sent time.Time, isAcquire bool, reply wire.Reply) {
	var answer script.Answer
	if reply.Err == nil {
		answer, reply.Err = t.ParseAnswer(reply.Value)
	}
	stored := answer.Status == script.Granted || answer.Status == script.Queued

	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if isAcquire {
		t.acquiring--
		if reply.Err == nil && !stored || reply.Err != nil && wire.NotRun(reply.Err) {
			t.mayExist--
		}
		if t.state >= releasing {
			t.onLateAcquire(now)
		}
	}
	if !t.alive(now) {
		return
	}
	t.unanswered = time.Time{}

	switch {
	case reply.Err != nil:
		t.onFailure(reply.Err)
	case !stored && isAcquire && t.state != Asking: // an earlier send, since overtaken
	case !stored:
		t.answer, t.answered = answer, now
		t.end(ErrGone)
	case t.state == Granted:
		t.onRenewed(sent, answer, reply)
	default:
		t.onAccepted(now, sent, answer, reply)
	}
	t.arm(now)
}

// onAccepted takes a reply to a ticket that was not yet granted.
func (t *Ticket) onAccepted(now, sent time.Time, answer script.Answer, reply wire.Reply) {
	t.confirmed, t.restarted, t.err = sent, reply.Restarted, nil
	t.wary = t.wary || reply.Replicated
	switch {
	case answer.Status == script.Queued:
		t.enter(Queued, answer, now)
	case reply.Unacked != nil:
		t.end(reply.Unacked)
	case !t.trusted(now):
		t.end(ErrExpired)
	default:
		t.enter(Granted, answer, now)
	}
	if early := t.early; early.Status != "" {
		t.early = script.Answer{}
		t.apply(early, now)
	}
}

func (t *Ticket) onRenewed(sent time.Time, answer script.Answer, reply wire.Reply) {
	switch {
	case answer.Status == script.Queued && !sent.After(t.answered): // from before the grant
	case answer.Token != t.answer.Token: // erased, and added again by a late acquire
		t.end(ErrGone)
	case reply.Unacked != nil:
		t.onFailure(reply.Unacked)
	case sent.After(t.confirmed):
		t.confirmed, t.restarted, t.err = sent, reply.Restarted, nil
	}
}

func (t *Ticket) onFailure(err error) {
	t.err = err
	t.signal()
	if t.holder != nil {
		t.holder.RenewalFailed(err)
	}
}

func (t *Ticket) onMessage(news script.Answer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.apply(news, time.Now())
}

func (t *Ticket) onDoubt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wary = true
	t.apply(script.Answer{Status: script.Check}, time.Now())
}

func (t *Ticket) apply(news script.Answer, now time.Time) {
	switch {
	case !t.alive(now):
	case t.state == Asking:
		if t.early.Status != script.Granted || news.Status == script.Gone {
			t.early = news
		}
	case news.Status == script.Gone:
		t.answer = news
		t.end(ErrGone)
	case news.Status == script.Granted && t.state == Granted:
	case news.Status == script.Granted && !t.wary && t.trusted(now):
		t.err = nil
		t.enter(Granted, news, now)
		t.arm(now)
	default:
		t.ask(now)
	}
}

// trusted applies the rule. The wall clock has a say because the monotonic
// one stands still while the machine is suspended.
func (t *Ticket) trusted(now time.Time) bool {
	lease := t.TTL - Margin(t.TTL)
	return now.Sub(t.confirmed) < lease && now.Round(0).Sub(t.confirmed.Round(0)) < lease
}

// alive reports whether the ticket still waits or holds. It ends a hold that
// is no longer trusted, so that nothing depends on the timer being punctual.
func (t *Ticket) alive(now time.Time) bool {
	if t.state == Granted && !t.trusted(now) {
		t.end(expired(t.err))
	}
	return t.state < Ended
}

func (t *Ticket) enter(state State, answer script.Answer, now time.Time) {
	t.state, t.answer, t.answered = state, answer, now
	t.signal()
}

func (t *Ticket) end(err error) {
	t.state, t.err = Ended, err
	t.timer.Stop()
	t.engine.forget(t)
	t.signal()
	if t.holder != nil {
		go t.holder.Lost(err)
	}
}

func (t *Ticket) signal() { wake.Signal(t.wake) }
