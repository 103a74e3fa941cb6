//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// members are Clients in the test's own process, where one can look at another's context.
type members struct {
	t   *testing.T
	ctx context.Context
	all []*worker
	sync.WaitGroup
}

// join puts a Client on the host of each of the first n workers, so that a partition takes it along.
func (d deployment) join(t *testing.T, n int) *members {
	m := &members{t: t, ctx: t.Context()}
	for _, r := range d.roles[:n] {
		w := &worker{config: d.config, t: t, networks: map[string]*redistest.Proxy{}}
		w.Host = r.Host
		var closeAll func()
		w.client, closeAll = w.newClient()
		t.Cleanup(closeAll)
		redistest.Eventually(t, "Redis has answered", func() bool { return w.client.Health(m.ctx) == nil })
		m.all = append(m.all, w)
	}
	t.Cleanup(m.Wait)
	return m
}

// pursuits is all that members do around one lock.
type pursuits struct {
	steady, restless *election
	leases           *downgrades
}

// pursue gives its locks the hash tag of l, so that they are on the same shard.
func (m *members) pursue(l lock) pursuits {
	tag := l.name() + "}"
	return pursuits{m.startElection(tag + "steady"), m.startElection(tag + "restless"), m.startDowngrades(tag + "downgraded")}
}

func (p pursuits) awaitProgress() {
	p.steady.awaitSuccession()
	p.restless.awaitSuccession()
	p.restless.restless.Store(true)
	p.leases.awaitProgress()
}

// repeat calls step until the test ends. A wait with no limit rides out everything but a loss.
func (m *members) repeat(step func() error) {
	m.Go(func() {
		for m.ctx.Err() == nil {
			if err := step(); err != nil && m.ctx.Err() == nil && !errors.Is(err, guard.ErrLost) {
				m.t.Errorf("a call failed: %v", err)
				return
			}
		}
	})
}

// room checks each entry into one lock against the contexts of those before it.
type room struct {
	object func(violation string)

	mu                    sync.Mutex
	inside                []*visit
	lastToken, lastWriter int64
}

type visit struct {
	ctx                 context.Context
	token               int64
	writing, downgraded bool
}

func newRoom(t *testing.T, name string) *room {
	return &room{object: func(violation string) { t.Errorf("%s at %.3f s: %s", name, now().Seconds(), violation) }}
}

// enter reports whether v has joined a downgraded holder. A visit lasts while its context does.
func (r *room) enter(v *visit) (besideDowngraded bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inside = slices.DeleteFunc(r.inside, func(other *visit) bool { return other.ctx.Err() != nil })
	if v.ctx.Err() != nil { // asked last: if it is live now, it was when the others were
		return false
	}
	for _, other := range r.inside {
		if v.writing || other.writing {
			r.object(fmt.Sprintf("%s: %d beside %d", twoHolders, v.token, other.token))
		}
		besideDowngraded = besideDowngraded || other.downgraded
	}
	if v.token <= r.lastWriter || v.writing && v.token <= r.lastToken {
		r.object(fmt.Sprintf("%s: %d after %d", tokenFell, v.token, r.lastToken))
	}
	if r.lastToken = max(r.lastToken, v.token); v.writing {
		r.lastWriter = v.token
	}
	r.inside = append(r.inside, v)
	return besideDowngraded
}

func (r *room) downgrade(v *visit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v.writing, v.downgraded = false, true
}

func TestRoomObjectsToEachKindOfViolation(t *testing.T) {
	ended, end := context.WithCancel(t.Context())
	var found []string
	r := &room{object: func(violation string) { found = append(found, violation) }}
	first := &visit{ctx: ended, token: 5, writing: true}
	r.enter(first)
	r.downgrade(first)
	assert.True(t, r.enter(&visit{ctx: ended, token: 6}))
	assert.Empty(t, found)

	r.enter(&visit{ctx: ended, token: 7, writing: true})
	assert.Contains(t, found, twoHolders+": 7 beside 5")
	end()
	found = nil
	r.enter(&visit{ctx: t.Context(), token: 7})
	assert.Equal(t, []string{tokenFell + ": 7 after 7"}, found)
}
