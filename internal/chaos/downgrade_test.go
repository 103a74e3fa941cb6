//go:build unix

package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// downgrades is members who write and then read under one lease, and members who only read.
type downgrades struct {
	*members
	*room
	name string

	confirmed, joined atomic.Int64 // by Inspect, and by a reader
}

func (m *members) startDowngrades(name string) *downgrades {
	d := &downgrades{members: m, room: newRoom(m.t, name), name: name}
	for i, w := range m.all {
		rw := guard.NewRWMutex(w.client, name)
		writer, reader := rand.New(rand.NewPCG(*seed, uint64(2*i))), rand.New(rand.NewPCG(*seed, uint64(2*i+1)))
		m.repeat(func() error { return d.write(w.client, rw, writer) })
		m.repeat(func() error { return d.read(rw, reader) })
	}
	return d
}

func (d *downgrades) write(client *guard.Client, rw *guard.RWMutex, random *rand.Rand) error {
	lease, err := rw.Lock(d.ctx)
	if err != nil {
		return err
	}
	v := &visit{ctx: lease.Context(), token: lease.Token(), writing: true}
	d.enter(v)
	linger(v.ctx, random, 100*time.Millisecond)

	d.downgrade(v) // first, as readers may enter before the reply
	if err := lease.Downgrade(v.ctx); err != nil {
		assert.Error(d.t, v.ctx.Err(), "a live lease was not downgraded: %v", err)
		return lease.Unlock()
	}
	assert.Equal(d.t, v.token, lease.Token())
	// A master that has been replaced may answer, so only agreement counts.
	state, _ := client.Inspect(v.ctx, d.name)
	if slices.ContainsFunc(state.Holders, func(e guard.Entry) bool { return e.Reading && e.Token == v.token }) {
		d.confirmed.Add(1)
	}
	linger(v.ctx, random, 500*time.Millisecond)
	return lease.Unlock()
}

func (d *downgrades) read(rw *guard.RWMutex, random *rand.Rand) error {
	linger(d.ctx, random, time.Second)
	lease, err := rw.RLock(d.ctx)
	if err != nil {
		return err
	}
	if d.enter(&visit{ctx: lease.Context(), token: lease.Token()}) {
		d.joined.Add(1)
	}
	linger(lease.Context(), random, 100*time.Millisecond)
	return lease.Unlock()
}

func (d *downgrades) awaitProgress() {
	d.t.Helper()
	confirmed, joined := d.confirmed.Load(), d.joined.Load()
	redistest.Eventually(d.t, "Redis shows a writer's token as a reader's", func() bool { return d.confirmed.Load() > confirmed })
	redistest.Eventually(d.t, "a reader joins a downgraded lease", func() bool { return d.joined.Load() > joined })
}

func linger(ctx context.Context, random *rand.Rand, atMost time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(random.Int64N(int64(atMost)))):
	}
}
