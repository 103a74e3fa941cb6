package simredis

import (
	"fmt"
	"slices"
	"time"
)

// TCP sends a lost packet again after a pause that doubles each time.
const (
	firstResend    = 200 * time.Millisecond
	firstSYNResend = time.Second
	longestResend  = 4 * time.Second
)

// Host is a machine.
type Host struct {
	Name  string
	Delay time.Duration // added to each packet from or to it

	ip   string
	skew time.Duration // of its clock
	off  bool
}

func (h *Host) String() string { return h.Name }

// NewHost adds a machine.
func (w *World) NewHost(name string) *Host { return &Host{Name: name, ip: w.newIP()} }

func (w *World) newIP() string {
	w.hosts++
	return fmt.Sprintf("127.1.%d.%d", w.hosts/256, w.hosts%256)
}

// cut loses the packets between two groups of hosts.
type cut struct {
	side, others []*Host // no others means all the rest
	from, until  time.Duration
}

func (c *cut) separates(a, b *Host) bool {
	if c.others == nil {
		return slices.Contains(c.side, a) != slices.Contains(c.side, b)
	}
	return slices.Contains(c.side, a) && slices.Contains(c.others, b) ||
		slices.Contains(c.side, b) && slices.Contains(c.others, a)
}

// Cut loses all packets between side and others for d. If others is nil, it is all the rest.
func (w *World) Cut(side, others []*Host, d time.Duration) {
	w.cuts = append(w.cuts, &cut{side, others, w.Now(), w.Now() + d})
}

// WasCut reports whether a Cut separated two hosts at any moment between two times.
func (w *World) WasCut(a, b *Host, from, until time.Duration) bool {
	return slices.ContainsFunc(w.cuts, func(c *cut) bool {
		return c.from <= until && from < c.until && c.separates(a, b)
	})
}

func (w *World) reaches(a, b *Host) bool {
	now := w.Now()
	return !a.off && !b.off && !w.WasCut(a, b, now, now)
}

// stream is one direction of a TCP connection. What it carries arrives late or never, but in order.
type stream struct {
	world    *World
	from, to *Host
	queue    []packet
	lag      time.Duration // beyond the network's
	pause    time.Duration // before the first in the queue is sent again
}

type packet struct {
	due    time.Duration
	arrive func()
}

func (w *World) newStream(from, to *Host) *stream {
	return &stream{world: w, from: from, to: to, pause: firstResend}
}

func (s *stream) send(arrive func()) {
	w := s.world
	delay := w.Between(w.Latency/2, w.Latency*3/2) + s.from.Delay + s.to.Delay + s.lag
	s.queue = append(s.queue, packet{w.Now() + delay, arrive})
	if len(s.queue) == 1 {
		w.After(delay, s.deliver)
	}
}

func (s *stream) deliver() {
	if len(s.queue) == 0 {
		return
	}
	if !s.world.reaches(s.from, s.to) {
		s.world.After(s.pause, s.deliver)
		s.pause = min(2*s.pause, longestResend)
		return
	}
	first := s.queue[0]
	s.queue, s.pause = slices.Delete(s.queue, 0, 1), firstResend
	if len(s.queue) > 0 {
		s.world.After(max(s.queue[0].due-s.world.Now(), 0), s.deliver)
	}
	first.arrive()
}

// discard forgets what is on its way, as a machine does when it loses power.
func (s *stream) discard() { s.queue = nil }
