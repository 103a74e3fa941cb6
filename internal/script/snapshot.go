package script

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	inspect   = load("inspect.lua")
	breakLock = load("break.lua")

	// Reap takes one key, and deletes it if it is a lock that nobody holds or awaits.
	Reap = load("reap.lua")
)

// Snapshot is a lock at one moment, without its expired tickets.
type Snapshot struct {
	Kind    Kind
	Foreign time.Duration // the time left, if it is another library's lock
	Members []Member      // holders by token, then waiters in order
	Broken  []string      // in a Survey, the owners that were broken while they had a MinHold
	Time    time.Time     // on the server's clock
}

// Member is an owner that holds or waits, described by its oldest ticket.
type Member struct {
	ID                        string // the Owner's
	Owner, Host, Label        string
	PID, Count, Weight, Limit int
	Token                     int64    // 0 while it waits
	Stamp                     int64    // its token in a quorum, if that is recorded here
	Runs                      []string // those of its Stamp
	Passing                   bool     // its grant in a quorum may have gone on to later tokens
	Kept                      KeptTicket
	IsCandidate               bool
	Candidate                 string // encoded
	Age, TimeLeft             time.Duration

	// FirstExpiry is the time left of its shortest lease, if it has tickets that are not kept.
	FirstExpiry time.Duration

	Notes   []WaitNote // a holder's
	Callers int        // that a waiter's tickets stand for

	next string
}

// Inspect returns the call that reads a lock. ParseSnapshot reads its reply.
// With durable, it reads only what no failover will undo.
func Inspect(key string, durable bool) Call {
	call := Call{Script: inspect, Keys: 1, Args: []string{key}}
	if durable {
		call.Ack = AckRead
	}
	return call
}

// Break returns the call that ends the holds up to a token, or only that one.
// If its reply is not Done, it is not known yet who is inside.
func Break(key string, token int64, only bool, announce string) Call {
	args := []string{key, decimal(token), "upto"}
	if only {
		args[2] = "only"
	}
	if announce != "" {
		args = append(args, announce)
	}
	return Call{Script: breakLock, Keys: 1, Args: args, Ack: AckWrite, Shared: announce != ""}
}

// BreakOwners returns the call that removes every ticket of the owners with the given ids.
func BreakOwners(key string, ids []string) Call {
	return Call{Script: breakLock, Keys: 1, Args: []string{key, strings.Join(ids, " "), "owners"}, Ack: AckWrite}
}

// ParseSnapshot reads the reply to Inspect.
func ParseSnapshot(reply any) (Snapshot, error) {
	var (
		ttl, micros  int64
		flat, broken []any
	)
	if err := scan(reply, &ttl, &micros, &flat, &broken); err != nil {
		return Snapshot{}, err
	}
	snapshot, err := parseLock(ttl, micros, flat)
	snapshot.Time = time.UnixMicro(micros)
	for _, id := range broken {
		snapshot.Broken = append(snapshot.Broken, fmt.Sprint(id))
	}
	return snapshot, err
}

func parseLock(ttl, micros int64, flat []any) (Snapshot, error) {
	switch {
	case len(flat) == 0 && ttl == -1:
		return Snapshot{}, errors.New("the key is not a lock")
	case len(flat) == 0:
		return Snapshot{Foreign: time.Duration(max(ttl, 0)) * time.Millisecond}, nil
	}
	fields := map[string]string{}
	for pair := range slices.Chunk(flat, 2) {
		name, _ := pair[0].(string)
		fields[name], _ = pair[len(pair)-1].(string)
	}
	if strings.HasPrefix(fields["~"], "1 lone ") {
		return parseLone(fields, time.UnixMicro(micros)), nil
	}
	return parseFull(fields, time.UnixMicro(micros)), nil
}

func parseLone(fields map[string]string, now time.Time) Snapshot {
	header := split(fields["~"], 12)
	granted := time.Unix(header.number(2), header.number(3)*1000)
	p := Member{ID: header[5], Count: 1, Token: granted.UnixMicro(), Weight: int(header.number(7)), Limit: int(header.number(8))}
	p.Age, p.TimeLeft = now.Sub(granted), time.UnixMilli(granted.UnixMilli()+header.number(9)).Sub(now)
	if p.TimeLeft <= 0 {
		return Snapshot{} // on a server where locks have no TTL
	}
	p.FirstExpiry = p.TimeLeft
	p.describe(header[10])
	p.Passing = isPassing(header[10])
	for field := range fields {
		if field != "~" {
			p.Owner = ownerName(field)
		}
	}
	return Snapshot{Kind: Kind(header[6]), Members: []Member{p}}
}

