package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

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

// newBehindWriter gives all a long TTL, so that no ticket that is left behind expires during a test.
func newBehindWriter(q *quorum) *behindWriter {
	long := guard.TTL(time.Minute)
	return &behindWriter{quorum: q, servers: q.inOrder(), holder: q.warmPeer(long), reader: q.warmPeer(long), writer: q.warmPeer(long)}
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

// strandWriter leaves another writer's grant on one server, for 10 s.
func (c *behindWriter) strandWriter(at *member, hold time.Duration) {
	p := c.warmPeer(guard.TTL(10 * time.Second))
	lease, err := guard.NewRWMutex(p.Client, "a").Lock(c.ctx)
	require.NoError(c, err)
	time.Sleep(hold)
	p.to[at].Down()
	require.NoError(c, lease.Unlock())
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
		"the reader has left one of its own on the last server": func(c *behindWriter) {
			c.strandWriter(c.servers[2], 200*time.Millisecond)
			c.enter()
			c.queueWriter()
			c.reader.to[c.servers[0]].Delay(40 * time.Millisecond)
			c.reading.proceed()
			time.Sleep(20 * time.Millisecond) // it has queued there, and has yet to hear from the first
			c.reader.to[c.servers[2]].Down()
			c.reader.to[c.servers[0]].Heal()
			time.Sleep(toQueue)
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
				c := newBehindWriter(q)
				play(c)
				q.requireOneVictim([]string{"a", "b"}, c.holding, c.reading)
			})
		})
	}
}

func TestGrantThatWasLeftBehindIsNoWriterInACycle(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		c := newBehindWriter(q)
		c.strandWriter(c.servers[0], 5*time.Millisecond) // too brief for a stamp
		c.enter()
		time.Sleep(toQueue / 2)
		c.servers[2].front.Down()
		time.Sleep(toQueue / 2)
		require.Empty(q, q.resolve(c.holding, c.reading))
	})
}
