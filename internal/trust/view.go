package trust

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// View is all that a call needs to know of a master. It is never changed, so any goroutine may read it.
type View struct {
	Term    int // a reply that arrives in a later term than its request left in counts for nothing
	History History
	Former  []History // the masters that were at its address before
	Reached time.Time // when any Client first reached the server
	Met     bool      // the server has described itself since it was last idle
	Err     error     // why the latest survey failed

	// InfoFailed says that calls go on without INFO, which the user can do without. The server may hang up on it, or may have been down.
	InfoFailed bool

	Memory   probe.Memory
	MayEvict bool // so keys must have no TTL

	ListedBy     probe.Question // how a write is to learn which replicas have it
	Needed       int            // how many replicas must have a write
	Acks         int            // and how many to wait for
	ReplicaPause *Pause

	Slots    *Slots // nil outside a cluster
	Assigned bool   // it was given its first slots in this run, as in a new cluster

	Notices     []string // the channels to be subscribed to
	WantsHellos bool
	WritableKey string // one that is ours and that the master serves, if any is known

	Description Description

	policy   *Policy
	surveyed time.Time // zero if the View is good for nothing
	lasts    time.Duration

	counted, exempt []string
	onlyReplicas    time.Time
	followsNamed    bool // it is a replica of the master that the Sentinels name

	signsDue      time.Time // zero once the search for signs of a restart is over
	anyAge        bool      // and it applies however old the process is
	awaitsReplica time.Time // until when
}

func (m *Master) makeView() View {
	v := View{
		Term: m.term, History: m.history, Former: slices.Clone(m.former), Reached: m.signs.reached, Err: m.failure, Slots: m.slots, Notices: m.notices(),
		policy: &m.policy, lasts: timing.StaleAfter, onlyReplicas: m.onlyReplicas,
	}
	if m.latest == nil {
		return v
	}
	if m.trusted && !m.polling.awaitsWrites {
		v.surveyed = m.latest.Clock.Sent
	}
	v.Met, v.Memory, v.Assigned = !m.asleep, m.full.Memory, m.full.Assigned == probe.Yes
	if m.latest.Answered(probe.AskMemory) {
		v.Memory = m.latest.Memory
	}
	v.Description = m.describe(v.Memory)
	// A server that does not say may evict, as most hosted ones do.
	v.MayEvict = v.Memory.EvictsVolatile == probe.Yes || v.Memory.EvictsVolatile == probe.Unknown && !m.policy.AllowEviction
	if !m.watches() {
		v.lasts += timing.FullPollEvery
		v.InfoFailed = m.infoFailed()
		return v
	}
	m.viewReplicas(&v)
	v.WantsHellos = v.WantsHellos || !m.onlyReplicas.IsZero()
	v.followsNamed = m.namedMaster != "" && m.namedMaster == m.latest.Server.Following
	if !m.signs.over {
		v.signsDue, v.awaitsReplica = m.signs.due(), m.awaitsReplica()
		// A promoted master without a note may have been copied from one that had lost everything.
		v.anyAge = m.history.Server.Promoted == probe.Yes && m.keeps(probe.AskNote, probe.WriteNote)
	}
	return v
}

// upsets reports whether what tickets were told under an earlier View may no longer hold, or they may now go on.
func (v *View) upsets(before *View) bool {
	if v.History.Server.Replica {
		return false
	}
	if !before.Met && before.Term == 0 { // no ticket has been told anything yet
		return before.Err != nil && v.Err == nil
	}
	lostSlots := v.Slots != nil && before.Slots != nil && v.Slots != before.Slots && before.Slots.Slots.Within(v.Slots.Slots) != before.Slots.Slots
	return v.Term != before.Term || v.MayEvict != before.MayEvict || lostSlots ||
		before.Err != nil && v.Err == nil ||
		before.Needed == 0 && v.Needed > 0 ||
		before.ReplicaPause != nil && v.ReplicaPause == nil
}

// Fresh reports whether calls may go by the View. The wall clock has a say
// because the monotonic one stops while a machine is suspended.
func (v *View) Fresh(now time.Time) bool {
	return !v.surveyed.IsZero() && now.Sub(v.surveyed) < v.lasts && now.Sub(v.surveyed.Round(0)) < v.lasts
}

// ErrReplica says that the server is no master.
var ErrReplica = errors.New("the server is a replica")

// NotMaster returns the error for a call that has reached a replica.
func (v *View) NotMaster(now time.Time) error {
	switch {
	case v.onlyReplicas.IsZero() || now.Sub(v.onlyReplicas) < timing.StaleSentinel:
		return ErrReplica // a Sentinel that has been away names a former master for a moment
	case v.followsNamed:
		return fmt.Errorf("%w: Sentinel gives this client a replica; locks need one without ReplicaOnly", ErrUnsuitable)
	}
	return fmt.Errorf("%w: either the Sentinels take it for the master, or this client is ReplicaOnly", ErrReplica)
}

// Prefers reports whether a server that a new connection leads to is to be used in place of the View's.
// Sentinels learn of a failover one by one, so it may also be the master before it, or a replica.
func (v *View) Prefers(other probe.Server) bool {
	present := v.History.Server
	return other.RunID != present.RunID && !other.Replica && !continues(present, other)
}

