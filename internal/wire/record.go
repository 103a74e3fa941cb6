package wire

import (
	_ "embed"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/trust"
)

//go:embed lua/record.lua
var recordScript string

// parseRecord ignores a record that a replica inherited from its former master.
func parseRecord(fields map[string]string, replID string, c clock) (record trust.Record) {
	if fields["~replid"] != replID {
		return record
	}
	record.Sentinels = int(number(fields["~sentinels"]))
	for addr, value := range fields {
		standing, since, _ := strings.Cut(value, " ")
		entry := trust.Entry{Addr: addr, Standing: trust.Standing(standing)}
		if entry.Standing == trust.Missing {
			entry.Since = c.fromMillis(min(number(since), c.remote.UnixMilli()))
		}
		if !strings.HasPrefix(addr, "~") {
			record.Entries = append(record.Entries, entry)
		}
	}
	return record
}

// recording is news for the record, on its way. It rides with whatever is sent
// next, so that even a Client that takes one lock and exits has passed it on.
type recording struct {
	news trust.Record
	cmd  *redis.Cmd
}

func (m *master) record(p pipeline, run *run) (r recording) {
	var due bool
	run.view(func(replicas *trust.Replicas) { r.news, due = replicas.News() })
	if !due || !run.keepsRecord() {
		return r
	}
	args := []any{"eval", recordScript, 1, m.sender.recordKey(), run.replID, r.news.Sentinels}
	for _, entry := range r.news.Entries {
		args = append(args, entry.Addr, string(entry.Standing), time.Since(entry.Since).Milliseconds())
	}
	r.cmd = p.do(args...)
	return r
}

func (m *master) recorded(run *run, r recording) {
	switch {
	case r.cmd == nil:
	case r.cmd.Val() == int64(1):
		run.view(func(replicas *trust.Replicas) { replicas.Recorded(time.Now(), r.news) })
	default:
		m.checkRecord(run, r.cmd.Err())
	}
}

func (m *master) checkRecord(run *run, err error) {
	if Denied(err) || WrongType(err) || unknownCommand(err) {
		run.noRecord.Store(true)
		m.sender.Events.Warn("the record of replicas is out of reach, so a Client made during a failover is not protected; "+
			"allow the key "+m.sender.recordKey()+", and keep nothing else there", err)
	}
}