func parseFull(fields map[string]string, now time.Time) Snapshot {
	owners := map[string]*Member{}
	for field, value := range fields {
		if id, ok := strings.CutPrefix(field, "~o:"); ok {
			o := split(value, 8)
			owners[id] = &Member{ID: id, Token: o.number(0), Weight: int(o.number(1)), Limit: int(o.number(2)), next: o[5], Owner: ownerName(o[7])}
			if o.number(0) > 0 && o[6] != "" {
				owners[id].Notes = parseNotes(o[6], now)
			}
		}
	}
	for field, value := range fields {
		t := split(value, 6)
		p, left, age := owners[t[0]], time.UnixMilli(t.number(1)).Sub(now), now.Sub(time.UnixMilli(t.number(3)))
		if !strings.HasPrefix(field, "~t:") || p == nil || left <= 0 {
			continue
		}
		// A candidate's re-entry may be just as old.
		if p.Count++; p.Count == 1 || age > p.Age || age == p.Age && !p.IsCandidate {
			p.Age = age
			p.describe(t[4])
		}
		about := words(append(strings.Split(t[4], ","), "", "", "", "", "", ""))
		if p.Token == 0 {
			p.Callers += max(int(about.number(6)), 1)
		}
		p.TimeLeft, p.Stamp = max(p.TimeLeft, left), max(p.Stamp, about.number(4))
		if about[5] != "" {
			p.Runs = append(p.Runs, strings.Split(about[5], ".")...)
		}
		p.Passing = (p.Count == 1 || p.Passing) && isPassing(t[4]) && t[2] != "kept"
		if t[2] == "kept" {
			p.Kept.Count++
		} else if p.FirstExpiry == 0 || left < p.FirstExpiry {
			p.FirstExpiry = left
		}
		if t[2] == "kept" && left > p.Kept.TimeLeft {
			p.Kept = KeptTicket{ID: field[len("~t:"):], Age: age, TimeLeft: left, Count: p.Kept.Count, about: t[4], channel: t[5]}
		}
	}

	if settled := split(fields["~settled"], 2); owners[settled[0]] != nil {
		owners[settled[0]].Token = settled.number(1)
	}

	header := split(fields["~"], 12)
	var members []Member
	for _, p := range owners {
		if p.Token == 0 {
			continue
		}
		// A token is the time of its grant, unless it has had to exceed one from a faster clock.
		if age := now.Sub(time.UnixMicro(p.Token)); age > -time.Millisecond {
			p.Age = max(age, 0)
		}
		members = append(members, *p)
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Token, b.Token) })
	for p := owners[header[10]]; p != nil && len(members) < len(owners); p = owners[p.next] {
		members = append(members, *p)
	}
	return Snapshot{Kind: Kind(header[2]), Members: slices.DeleteFunc(members, func(p Member) bool { return p.Count == 0 })}
}

func isPassing(about string) bool {
	parts := strings.Split(about, ",")
	return len(parts) > 7 && parts[7] == "pass"
}

// describe is best effort, as it only feeds displays.
func (p *Member) describe(about string) {
	parts := append(strings.Split(about, ","), "", "", "")
	p.PID, _ = strconv.Atoi(parts[0])
	p.Host, _ = url.QueryUnescape(parts[1])
	p.Label, _ = url.QueryUnescape(parts[2])
	p.Candidate, p.IsCandidate = ParseCandidate(parts[3])
}

func ownerName(field string) string { return strings.TrimPrefix(field, "~") }

// words is a stored record, padded to the length that its reader expects.
type words []string

func split(record string, n int) words {
	w := make(words, n)
	copy(w, strings.SplitN(record, " ", n))
	return w
}

func (w words) number(i int) int64 {
	n, _ := strconv.ParseInt(w[i], 10, 64) // a missing one reads as 0
	return n
}
