package probe

import (
	"strings"
	"time"

	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/timing"
)

// Question is one command of a Survey, or a set of them. They are sent in this order.
type Question uint

// The questions.
const (
	WriteRecord Question = 1 << iota
	WriteNote
	AskInfo // all of it, which makes the survey a full one
	AskServer
	AskReplication
	AskMemory
	AskTime
	AskSentinels
	AskNodes
	AskClusterInfo
	AskCommandStats
	AskRecord
	AskNote
	AskNotices
	AskAcks     // whether the replicas that are known only by number are still there
	AskMoreAcks // how many there are, which takes timing.CountReplicas
	AskRole     // after those, so that a replica that comes meanwhile is not taken for a hidden one
	endOfQuestions
)

// Has reports whether any of the given questions is in the set.
func (q Question) Has(questions Question) bool { return q&questions != 0 }

// HelloChannel is where Sentinels say which server they take for the master.
const HelloChannel = "__sentinel__:hello"

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Literal returns a pattern that matches only text.
func Literal(text string) string { return globEscaper.Replace(text) }

// Survey is one round of questions to a server, in one pipeline.
type Survey struct {
	Ask Question

	Prefix             string
	Replicas, Restarts bool // which protections need facts
	Cluster            bool // a guess, until the server has said
	NoteKey, RecordKey string

	Acks   int // for AskAcks
	Writes Writes
}

// Writes is what WriteRecord and WriteNote write.
type Writes struct {
	After *Facts // the full survey whose findings they are
	Clock Clock
	News  Record
	Note  *Note
}

// First returns the full survey of a server of which nothing is known.
func (s Survey) First() Survey {
	return s.suit(&Facts{ListedBy: AskReplication, Server: Server{RunID: "any"}})
}

// FollowUp returns the full survey that suits the server, and whether the facts lack any of it.
func (f *Facts) FollowUp() (next Survey, needed bool) {
	if !f.Ask.Has(AskInfo) || !f.Ask.Has(AskTime) {
		return f.Survey, false
	}
	next = f.suit(f)
	otherKey := next.Ask.Has(AskNote) && next.NoteKey != f.NoteKey || next.Ask.Has(AskRecord) && next.RecordKey != f.RecordKey
	return next, otherKey || f.Moved || next.Ask&^f.Ask != 0
}

// suit chooses the questions of a full survey, by what is known so far.
func (s Survey) suit(f *Facts) Survey {
	s.Ask, s.Writes = AskInfo|AskTime, Writes{}
	if f.Server.InCluster != Unknown {
		s.Cluster = f.Server.InCluster == Yes
	}
	s.askIf(s.Cluster, AskNodes|AskClusterInfo|AskCommandStats)
	if f.Server.Replica {
		return s
	}
	hidden := f.ListedBy != AskReplication
	s.askIf(hidden, AskRole)
	s.askIf(hidden && s.Replicas && f.Ask.Has(AskRole) && f.roleListsNone, AskMoreAcks)
	s.askIf(!s.Cluster && s.Replicas, AskSentinels)
	if f.Server.RunID == "" {
		return s // nothing could be tied to this server
	}
	s.askIf(s.Restarts, AskNotices)

	s.NoteKey, s.RecordKey = s.Prefix+"server", s.Prefix+"replicas"
	if !s.Cluster {
		s.askIf(s.Restarts, AskNote)
		s.askIf(s.Replicas, AskRecord)
	} else if f.Cluster != nil {
		// A cluster's node has only the keys of its own slots. It needs no record unless it hides its replicas.
		staying := f.Cluster.Slots.Without(f.Cluster.Migrating)
		var hasNote, hasRecord bool
		s.NoteKey, hasNote = slot.KeyIn(s.NoteKey+":", &staying)
		s.RecordKey, hasRecord = slot.KeyIn(s.RecordKey+":", &staying)
		s.askIf(hasNote && s.Restarts, AskNote)
		s.askIf(hasRecord && s.Replicas && hidden, AskRecord)
	}
	return s
}

func (s *Survey) askIf(needed bool, q Question) {
	if needed {
		s.Ask |= q
	}
}

// Short returns the survey that tells whether the facts of a full one still hold. It leaves
// out what is large, and what was refused, since Redis logs every refusal.
func (f *Facts) Short() Survey {
	s, _ := f.FollowUp()
	s.Ask &= AskTime | AskRole | AskSentinels | AskClusterInfo | AskRecord | AskNote
	s.askIf(f.info.Text("role") != "", AskReplication)
	s.askIf(f.Server.RunID != "" && f.Server.ReplID == "", AskServer)
	s.askIf(f.Memory.Policy != "", AskMemory)
	s.askIf(f.Answered(AskMoreAcks), AskAcks)
	for q := range f.Refused {
		s.Ask &^= q
	}
	return s
}

// Commands returns the survey's pipeline.
func (s Survey) Commands() (commands [][]string) {
	for q := Question(1); q < endOfQuestions; q <<= 1 {
		if s.Ask.Has(q) {
			commands = append(commands, s.command(q))
		}
	}
	return commands
}

var fixedCommands = map[Question][]string{
	AskInfo: {"info"}, AskServer: {"info", "server"}, AskReplication: {"info", "replication"}, AskMemory: {"info", "memory"},
	AskTime: {"time"}, AskRole: {"role"}, AskSentinels: {"pubsub", "numsub", HelloChannel},
	AskNodes: {"cluster", "nodes"}, AskClusterInfo: {"cluster", "info"}, AskCommandStats: {"info", "commandstats"},
	AskMoreAcks: Wait(64, timing.CountReplicas),
}

func (s Survey) command(q Question) []string {
	switch q {
	case WriteRecord:
		return s.Writes.News.command(s.RecordKey, s.Writes.After.Server, s.Writes.Clock)
	case WriteNote:
		return s.Writes.Note.command(s.NoteKey, s.Writes.After.NoteText, s.Writes.Clock)
	case AskRecord:
		return []string{"hgetall", s.RecordKey}
	case AskNote:
		return []string{"hmget", s.NoteKey, "~note"}
	case AskNotices:
		return []string{"pubsub", "channels", Literal(noticePrefix(s.Prefix)) + "*"}
	case AskAcks:
		return Wait(s.Acks, timing.CountReplicas)
	default:
		return fixedCommands[q]
	}
}

// Wait returns the command that waits for replicas to acknowledge its connection's writes.
func Wait(replicas int, timeout time.Duration) []string {
	return []string{"wait", decimal(replicas), decimal(max(timeout.Milliseconds(), 1))} // 0 would wait for ever
}
