package probe_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/slot"
)

// The formats here are stored, or read by released Clients, so they must not change.

// clock shows 100 s after 1970 at now.
var (
	clock = probe.Clock{Sent: now, Received: now.Add(roundTrip), Remote: time.Unix(100, 0)}
	timed = plain.with(answers{"time": list{"100", "0"}})
)

func writing(q probe.Question, w probe.Writes) probe.Survey {
	w.Clock = clock
	return probe.Survey{Ask: q, NoteKey: "g:server", RecordKey: "g:replicas", Writes: w}
}

func TestNoteIsStoredAsJSON(t *testing.T) {
	const stored = `{"origin":"o","run":"r","replid":"h","reached":99000,"checked":true,` +
		`"losses":[{"at":100000,"ttl":60000},{"at":100000,"jump":2001,"slots":"5-6"}],"epoch":3,"settled":"0-9 20-20","verified":true}`
	slots := slot.Parse("5-6")
	note := func(at time.Time, jump time.Duration) *probe.Note {
		return &probe.Note{
			Origin: "o", RunID: "r", ReplID: "h", Reached: at.Add(-time.Second), Checked: true, Epoch: 3, Settled: slot.Parse("0-9 20"), Verified: true,
			Losses: []probe.Loss{{At: at, By: probe.Restart, TTL: time.Minute}, {At: at, By: jump, Slots: &slots}},
		}
	}
	arguments := func(n *probe.Note) []string {
		return writing(probe.WriteNote, probe.Writes{After: &probe.Facts{NoteText: "before"}, Note: n}).Commands()[0][2:]
	}
	assert.Equal(t, []string{"1", "g:server", "before", stored}, arguments(note(now, 2*time.Second+1)), "a jump is rounded up")
	assert.JSONEq(t, stored, arguments(note(now, 2001*time.Millisecond))[3])
	assert.JSONEq(t, `{"origin":"","run":"r","reached":100000}`, arguments(&probe.Note{RunID: "r", Reached: now})[3])

	f := settle(t, protected, timed.with(answers{"hmget": list{stored}}))
	assert.Equal(t, *note(now.Add(roundTrip), 2001*time.Millisecond), f.Note, "its times err late")
	short := read(t, f.Short(), timed.with(answers{"hmget": list{stored}}))
	assert.JSONEq(t, stored, short.NoteText)
	assert.Zero(t, short.Note, "a short survey only compares the text")
	for _, other := range []any{nil, "no JSON", `{"run":"r","reached":"x"}`} {
		assert.Zero(t, settle(t, protected, timed.with(answers{"hmget": list{other}})).Note)
	}
}

func TestNoticeIsAChannelThatNamesTheRun(t *testing.T) {
	const restart, jump = "g:restarted:r:100000:9223372036854775807", "g:restarted:r:100000:2000000000"
	assert.Equal(t, restart, probe.Notice("g:", "r", probe.Loss{At: now, By: probe.Restart, TTL: time.Hour}, clock))
	assert.Equal(t, jump, probe.Notice("g:", "r", probe.Loss{At: now, By: 2 * time.Second}, clock))

	f := settle(t, protected, timed.with(answers{
		"pubsub channels g:restarted:*": list{restart, jump, "g:restarted:other:100000:5", "g:restarted:r:100000", "100000:5"},
	}))
	assert.Equal(t, []probe.Loss{{At: now.Add(roundTrip), By: probe.Restart}, {At: now.Add(roundTrip), By: 2 * time.Second}}, f.Notices)
}

func TestRecordIsAHashOfStandings(t *testing.T) {
	entries := []probe.Entry{{Addr: "a:1", Standing: probe.Counts, Since: now.Add(-time.Second)}}
	f := settle(t, protected, timed.with(answers{
		"hgetall": list{"~replid", "h", "~run", "r", "~sentinels", "2", "~newer", "x", "a:1", "counted 99000", "odd"},
	}))
	assert.Equal(t, probe.Record{ReplID: "h", RunID: "r", Sentinels: 2, Entries: entries}, f.Record)

	for master, want := range map[probe.Server][]string{
		{RunID: "r", ReplID: "h"}:                {"h", "r", "1"},
		{RunID: "r", ReplID: "h", FormerID: "g"}: {"h", "r", "0"},
		{RunID: "r"}:                             {"r", "r", "1"},
	} {
		command := writing(probe.WriteRecord, probe.Writes{After: &probe.Facts{Server: master}, News: f.Record}).Commands()[0]
		assert.Equal(t, []string{"1", "g:replicas", want[0], want[1], want[2], "2", "a:1", "counted", "99000"}, command[2:])
	}
	for master, want := range map[probe.Server]bool{
		{RunID: "r", ReplID: "h", FormerID: "g"}: true,
		{RunID: "r", ReplID: "i"}:                true,
		{RunID: "r", ReplID: "i", FormerID: "h"}: false,
		{RunID: "s", ReplID: "i"}:                false,
	} {
		assert.Equal(t, want, f.Record.About(master), master)
	}
}

func TestAWriteThatFailsCostsNoFacts(t *testing.T) {
	s := writing(probe.WriteNote|probe.WriteRecord, probe.Writes{After: &probe.Facts{}, Note: &probe.Note{}})
	for reply, written := range map[any]probe.Question{int64(1): s.Ask, int64(0): 0, errors.New("ERR later"): 0} {
		f := read(t, s, answers{"eval": reply})
		assert.Equal(t, written, f.Written, reply)
		assert.Equal(t, reply == int64(0), f.Conflicted, reply)
	}
}

func TestClockIsKnownToWithinARoundTripAndDrift(t *testing.T) {
	assert.Equal(t, time.Unix(1101, 0), clock.Latest(now.Add(1000*time.Second)))
	assert.Equal(t, time.Unix(1099, 0), clock.Earliest(now.Add(1000*time.Second+roundTrip)))
	assert.Zero(t, probe.Clock{Sent: now}.Ahead())
	assert.Equal(t, time.Unix(100, 7000), read(t, probe.Survey{Ask: probe.AskTime}, answers{"time": list{"100", "7"}}).Clock.Remote)
}

func TestAnExemptReplicaIsDroppedToAReleasedClient(t *testing.T) {
	news := probe.Record{Entries: []probe.Entry{{Addr: "a:1", Standing: probe.Exempt, Since: now}}}
	command := writing(probe.WriteRecord, probe.Writes{After: &probe.Facts{}, News: news}).Commands()[0]
	assert.Equal(t, []string{"~exempt:a:1", "exempt", "100000", "a:1", "dropped", "100000"}, command[8:])

	for stored, want := range map[string]probe.Standing{"dropped 5": probe.Exempt, "dropped 6": probe.Dropped, "counted 5": probe.Counts} {
		f := settle(t, protected, timed.with(answers{"hgetall": list{"~exempt:a:1", "exempt 5", "a:1", stored}}))
		assert.Equal(t, want, f.Record.Entries[0].Standing, stored)
	}
}
