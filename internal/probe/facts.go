package probe

import (
	"strings"
	"time"
)

// Facts is what the replies to a Survey say. A fact that was not asked for is zero.
type Facts struct {
	Survey
	Refused    map[Question]error
	Written    Question // the writes that were made
	Conflicted bool     // another Client has written the note first
	Down       error    // the cluster is, so the node has told of itself but serves no key
	Moved      bool     // the slot of the note or the record is no longer here

	Clock  Clock
	Server Server
	Memory Memory

	List      List
	ListedBy  Question // AskReplication, AskRole or AskAcks; 0 if the server shows its replicas in no way
	Sharded   bool     // a proxy has answered for several servers
	Sentinels int      // how many are connected to it
	Record    Record

	Note     Note
	NoteText string
	Notices  []Loss

	Cluster      *Cluster
	ClusterEpoch int64 // it rises with each failover, and with most moves of slots
	Arrival

	info          Info
	roleListsNone bool
}

// Answered reports whether a question was asked, and not refused.
func (f *Facts) Answered(q Question) bool {
	unserved := q.Has(AskNote|AskRecord) && (f.Moved || f.Down != nil)
	return f.Ask.Has(q) && f.Refused[q] == nil && !unserved
}

// Software returns the name and version of the server's program, or nothing.
func (f *Facts) Software() string {
	for _, name := range []string{"valkey", "dragonfly", "kvrocks", "redis"} { // the others give a redis_version too
		if version := f.info.Text(name + "_version"); version != "" {
			return name + " " + version
		}
	}
	return ""
}

// Read takes the replies to a survey's Commands. It returns the error of a question
// that got neither an answer nor a refusal, since nothing can be concluded without it.
func Read[R Reply](s Survey, sent, received time.Time, replies []R) (*Facts, error) {
	f := &Facts{Survey: s, Clock: Clock{Sent: sent, Received: received}, Refused: map[Question]error{}}
	values := map[Question]any{}
	var failure error
	for q := Question(1); q < endOfQuestions; q <<= 1 {
		if !s.Ask.Has(q) {
			continue
		}
		value, err := replies[0].Result()
		replies = replies[1:]
		switch {
		case err == nil:
			values[q] = value
		case Refusal(err):
			f.Refused[q] = err
		case q.Has(WriteNote | WriteRecord): // it is made again later
		case strings.HasPrefix(err.Error(), "MOVED ") || strings.HasPrefix(err.Error(), "ASK "):
			f.Moved = true
		case strings.HasPrefix(err.Error(), "CLUSTERDOWN"):
			f.Down = err
		case failure == nil:
			failure = err
		}
	}
	f.take(values)
	if f.Server.Replica { // which may well fail the questions for a master
		return f, nil
	}
	return f, failure
}

func (f *Facts) take(values map[Question]any) {
	info := func(q Question) Info {
		text, _ := values[q].(string)
		return Info("\n" + text)
	}
	if parts := texts(values[AskTime]); len(parts) == 2 {
		f.Clock.Remote = time.Unix(number(parts[0]), number(parts[1])*1000)
	}
	f.info = info(AskInfo) + info(AskServer) + info(AskReplication) + info(AskMemory)
	f.Server, f.Memory = f.info.Server(f.Clock.Received), f.info.memory()
	f.takeList(values)
	if parts := texts(values[AskSentinels]); len(parts) == 2 {
		f.Sentinels = int(number(parts[1]))
	}

	for _, write := range []Question{WriteRecord, WriteNote} {
		if values[write] == int64(1) {
			f.Written |= write
		}
	}
	f.Conflicted = values[WriteNote] == int64(0)
	f.Record = parseRecord(texts(values[AskRecord]), f.Clock)
	f.NoteText = strings.Join(texts(values[AskNote]), "")
	if f.Ask.Has(AskInfo) { // a short survey only compares the text
		f.Note = parseNote(f.NoteText, f.Clock)
	}
	f.Notices = parseNotices(texts(values[AskNotices]), f.Prefix, f.Server.RunID, f.Clock)

	f.ClusterEpoch = info(AskClusterInfo).number("cluster_current_epoch")
	if values[AskNodes] != nil {
		f.Cluster = parseNodes(string(info(AskNodes)), f.Clock)
		f.Arrival = parseArrival(info(AskClusterInfo), info(AskCommandStats), f.Cluster.Slots.Len())
	}
}

// takeList takes the replicas from the best source that shows any.
func (f *Facts) takeList(values map[Question]any) {
	if f.info.listsReplicas() {
		f.List, f.ListedBy = f.info.Replicas(), AskReplication
		return
	}
	if values[AskRole] != nil {
		role := ParseRole(values[AskRole])
		f.Server.Replica = f.Server.Replica || role.Replica
		f.List, f.Sharded = role.List, role.Sharded
		if !f.Sharded {
			f.ListedBy = AskRole
		}
	}
	f.roleListsNone = len(f.List.Replicas) == 0 && !f.Sharded
	acks, _ := values[AskAcks].(int64)
	moreAcks, _ := values[AskMoreAcks].(int64)
	waitWorks := values[AskAcks] != nil || values[AskMoreAcks] != nil
	if acked := int(max(acks, moreAcks)); waitWorks && f.roleListsNone && (acked > 0 || f.Acks > 0 || f.ListedBy == 0) {
		f.List, f.ListedBy = Counted(acked, false), AskAcks
	}
}
