package notify

import (
	"sync"
	"sync/atomic"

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
	from    []*Announcements
	channel string
	wake    chan<- struct{}
	heard   atomic.Bool
}

// NewAnnouncements returns Announcements that do nothing until Run.
func NewAnnouncements(connect Connect, refused func(error)) *Announcements {
	a := &Announcements{refused: refused, interests: map[string]map[*Interest]bool{}}
	a.Listener = New(connect, a)
	return a
}

// Listen signals wake whenever something may have been announced on channel, on any of the servers.
func Listen(channel string, wake chan<- struct{}, from ...*Announcements) *Interest {
	interest := &Interest{from: from, channel: channel, wake: wake}
	for _, a := range from {
		a.add(interest)
	}
	interest.signal() // for what was announced just before
	return interest
}

func (a *Announcements) add(i *Interest) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.interests[i.channel] == nil {
		a.interests[i.channel] = map[*Interest]bool{}
	}
	a.interests[i.channel][i] = true
	a.Add(Topic{Channel: i.channel})
}

// Heard reports whether something was announced since it was last asked. A nil Interest hears nothing.
func (i *Interest) Heard() bool { return i != nil && i.heard.Swap(false) }

// Close stops listening.
func (i *Interest) Close() {
	if i == nil {
		return
	}
	for _, a := range i.from {
		a.remove(i)
	}
}

func (a *Announcements) remove(i *Interest) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.interests[i.channel], i)
	if len(a.interests[i.channel]) == 0 {
		delete(a.interests, i.channel)
	}
	a.Remove(Topic{Channel: i.channel})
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
func (a *Announcements) Refused(_ string, err error) { a.refused(err) }
