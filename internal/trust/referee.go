package trust

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Referee is who can say that a master has not been replaced.
type Referee int

// The referees.
const (
	Nobody    Referee = iota // hosted, or failed over by hand: time alone
	Sentinels                // they vouch in their hellos
	Cluster                  // a majority of masters still answers it
	Unheard                  // there may be one, but it cannot be asked: a longer time
)

// A Sentinel cut off with the master is alone, unless a majority went with it.
const mostSentinelsNeeded = 2

// referee is the evidence that the master is still the master.
type referee struct {
	unheard bool
	refused time.Time // when this user was last refused the Sentinels' hellos

	cluster  bool
	majority time.Time // a majority of the cluster's masters has answered since

	sentinels, mostSentinels int // subscribed now, and ever
	recordedSentinels        int
	hellos                   map[string]hellos
	vetoed                   time.Time
	namesDiffer              bool // they call by address a replica that the master calls by name
}

// hellos is the last two hellos of one Sentinel.
type hellos struct {
	text, master string
	before, last time.Time // before is zero unless they are identical
}

// Referee returns who must confirm the master.
func (r *Replicas) Referee() Referee {
	switch {
	case r.referee.unheard:
		return Unheard
	case r.referee.cluster:
		return Cluster
	case r.referee.mostSentinels > 0:
		return Sentinels
	}
	return Nobody
}

// SetUnheard takes in whether the referee, if any, is beyond asking.
func (r *Replicas) SetUnheard(unheard bool) { r.referee.unheard = unheard }

// SeeSentinels takes in how many Sentinels are connected to the master.
func (r *Replicas) SeeSentinels(n int) {
	r.referee.sentinels = n
	r.referee.mostSentinels = max(r.referee.mostSentinels, min(n, mostSentinelsNeeded))
}

// SeePongs takes in when each of the cluster's masters last answered this one,
// itself included.
func (r *Replicas) SeePongs(pongs []time.Time) {
	r.referee.cluster = true
	if len(pongs) > 0 {
		r.referee.majority = slices.SortedFunc(slices.Values(pongs), time.Time.Compare)[(len(pongs)-1)/2]
	}
}

// Hear takes in a Sentinel's hello, and returns the address of the master in it. A hello is:
// ip,port,id,current epoch,name,master's ip,master's port,config epoch.
func (r *Replicas) Hear(now time.Time, hello string) (master string) {
	words := strings.Split(hello, ",")
	if len(words) != 8 {
		return ""
	}
	earlier, heard := r.referee.hellos[words[2]], hellos{text: hello, master: words[5] + ":" + words[6], last: now}
	namesReplica := slices.ContainsFunc(r.members, func(m *member) bool { return probe.Announced(m.Addr) == heard.master })
	// A master that booted as one may not know its replicas. But no failover can be to it, so any is away from it.
	failedOver := !r.config.Promoted && earlier.master != "" && earlier.master != heard.master
	if namesReplica || failedOver {
		r.referee.vetoed = now
	}
	r.referee.namesDiffer = isIP(words[5]) && slices.ContainsFunc(r.members, func(m *member) bool {
		colon := strings.LastIndexByte(m.Addr, ':')
		return colon >= 0 && !isIP(m.Addr[:colon])
	})
	if earlier.text == hello {
		heard.before = earlier.last
	}
	if r.referee.hellos == nil {
		r.referee.hellos = map[string]hellos{}
	}
	r.referee.hellos[words[2]] = heard
	return heard.master
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// vouch reports whether enough Sentinels have lately, and twice since the given
// time, said the same thing, with none of them naming a replica as the master.
func (r *referee) vouch(now, since time.Time) bool {
	vouching := 0
	for _, h := range r.hellos {
		gap := h.last.Sub(h.before)
		if h.before.After(since) && timing.HelloLeast <= gap && gap <= timing.HelloMost && now.Sub(h.last) <= timing.HelloMost {
			vouching++
		}
	}
	return vouching >= max(r.mostSentinels, r.sentinels/2+1) && now.Sub(r.vetoed) >= timing.Veto
}

// latest returns the latest of a time that each missing replica has.
func (r *Replicas) latest(of func(*member) time.Time) (at time.Time) {
	for _, m := range r.members {
		if m.Standing == probe.Missing {
			at = wake.Later(at, of(m))
		}
	}
	return at
}

// earliest returns when the missing replicas may be dropped, if the referee agrees.
func (r *Replicas) earliest() time.Time {
	since := r.latest(func(m *member) time.Time { return m.gone })
	var at time.Time
	switch r.Referee() {
	case Nobody:
		at = since.Add(timing.NoReferee)
	case Sentinels:
		at = r.noticed.Add(timing.SentinelNews)
	case Cluster:
		at = r.noticed.Add(timing.ClusterNews)
	case Unheard:
		at = since.Add(timing.LastReplica)
	}
	// Where names differ, a hello that names a promoted replica would pass for one that names the master.
	if r.count(is(probe.Counts)) == 0 || r.referee.namesDiffer {
		at = wake.Later(at, since.Add(timing.LastReplica))
	}
	return at
}

// Settle drops the missing replicas if the master is confirmed.
func (r *Replicas) Settle(now time.Time) {
	if !r.Short() {
		return
	}
	earliest := r.earliest()
	switch referee := r.Referee(); {
	case now.Before(earliest):
	case referee == Sentinels && !r.referee.vouch(now, r.noticed):
	case referee == Cluster && !r.referee.majority.After(wake.Later(r.noticed, earliest.Add(-timing.PongAge))):
	default:
		for _, m := range r.members {
			if m.Standing == probe.Missing {
				m.set(probe.Dropped, now)
			}
		}
		r.referee.hellos = nil
	}
}

// shortfall is the pause after a write that too few replicas have.
func (r *Replicas) shortfall(now time.Time, acked, needed int) *Pause {
	p := &Pause{Reason: ReplicaMissing, Text: fmt.Sprintf("%d of %d replicas acknowledged within AckTimeout; ", acked, needed)}
	if missing := r.addrs(is(probe.Missing)); slices.Contains(missing, unconfirmed) && acked >= r.config.Minimum {
		p.Text = "a replica may have been promoted while the master was down; "
	}
	if acked < r.config.Minimum {
		p.Text += "the option Replicas asks for more"
		return p
	}
	earliest := r.earliest()
	switch r.Referee() {
	case Sentinels:
		p.Text += "waiting for the Sentinels to confirm the master"
	case Cluster:
		p.Text += "waiting for the cluster to confirm the master"
	default:
		p.Text += "waiting in case the master has been replaced"
		p.Until = earliest
	}
	if now.Before(earliest.Add(timing.HelloMost)) { // by when a referee that agrees has said so
		p.Recheck = wake.Later(earliest, now.Add(timing.ConfirmEvery))
		p.Brief = r.noticed.Sub(r.latest(func(m *member) time.Time { return m.Since })) >= timing.LastReplica
	}
	return p
}
