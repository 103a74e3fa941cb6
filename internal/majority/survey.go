package majority

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Survey is one lock as each server showed it.
//
// A ticket that only a minority has may still hold the lock: a server that
// lacks it is a witness against it only if that server would remember it. So an
// owner may hold if its servers make a majority together with those that are
// silent, have restarted since it was granted, or may have dropped it early.
type Survey struct {
	Began     time.Time          // before any server was asked
	View      *View              // made after the last has answered
	Snapshots []*script.Snapshot // by server; nil if it has not answered
}

// owner is what all servers show of one owner.
type owner struct {
	id      string
	on      []*script.Member // by server; nil where it has no ticket
	granted time.Time        // at the earliest; zero if it only waits
	runs    []string         // on which it holds, by its own account
	broken  bool             // a server has a record of its Break
}

// owners lists them as the servers do, in the servers' order.
func (s *Survey) owners() []*owner {
	var all []*owner
	byID := map[string]*owner{}
	for _, i := range s.View.Order {
		for m := range s.members(i) {
			p := &s.Snapshots[i].Members[m]
			if byID[p.Owner] == nil {
				byID[p.Owner] = &owner{id: p.Owner, on: make([]*script.Member, len(s.Snapshots))}
				all = append(all, byID[p.Owner])
			}
			o := byID[p.Owner]
			o.on[i], o.runs = p, append(o.runs, p.Runs...)
			if o.holdsOn(i) {
				o.granted = wake.Sooner(o.granted, s.Began.Add(-max(p.Age, p.Kept.Age)))
			}
		}
	}
	for _, snapshot := range s.Snapshots {
		if snapshot == nil {
			continue
		}
		for _, id := range snapshot.Broken {
			if byID[id] != nil {
				byID[id].broken = true
			}
		}
	}
	return all
}

func (s *Survey) members(server int) []script.Member {
	if s.Snapshots[server] == nil {
		return nil
	}
	return s.Snapshots[server].Members
}

// holdsOn counts a copy of a MinHold even while it waits for room, since its original was granted.
func (o *owner) holdsOn(server int) bool {
	p := o.on[server]
	return p != nil && (p.Token != 0 || p.Kept.ID != "")
}

func (o *owner) has(is func(*script.Member) bool) bool {
	return slices.ContainsFunc(o.on, func(p *script.Member) bool { return p != nil && is(p) })
}

// mayHold applies the rule.
func (s *Survey) mayHold(o *owner) bool {
	if o.broken || o.granted.IsZero() {
		return false
	}
	possible, younger := 0, 0
	for i, server := range s.View.Servers {
		switch {
		case s.Snapshots[i] == nil || o.holdsOn(i) || s.mayForget(i):
			possible++
		case server.Started.After(o.granted):
			younger++
		}
	}
	return possible+max(younger, s.replacedRuns(o)) >= Of(len(s.Snapshots))
}

// mayForget reports whether a server that has answered may have evicted a ticket, or let it expire early.
// The View may be a second old, so it takes the replies themselves to show a clock that has just leapt.
func (s *Survey) mayForget(server int) bool {
	behind := 0
	for _, other := range s.Snapshots {
		if other != nil && !other.Time.IsZero() && s.Snapshots[server].Time.Sub(other.Time) > timing.ClocksApart {
			behind++
		}
	}
	return s.View.Servers[server].Unfit != nil || behind >= Of(len(s.Snapshots))
}

// replacedRuns counts the runs that an owner relies on, and that another has
// replaced. That needs no clock, whereas a server's age is wrong after a step of its clock.
func (s *Survey) replacedRuns(o *owner) int {
	gone := slices.Compact(slices.Sorted(slices.Values(o.runs)))
	silent, lacking := 0, 0
	for i, server := range s.View.Servers {
		at := slices.Index(gone, script.ShortRunID(server.RunID))
		switch {
		case at >= 0:
			gone = slices.Delete(gone, at, at+1)
		case s.Snapshots[i] == nil || !o.holdsOn(i) && s.mayForget(i): // it may be one of them, and is counted already
			silent++
		case !o.holdsOn(i):
			lacking++
		}
	}
	return min(len(gone)-silent, lacking)
}

// Blocker is an owner that may hold a lock, although a majority has granted it to another.
type Blocker struct {
	TimeLeft time.Duration
	Fresh    bool // it may be a rival that is about to give its ticket back
}

// Blocker returns the owner that the request must wait for, or nil.
func (s *Survey) Blocker(r *script.Request) *Blocker {
	for _, o := range s.owners() {
		if o.id == r.Owner.ID || !s.mayHold(o) {
			continue
		}
		blocker := Blocker{Fresh: s.Began.Sub(o.granted) < timing.Skip}
		shares := false
		for i, p := range o.on {
			if o.holdsOn(i) {
				blocker.TimeLeft = max(blocker.TimeLeft, p.TimeLeft)
				shares = shares || s.Snapshots[i].Kind == r.Kind && p.Weight <= r.Limit-r.Weight
			}
		}
		if !shares {
			return &blocker
		}
	}
	return nil
}

// HasMinHold reports whether a server keeps the lock for a MinHold.
func (s *Survey) HasMinHold() bool { return slices.ContainsFunc(s.owners(), (*owner).isKept) }

func (o *owner) isKept() bool { return o.has(func(p *script.Member) bool { return p.Kept.ID != "" }) }

// Copy is a MinHold that a server lacks.
type Copy struct {
	To     int
	Kind   script.Kind
	Member script.Member
}

// Copies returns what brings each MinHold that may hold to every server that answers.
// Nobody else would, since its holder may have left.
func (s *Survey) Copies() (copies []Copy) {
	for _, o := range s.owners() {
		from := o.longestKept()
		// A copy lasts a round trip longer than its original, so copies of copies must stop before the end.
		if from < 0 || o.on[from].Kept.TimeLeft < timing.Absent || !s.mayHold(o) {
			continue
		}
		for i, p := range o.on {
			if s.Snapshots[i] != nil && (p == nil || p.Kept.ID == "") {
				copies = append(copies, Copy{To: i, Kind: s.Snapshots[from].Kind, Member: *o.on[from]})
			}
		}
	}
	return copies
}

// longestKept returns the server that keeps the owner's MinHold for longest, or -1.
func (o *owner) longestKept() int {
	server, longest := -1, time.Duration(0)
	for i, p := range o.on {
		if p != nil && p.Kept.TimeLeft > longest {
			server, longest = i, p.Kept.TimeLeft
		}
	}
	return server
}

// Broken returns the owners whose MinHold has been broken, but is still on some
// server. An owner with any other ticket may yet be gathering its majority.
//
// The servers are not read at one moment, so a MinHold that is being taken can
// look the same. It is broken only if a later Survey says so too.
func (s *Survey) Broken() (ids []string) {
	for _, o := range s.owners() {
		hasLeft := !o.has(func(p *script.Member) bool { return p.Kept.Count < p.Count })
		if o.broken || o.isKept() && hasLeft && !s.mayHold(o) {
			ids = append(ids, o.id)
		}
	}
	return ids
}