// Floor returns what the next token must exceed, or 0 if the master's clock is unknown.
// It is current unless an earlier step of the clock has left tokens ahead of that.
func (v *View) Floor(now time.Time, highestUsed int64) (floor int64, current bool) {
	clock := &v.History.Clock
	if clock.Remote.IsZero() {
		return 0, false
	}
	floor = max(highestUsed, v.History.Highest, clock.Earliest(now).UnixMicro())
	return floor, floor <= clock.Latest(now).UnixMicro()
}

// Ceiling returns the highest token that the master can have issued by now
// without a jump of its clock, or 0 if its clock is unknown.
func (v *View) Ceiling(now time.Time) int64 {
	if v.History.Clock.Remote.IsZero() {
		return 0
	}
	return v.History.Clock.Latest(now).Add(timing.ClockNoise).UnixMicro()
}

// Evicts returns an error if the master may drop a held lock, and the user has not accepted that.
func (v *View) Evicts() error {
	if !v.Memory.EvictsAny || v.policy.AllowEviction {
		return nil
	}
	return fmt.Errorf("%w: under maxmemory-policy %s it may evict a held lock or a Value; "+
		"set noeviction or a volatile policy, or accept the risk with AllowEviction", ErrUnsuitable, v.Memory.Policy)
}

// Entrant is a would-be holder.
type Entrant struct {
	TTL, Notice time.Duration
	Slot        int // of its lock, on a cluster; negative for any lock
}

// Admit returns nil if the entrant may become a holder now. A holder whose lease the master
// has forgotten may not know it yet, so nobody enters until that lease would have run out.
func (v *View) Admit(now time.Time, e Entrant) *Pause {
	if v.History.Server.Replica { // it grants nothing, and its losses are for its successor to inherit
		return nil
	}
	if !v.awaitsReplica.IsZero() {
		text := "the master has just started, and has Sentinels but no replica; waiting for one, in case it has been promoted"
		if v.History.Server.Promoted == probe.Yes {
			text = "the master was promoted, and has no trace of earlier locks; waiting for its former master, in case that had restarted"
		}
		return &Pause{Reason: Restarted, Text: text, Until: v.awaitsReplica, Recheck: now.Add(timing.PollEvery), Brief: now.Before(v.signsDue)}
	}
	if v.policy.RestartGrace == 0 {
		return nil
	}
	var pause *Pause
	for _, loss := range v.History.Losses {
		pause = v.longer(pause, loss, now, e)
	}
	pause = v.longer(pause, v.History.OwnLoss, now, e)
	if pause != nil {
		return pause
	}
	young := now.Sub(v.History.Server.Started) < v.grace(e, timing.Young)
	if v.signsDue.IsZero() || !young && !v.anyAge {
		return nil
	}
	return &Pause{
		Reason: Restarted, Until: v.signsDue, Recheck: wake.Later(v.signsDue, now.Add(timing.TryAgain)), Brief: true,
		Text: "the master has just started; waiting a second for signs of a restart, which RestartGrace(0) turns off",
	}
}

// grace returns how long the leases that a master has forgotten may last.
func (v *View) grace(e Entrant, othersTTL time.Duration) time.Duration {
	if v.policy.RestartGrace != Auto {
		return v.policy.RestartGrace
	}
	return max(e.TTL, othersTTL)
}

// longer returns the pause that a loss costs the entrant, if that ends after the given one.
func (v *View) longer(pause *Pause, loss probe.Loss, now time.Time, e Entrant) *Pause {
	if loss.By <= e.Notice { // holders were told before even the early end of their leases
		return pause
	}
	if loss.Slots != nil && (e.Slot < 0 || !loss.Slots.Has(e.Slot)) {
		return pause
	}
	until := loss.At.Add(v.grace(e, loss.TTL))
	if !now.Before(until) || pause != nil && !until.After(pause.Until) {
		return pause
	}
	pause = &Pause{Reason: Restarted, Text: "the master has restarted", Until: until, Recheck: until, TTL: e.TTL}
	if loss.By != probe.Restart {
		pause.Reason, pause.Text = ClockJumped, fmt.Sprintf("the master's clock has jumped forward by %v", loss.By.Round(time.Millisecond))
	}
	if loss.Slots != nil {
		pause.Text = "the lock's slot has moved, and before that " + pause.Text
	}
	pause.Text += ", and leases that it forgot may still be running; new holders wait for the longest TTL in use, or for RestartGrace"
	return pause
}

// Confirms reports whether a write plainly counts. If not, only a Step can judge it.
func (v *View) Confirms(w Wait) bool {
	if v.ReplicaPause != nil {
		return false
	}
	if !w.Waited {
		return !slices.ContainsFunc(v.counted, func(addr string) bool { return !answers(w.Find(addr), v.policy.AckTimeout) })
	}
	catchesUp := func(r probe.Replica) bool {
		return w.has(r.Addr) && !slices.Contains(v.counted, r.Addr) && !slices.Contains(v.exempt, r.Addr)
	}
	return w.Acked >= v.Needed && !slices.ContainsFunc(w.Replicas, catchesUp) &&
		!slices.ContainsFunc(v.counted, func(addr string) bool { return !w.has(addr) })
}

// Confirmed returns an offset that every counted replica has. Where none counts, whatever the master has is confirmed.
func (v *View) Confirmed(list probe.List) int64 { return confirmed(v.counted, list) }

func confirmed(counted []string, list probe.List) int64 {
	offset := list.Offset
	for _, addr := range counted {
		offset = min(offset, list.Find(addr).Offset)
	}
	return offset
}
