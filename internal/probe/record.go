package probe

import (
	"cmp"
	_ "embed"
	"slices"
	"strings"
	"time"
)

//go:embed lua/record.lua
var recordScript string

// Record is what Clients have told each other of a master's replicas. A new
// Client needs it, since a master forgets a promoted replica at once.
type Record struct {
	ReplID, RunID string // of the master that it was written on
	Entries       []Entry
	Sentinels     int // how many must vouch for the master, at least
}

// Entry is one replica in a Record.
type Entry struct {
	Addr     string
	Standing Standing
	Since    time.Time // when a Client found it so
}

// Standing is whether a replica must acknowledge writes.
type Standing string

// The standings, as they are recorded.
const (
	Seen    Standing = "seen"    // it has yet to catch up
	Counts  Standing = "counted" // it must
	Missing Standing = "missing" // it must, and does not: nothing counts meanwhile
	Dropped Standing = "dropped" // it need not, until it acknowledges in time again
	Exempt  Standing = "exempt"  // it need not, since Sentinel would never promote it
)

// exemptField, with an address, marks a replica that is stored as Dropped as being Exempt.
const exemptField = "~exempt:"

// recordID ties a record to a master, also to one that hides its replication id.
func (s Server) recordID() string { return cmp.Or(s.ReplID, s.RunID) }

// About reports whether the record is a master's own, and not one that it has inherited or loaded.
// A master takes a new replication id when its first replica comes, and long after its last has gone.
func (r Record) About(s Server) bool {
	return r.ReplID == s.recordID() || r.RunID == s.RunID && s.FormerID == ""
}

// command returns the command that adds the entries to a master's record.
func (r Record) command(key string, master Server, clock Clock) []string {
	neverPromoted := "0"
	if master.FormerID == "" {
		neverPromoted = "1"
	}
	command := []string{"eval", recordScript, "1", key, master.recordID(), master.RunID, neverPromoted, decimal(r.Sentinels)}
	for _, entry := range r.Entries {
		since := decimal(clock.millis(entry.Since))
		if entry.Standing == Exempt { // a released Client would never count it again
			command = append(command, exemptField+entry.Addr, string(Exempt), since)
			entry.Standing = Dropped
		}
		command = append(command, entry.Addr, string(entry.Standing), since)
	}
	return command
}

func parseRecord(fields []string, clock Clock) (record Record) {
	for pair := range slices.Chunk(fields[:len(fields)&^1], 2) {
		switch name, value := pair[0], pair[1]; {
		case name == "~replid":
			record.ReplID = value
		case name == "~run":
			record.RunID = value
		case name == "~sentinels":
			record.Sentinels = int(number(value))
		case !strings.HasPrefix(name, "~"):
			standing, since, _ := strings.Cut(value, " ")
			if i := slices.Index(fields, exemptField+name); standing == string(Dropped) && i >= 0 && fields[i+1] == string(Exempt)+" "+since {
				standing = string(Exempt)
			}
			record.Entries = append(record.Entries, Entry{Addr: name, Standing: Standing(standing), Since: clock.local(number(since))})
		}
	}
	return record
}
