package e2e

import (
	"testing"
	"time"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// behindWriter is a cycle through a queue. The holder reads a, and wants b.
// The reader holds b, and wants to read a, for which the writer is waiting.
type behindWriter struct {
	*quorum
	servers                []*member // in their order
	holder, reader, writer *peer
	holding, reading       *nesting
}

// The time between steps is for a request to skip a server, or to reach a queue.
const toQueue = 600 * time.Millisecond

func (c *behindWriter) a(p *peer) *guard.RWGuard[int] { return guard.NewRWGuard(p.Client, "a", 0) }

func (c *behindWriter) enter() {
	c.holding = c.nest(c.a(c.holder).WithRLockContext, c.holder.named("b"))
	c.reading = c.nest(c.reader.named("b"), c.a(c.reader).WithRLockContext)
}

func (c *behindWriter) queueWriter() {
	c.start(c.a(c.writer).WithLockContext).outside().leave()
	time.Sleep(toQueue)
}

func (c *behindWriter) queueReader() {
	c.reading.proceed()
	time.Sleep(toQueue)
}

func TestDeadlockBehindAWriterIsFoundWhereverItsTicketsAre(t *testing.T) {
	const slow, toNotice = 150 * time.Millisecond, 2500 * time.Millisecond
	for title, play := range map[string]func(*behindWriter){
		"it has left one on a server that became slow": func(c *behindWriter) {
			c.enter()
			c.queueWriter()
			c.writer.to[c.servers[0]].Delay(slow)
			c.reader.to[c.servers[0]].Delay(slow)
			time.Sleep(toNotice)
			c.queueReader()
		},
		"one lands late on a server that it had skipped": func(c *behindWriter) {
			link := c.writer.to[c.servers[0]]
			c.enter()
			link.Stall(redistest.All)
			c.queueWriter()
			c.queueReader()
			link.Delay(slow)
			link.Stall(redistest.None)
		},
		"the reader cannot see the one that waits": func(c *behindWriter) {
			c.reader.to[c.servers[1]].Down()
			c.holder.to[c.servers[0]].Down()
			time.Sleep(toNotice)
			c.enter()
			c.queueWriter()
			c.holder.to[c.servers[0]].Heal()
			c.queueReader()
		},
		"the reader cannot see the one that is granted": func(c *behindWriter) {
			c.reader.to[c.servers[1]].Down()
			c.holder.to[c.servers[1]].Down()
			c.writer.to[c.servers[0]].Down()
			time.Sleep(toNotice)
			c.enter()
			c.queueWriter()
			c.holder.to[c.servers[1]].Heal()
			c.writer.to[c.servers[0]].Heal()
			time.Sleep(toNotice)
			c.queueReader()
		},
	} {
		t.Run(title, func(t *testing.T) {
			simulatedQuorum(t, 3, func(q *quorum) {
				c := &behindWriter{quorum: q, servers: q.inOrder(), holder: q.warmPeer(), reader: q.warmPeer(), writer: q.warmPeer()}
				play(c)
				q.requireOneVictim([]string{"a", "b"}, c.holding, c.reading)
			})
		})
	}
}
