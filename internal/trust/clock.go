package trust

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/timing"
)

// Clock is one reading of a master's clock, which was taken between two local times.
type Clock struct {
	Sent, Received time.Time
	Remote         time.Time
}

// Most returns the latest that the master's clock can show, unless it has
// jumped. The wall clock has a say because the monotonic one stops in a suspend.
func (c Clock) Most(now time.Time) time.Time {
	elapsed := max(now.Sub(c.Sent), now.Round(0).Sub(c.Sent.Round(0)))
	return c.Remote.Add(elapsed + elapsed/timing.Drift)
}

func (c Clock) least(now time.Time) time.Time {
	elapsed := now.Sub(c.Received)
	return c.Remote.Add(elapsed - elapsed/timing.Drift)
}

// SeeClock takes in a reading. A jump forward expires leases early, and after
// one back the Floor is ahead of the master's clock.
func (m *Memory) SeeClock(c Clock) {
	if c.Sent.Before(m.clock.Sent) {
		return
	}
	if !m.clock.Remote.IsZero() {
		if jump := c.Remote.Sub(m.clock.Most(c.Received)); jump > timing.ClockNoise {
			m.jumped(Erasure{m.unwatched(c.Received), jump})
		}
		m.SeeToken(m.clock.least(c.Sent).UnixMicro())
	}
	m.clock, m.heard = c, c.Received
}

// jumped adds up the jumps that one lease may have met.
func (m *Memory) jumped(jump Erasure) {
	m.jumps = append(slices.DeleteFunc(m.jumps, func(old Erasure) bool { return jump.At.Sub(old.At) >= timing.DefaultTTL }), jump)
	total := Erasure{At: jump.At}
	for _, recent := range m.jumps {
		total.By += recent.By
	}
	m.erase(total)
}

// Ceiling returns the highest token that the master can have issued by now
// without a jump of its clock, or 0 if its clock is unknown.
func (m *Memory) Ceiling(now time.Time) int64 {
	if m.clock.Remote.IsZero() {
		return 0
	}
	return m.clock.Most(now).Add(timing.ClockNoise).UnixMicro()
}

// SeeToken takes in a token that was used.
func (m *Memory) SeeToken(token int64) { m.highest = max(m.highest, token) }

// Floor returns what the next token must exceed.
func (m *Memory) Floor(now time.Time) int64 {
	if m.clock.Remote.IsZero() {
		return 0
	}
	return max(m.highest, m.clock.least(now).UnixMicro())
}
