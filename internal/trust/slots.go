package trust

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/wake"
)

// Slots is what is known of a cluster master's slots. It is never changed once it is in a View.
//
// Two things about a slot only the other masters can tell. It may have come from one that has
// forgotten leases, whose pause then goes with it. And a promoted replica knows nothing of its
// former master's open migrations, so it would grant again the locks that have moved already.
type Slots struct {
	*probe.Cluster

	settled  slot.Set  // those whose former masters' losses are known
	verified bool      // it knows of every migration of its slots
	disputed *slot.Set // if not: those that another master is taking; nil until they have been asked
	unasked  error     // why they could not be, the last time
}

// ErrSlotMoved says that a lock is not in the slots that its master was last seen to have.
var ErrSlotMoved = errors.New("the lock's slot has just moved")

// takeSlots takes in a full survey.
func (m *Master) takeSlots(f *probe.Facts) {
	if f.Cluster == nil || f.Server.RunID == "" {
		m.slots = nil
		return
	}
	s := &Slots{Cluster: f.Cluster, verified: f.Server.Promoted != probe.Yes || m.policy.Replicas == 0 && m.policy.RestartGrace == 0}
	if f.Imported == probe.No && f.Server.Promoted != probe.Yes || m.policy.RestartGrace == 0 {
		s.settled = s.Slots
	}
	if before := m.slots; before != nil {
		s.keepSettled(before.settled, before.Epoch)
		s.verified, s.disputed, s.unasked = s.verified || before.verified, before.disputed, before.unasked
	}
	switch {
	case isOwnNote(f):
		s.keepSettled(f.Note.Settled, f.Note.Epoch)
		s.verified = s.verified || f.Note.Verified
	case f.Server.Promoted == probe.Yes && f.Note.ReplID == f.Server.FormerID:
		s.keepSettled(f.Note.Settled, s.Epoch) // its promotion has raised the epoch
	}
	m.slots = s
}

// keepSettled takes over the slots that were settled under an earlier epoch, and are still here.
func (s *Slots) keepSettled(settled slot.Set, epoch int64) {
	// A master takes a new epoch when it gains a slot. If none is new, one has been away and has come back.
	kept := settled.Within(s.Slots)
	if epoch == s.Epoch || kept != s.Slots {
		s.settled = s.settled.With(kept)
	}
}

func (m *Master) onPeersAsked(in PeersAsked) {
	if in.Term != m.term || m.slots == nil {
		return
	}
	s := *m.slots
	m.slots, s.unasked = &s, in.Err
	if in.Err != nil {
		return
	}
	// Slots that have come since the others were asked must wait for the next time.
	gained := s.Slots.Within(in.Slots.Slots).Without(s.settled)
	var taken slot.Set
	for _, peer := range in.Peers {
		for _, loss := range peer.History.Losses {
			m.inherit(loss, gained)
		}
		if loss, found := m.lossOnFormerMaster(peer.History.Server); found && !s.verified && !peer.Assigned {
			m.inherit(loss, gained) // which is empty if the former master has left a note
		}
		if strays := in.Strays[peer]; !s.verified {
			taken = taken.With(strays.Ours)
			// To wait for keys that may be anybody's to come back could take for ever.
			m.inherit(probe.Loss{At: m.strandedBy(peer), By: probe.Restart}, strays.Perhaps)
		}
		if other := peer.Slots; other != nil && other.ID != s.ID {
			taken = taken.With(other.Importing)
			if other.Epoch > s.Epoch { // the move is complete, and this master has yet to hear of it
				taken = taken.With(other.Slots)
			}
		}
	}
	s.settled = s.settled.With(gained)
	if !s.verified {
		disputed := taken.Within(s.Slots).Without(s.Migrating)
		s.disputed, s.verified = &disputed, disputed.Len() == 0
	}
}

// strandedBy returns by when a migration to a peer's shard had broken off. No lease that had moved can have been renewed since.
func (m *Master) strandedBy(peer *View) time.Time {
	if peer.History.Server.Replica {
		return m.signs.reached
	}
	return wake.Sooner(m.signs.reached, peer.Reached)
}

// inherit takes in another master's loss, for the slots that may have come from it.
func (m *Master) inherit(loss probe.Loss, gained slot.Set) {
	if loss.Slots != nil {
		gained = gained.Within(*loss.Slots)
	}
	if gained.Len() > 0 {
		loss.Slots = &gained
		m.hearOf(loss)
	}
}

// Unclear returns the slots in which to look for keys on another node. One that has been promoted
// too, or is about to be, knows no more than this master that its shard was importing them.
func (s *Slots) Unclear(node probe.Node, peer *View) (unclear slot.Set) {
	server := &peer.History.Server
	if promoted := !server.Replica && server.Promoted != probe.No; s.verified || !promoted && !node.Heir {
		return unclear
	}
	unclear = cmp.Or(s.disputed, &s.Slots).Without(s.Migrating)
	if peer.Slots != nil { // it may be the former master, and not know that yet
		unclear = unclear.Without(peer.Slots.Slots)
	}
	return unclear
}

// Unverified returns why no call may touch a slot here, until the other masters have been asked again.
func (s *Slots) Unverified(n int) error {
	switch {
	case s.verified || !s.Slots.Has(n):
		return nil
	case s.disputed == nil:
		return fmt.Errorf("the master has been promoted, and the others must say which of its slots they are importing: %s", s.cause())
	case s.disputed.Has(n):
		return fmt.Errorf("slot %d was moving to another master when this one was promoted, so its keys may be on either; "+
			"finish the move, as redis-cli --cluster fix does", n)
	}
	return nil
}

// Unsettled returns why nobody may enter a lock in a slot, until the other masters have been asked.
func (s *Slots) Unsettled(n int) error {
	switch {
	case s.settled.Has(n):
		return nil
	case s.Slots.Has(n):
		return fmt.Errorf("slot %d may have come from a master that has restarted, so the others must be asked: %s", n, s.cause())
	}
	return ErrSlotMoved
}

// cause is only text, since another master's error is not the call's own.
func (s *Slots) cause() string { return cmp.Or(s.unasked, ErrSlotMoved).Error() }
