package notify

import (
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/wake"
)

// Bells wakes waiters when another library announces a release.
type Bells struct {
	*Listener
	refused func(error)

	mu   sync.Mutex
	ears map[string]map[*Ear]bool // by channel
}

// Ear is one waiter's interest in a channel.
type Ear struct {
	bells   *Bells
	channel string
	wake    chan<- struct{}
	rung    atomic.Bool
}

// NewBells returns Bells that do nothing until Run.
func NewBells(rdb redis.UniversalClient, refused func(error)) *Bells {
	b := &Bells{refused: refused, ears: map[string]map[*Ear]bool{}}
	b.Listener = New(rdb, b)
	return b
}

// Listen signals wake whenever a release may have been announced on channel.
func (b *Bells) Listen(channel string, wake chan<- struct{}) *Ear {
	ear := &Ear{bells: b, channel: channel, wake: wake}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ears[channel] == nil {
		b.ears[channel] = map[*Ear]bool{}
	}
	b.ears[channel][ear] = true
	b.Add(channel)
	ear.ring() // for what was announced just before
	return ear
}

// Rung reports whether the bell has rung since it was last asked. A nil Ear hears nothing.
func (e *Ear) Rung() bool { return e != nil && e.rung.Swap(false) }

// Close stops listening.
func (e *Ear) Close() {
	if e == nil {
		return
	}
	b := e.bells
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.ears[e.channel], e); len(b.ears[e.channel]) == 0 {
		delete(b.ears, e.channel)
	}
	b.Remove(e.channel)
}

func (e *Ear) ring() {
	e.rung.Store(true)
	wake.Signal(e.wake)
}

// Message is part of Handler.
func (b *Bells) Message(channel, _ string) { b.Subscribed(channel) }

// Subscribed is part of Handler.
func (b *Bells) Subscribed(channel string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for ear := range b.ears[channel] {
		ear.ring()
	}
}

// Refused is part of Handler.
func (b *Bells) Refused(err error) { b.refused(err) }
