package trust

import (
	"slices"
	"strings"

	"github.com/guard/guard/internal/probe"
)

// Description is what a View says of a master for people to read. No call goes by it.
type Description struct {
	Software    string
	Protections []Protection // none for a replica
	Replicas    []probe.Entry
}

// Hazard is a way for a master to lose a held lock.
type Hazard string

// The hazards.
const (
	Failover Hazard = "failover"
	Restart  Hazard = "restart"
	Eviction Hazard = "eviction"
)

// Level is how far a protection goes.
type Level string

// The levels.
const (
	On      Level = "on"
	Partial Level = "partial"
	Off     Level = "off"
)

// Protection is how far locks are safe from one hazard.
type Protection struct {
	Against Hazard
	Level   Level
	Why     string // it is not On
}

func (m *Master) describe(memory probe.Memory) Description {
	d := Description{Software: m.full.Software()}
	if m.full.Server.Replica {
		return d
	}
	off, weak := append(m.waived(), m.blindSpots()...), m.weakSpots()
	if memory.EvictsVolatile == probe.Unknown { // as on many services, so it draws no warning
		off.add("Redis does not tell its maxmemory-policy, so an allkeys policy would go unnoticed; see that it has none", nil, Eviction)
	}
	if m.hellosRefused() {
		weak.add(m.unheardMessage(), nil, Failover)
	}
	for _, hazard := range []Hazard{Failover, Restart, Eviction} {
		p := Protection{Against: hazard, Level: On}
		if why := off.about(hazard); why != "" {
			p.Level, p.Why = Off, why
		} else if why := weak.about(hazard); why != "" {
			p.Level, p.Why = Partial, why
		}
		d.Protections = append(d.Protections, p)
	}
	d.Replicas = m.replicas.describe()
	return d
}

// waived returns the protections that the user has turned off.
func (m *Master) waived() (found gaps) {
	if m.policy.Replicas == 0 {
		found.add("Replicas(0) turns it off", nil, Failover)
	}
	if m.policy.RestartGrace == 0 {
		found.add("RestartGrace(0) turns it off", nil, Restart)
	}
	if m.policy.AllowEviction {
		found.add("AllowEviction turns it off", nil, Eviction)
	}
	return found
}

// about returns the message of the first gap that opens a hazard, or nothing.
func (g gaps) about(hazard Hazard) string {
	for _, gap := range g {
		if slices.Contains(gap.hazards, hazard) {
			return gap.Message
		}
	}
	return ""
}

// describe gives a replica whose address is not known an empty one.
func (r *Replicas) describe() (replicas []probe.Entry) {
	for _, m := range r.members {
		entry := m.Entry
		standsIn := strings.HasPrefix(m.Addr, unnamed)
		if m.Addr == unconfirmed || m.Standing == "" || standsIn && !m.counts() {
			continue
		}
		entry.Addr = probe.Announced(m.Addr)
		if standsIn || entry.Addr == probe.Hidden {
			entry.Addr = ""
		}
		replicas = append(replicas, entry)
	}
	return replicas
}
