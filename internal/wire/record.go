package wire

import (
	_ "embed"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/trust"
)

//go:embed lua/record.lua
var recordScript string

// parseRecord ignores a record that a replica inherited from its former master.
func parseRecord(fields map[string]string, run *run, c clock) (record trust.Record) {
	if term := run.term.Load(); fields["~replid"] != term.replID && (fields["~run"] != run.id || !term.unbroken) {
		return record
	}
	record.Sentinels = int(number(fields["~sentinels"]))
	for addr, value := range fields {
		standing, since, _ := strings.Cut(value, " ")
		entry := trust.Entry{Addr: addr, Standing: trust.Standing(standing), Since: c.fromMillis(number(since))}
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

func (m *master) record(p *pipeline, run *run) (r recording) {
	var due bool
	run.view(func(replicas *trust.Replicas) { r.news, due = replicas.News() })
	if !due || !run.keepsRecord() || run.polled.Load() == nil {
		return r
	}
	term, clock := run.term.Load(), run.polled.Load()
	args := []any{"eval", recordScript, 1, m.sender.recordKey(), term.replID, run.id, term.unbroken, r.news.Sentinels}
	for _, entry := range r.news.Entries {
		args = append(args, entry.Addr, string(entry.Standing), clock.toMillis(entry.Since))
	}
	r.cmd = p.do(args...)
	return r
}

func (m *master) recorded(run *run, r recording) {
	switch {
	case r.cmd == nil:
	case r.cmd.Val() == int64(1):
		run.view(func(replicas *trust.Replicas) { replicas.Recorded(r.news) })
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
