package notify

import (
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/wake"
)

// Announcements wakes waiters when another library announces a release.
type Announcements struct {
	*Listener
	refused func(error)

	mu        sync.Mutex
	interests map[string]map[*Interest]bool // by channel
}

// Interest is one waiter's interest in a channel.
type Interest struct {
	from    *Announcements
	channel string
	wake    chan<- struct{}
	heard   atomic.Bool
}

// NewAnnouncements returns Announcements that do nothing until Run.
func NewAnnouncements(rdb redis.UniversalClient, refused func(error)) *Announcements {
	a := &Announcements{refused: refused, interests: map[string]map[*Interest]bool{}}
	a.Listener = New(func(f func(redis.UniversalClient)) { f(rdb) }, a)
	return a
}

// Listen signals wake whenever a release may have been announced on channel.
func (a *Announcements) Listen(channel string, wake chan<- struct{}) *Interest {
	interest := &Interest{from: a, channel: channel, wake: wake}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.interests[channel] == nil {
		a.interests[channel] = map[*Interest]bool{}
	}
	a.interests[channel][interest] = true
	a.Add(channel)
	interest.signal() // for what was announced just before
	return interest
}

// Heard reports whether something was announced since it was last asked. A nil Interest hears nothing.
func (i *Interest) Heard() bool { return i != nil && i.heard.Swap(false) }

// Close stops listening.
func (i *Interest) Close() {
	if i == nil {
		return
	}
	a := i.from
	a.mu.Lock()
	defer a.mu.Unlock()
	if delete(a.interests[i.channel], i); len(a.interests[i.channel]) == 0 {
		delete(a.interests, i.channel)
	}
	a.Remove(i.channel)
}

func (i *Interest) signal() {
	i.heard.Store(true)
	wake.Signal(i.wake)
}

// Message is part of Handler.
func (a *Announcements) Message(channel, _ string) { a.Subscribed(channel) }

// Subscribed is part of Handler.
func (a *Announcements) Subscribed(channel string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for interest := range a.interests[channel] {
		interest.signal()
	}
}

// Refused is part of Handler.
func (a *Announcements) Refused(err error) { a.refused(err) }
