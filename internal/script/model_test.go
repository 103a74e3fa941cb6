package script_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/guard/guard/internal/script"
)

func TestMain(m *testing.M) {
	// Defaults only: -rapid.seed and -rapid.checks explore further.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

// model is the lock as its documentation describes it, with no thought for cost.
type model struct {
	now     time.Duration
	kind    script.Kind
	owners  []*modelOwner // waiting ones are in queue order
	tickets map[string]*modelTicket
	grants  int
}

type modelOwner struct {
	script.Owner
	weight, limit int
	grant         int   // its rank among all grants; 0 while it waits
	token         int64 // as first reported
}

type modelTicket struct {
	owner    *modelOwner
	deadline time.Duration
	kept     bool
}

func (m *model) count(o *modelOwner) (n int) {
	for _, t := range m.tickets {
		if t.owner == o {
			n++
		}
	}
	return n
}

func (m *model) owner(id string) int {
	return slices.IndexFunc(m.owners, func(o *modelOwner) bool { return o.ID == id })
}

func (m *model) expire() {
	for id, t := range m.tickets {
		if t.deadline <= m.now {
			delete(m.tickets, id)
		}
	}
	m.owners = slices.DeleteFunc(m.owners, func(o *modelOwner) bool { return m.count(o) == 0 })
}

func (m *model) settle() {
	m.expire()
	used := 0
	for _, o := range m.owners {
		if o.grant > 0 {
			used += o.weight
		}
	}
	for _, o := range m.owners {
		if o.grant > 0 {
			continue
		}
		if used += o.weight; used > o.limit {
			return
		}
		m.grants++
		o.grant = m.grants
	}
}

func (m *model) acquire(r *script.Request) script.Status {
	if m.settle(); m.tickets[r.ID] != nil {
		return m.renew(r)
	}
	var o *modelOwner
	if i := m.owner(r.Owner.ID); i >= 0 {
		o = m.owners[i]
	}
	switch {
	case r.Reenter != 0 && (o == nil || o.token != r.Reenter):
		return script.Gone
	case len(m.tickets) > 0 && m.kind != r.Kind:
		return script.Conflict
	case o == nil:
		o = &modelOwner{Owner: r.Owner, weight: r.Weight, limit: r.Limit}
		m.owners = slices.Insert(m.owners, m.placeBeside(r.Beside), o)
	case o.grant > 0 && r.Weight > o.weight:
		return script.Deadlock
	case o.grant == 0 && r.Try:
		return script.Busy
	case r.Weight > o.weight:
		o.weight, o.limit = r.Weight, r.Limit
	}
	m.kind, m.tickets[r.ID] = r.Kind, &modelTicket{owner: o, deadline: m.now + r.TTL}
	if m.settle(); o.grant == 0 && r.Try {
		m.release(r, 0)
		return script.Busy
	}
	return m.renew(r)
}

func (m *model) placeBeside(id string) int {
	switch i := m.owner(id); {
	case i < 0:
		return len(m.owners)
	case m.owners[i].grant > 0:
		return 0
	default:
		return i + 1
	}
}

func (m *model) renew(r *script.Request) script.Status {
	m.settle()
	t := m.tickets[r.ID]
	if t == nil || t.kept {
		return script.Gone
	}
	t.deadline = max(t.deadline, m.now+r.TTL)
	if t.owner.grant == 0 {
		return script.Queued
	}
	return script.Granted
}

func (m *model) release(r *script.Request, keep time.Duration) bool {
	defer m.settle()
	m.expire()
	t := m.tickets[r.ID]
	switch {
	case t == nil:
	case keep == 0 || t.owner.grant == 0:
		delete(m.tickets, r.ID)
	case !t.kept:
		t.kept, t.deadline = true, m.now+keep+time.Millisecond
	}
	return t != nil
}

// comparison drives the scripts and the model with the same random steps.
type comparison struct {
	model
	server   *server
	kinds    []script.Kind
	requests []*script.Request
	tokens   map[int]int64 // by rank of grant
}

// Time moves in hours, so that the real time a test takes is a rounding error.
func hours(t *rapid.T, least, most int) time.Duration {
	return time.Duration(rapid.IntRange(least, most).Draw(t, "hours")) * time.Hour
}

func (c *comparison) recent(t *rapid.T) *script.Request {
	if len(c.requests) == 0 {
		t.Skip("no request yet")
	}
	return c.requests[len(c.requests)-1-rapid.IntRange(0, min(len(c.requests)-1, 8)).Draw(t, "age")]
}

func (c *comparison) newRequest(t *rapid.T) *script.Request {
	id := fmt.Sprintf("client.%d", len(c.requests))
	r := &script.Request{Key: key, ID: id, Owner: script.Owner{ID: id, Field: id}}
	r.Spec = script.Spec{Kind: rapid.SampledFrom(c.kinds).Draw(t, "kind"), Weight: 1, Limit: 1, TTL: hours(t, 1, 6)}
	switch r.Kind {
	case script.Semaphore:
		r.Limit = rapid.IntRange(3, 4).Draw(t, "limit")
		r.Weight = rapid.IntRange(1, 3).Draw(t, "weight")
	case script.ReadWrite:
		r.Limit = 1<<31 - 1
		r.Weight = rapid.SampledFrom([]int{1, 1, r.Limit}).Draw(t, "weight")
	default:
	}
	if name := rapid.SampledFrom([]string{"", "", "", "a b", "~"}).Draw(t, "owner"); name != "" {
		r.Owner = script.NamedOwner(name)
	}
	r.Try = rapid.IntRange(0, 4).Draw(t, "try") == 4
	return r
}

func (c *comparison) acquireBoth(t *rapid.T, r *script.Request) {
	if !slices.Contains(c.requests, r) {
		c.requests = append(c.requests, r)
	}
	c.compare(t, r, c.acquire(r), c.server.answer(t, r, r.Acquire(process)))
}

func (c *comparison) compare(t *rapid.T, r *script.Request, want script.Status, got script.Answer) {
	require.Equal(t, want, got.Status)
	if want == script.Granted {
		o := c.tickets[r.ID].owner
		for rank, token := range c.tokens {
			require.Equal(t, rank < o.grant, token < got.Token, "tokens must rise with grants")
			require.Equal(t, rank == o.grant, token == got.Token, "an owner has one token")
		}
		o.token, c.tokens[o.grant] = got.Token, got.Token
	}
	c.compareHash(t)
}

func (c *comparison) compareHash(t *rapid.T) {
	want, got := map[string]string{}, c.server.HGetAll(t.Context(), key).Val()
	for _, o := range c.owners {
		if o.grant > 0 {
			want[o.Field] = strconv.Itoa(c.count(o))
		}
	}
	if len(c.tickets) == 0 {
		require.LessOrEqual(t, len(got), 1, "only the last token may linger")
	}
	for field := range got {
		if strings.HasPrefix(field, "~") && !strings.HasPrefix(field, "~~") {
			delete(got, field)
		}
	}
	require.Equal(t, want, got)

	var latest time.Duration
	for _, ticket := range c.tickets {
		latest = max(latest, ticket.deadline-c.now)
	}
	left := c.server.PTTL(t.Context(), key).Val()
	require.NotEqual(t, time.Duration(-1), left, "the key never expires")
	require.Greater(t, left, latest-time.Minute)
	if len(c.tickets) < 16 {
		require.Less(t, left, latest+time.Minute)
	}
}

func (c *comparison) steps() map[string]func(*rapid.T) {
	acquire := func(t *rapid.T) { c.acquireBoth(t, c.newRequest(t)) }
	return map[string]func(*rapid.T){
		"acquire": acquire, "acquire more": acquire,
		"repeat an acquire": func(t *rapid.T) { c.acquireBoth(t, c.recent(t)) },
		"acquire beside": func(t *rapid.T) {
			r := c.newRequest(t)
			r.Beside = c.recent(t).Owner.ID
			c.acquireBoth(t, r)
		},
		"reenter": func(t *rapid.T) {
			outer, r := c.recent(t), c.newRequest(t)
			r.Owner, r.Try, r.Reenter = outer.Owner, false, 1
			if ticket := c.tickets[outer.ID]; ticket != nil {
				r.Reenter = max(ticket.owner.token, 1)
			}
			c.acquireBoth(t, r)
		},
		"renew": func(t *rapid.T) {
			r := c.recent(t)
			c.compare(t, r, c.renew(r), c.server.answer(t, r, r.Renew()))
		},
		"release": func(t *rapid.T) {
			r, keep := c.recent(t), max(hours(t, -8, 3), 0)
			if keep > 0 {
				keep += time.Hour / 2 // so that its extra millisecond never decides
			}
			var token int64
			if ticket := c.tickets[r.ID]; ticket != nil {
				token = ticket.owner.token
			}
			require.Equal(t, c.release(r, keep), script.Done(c.server.run(t, r.Release(token, keep))))
			c.compareHash(t)
		},
		"pass time": func(t *rapid.T) {
			d := hours(t, 1, 3)
			c.now += d
			c.server.advance(d)
		},
	}
}

func TestScriptsAgreeWithTheModel(t *testing.T) {
	check := func(name string, connect func(*testing.T) *redis.Client, kinds ...script.Kind) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := newServer(connect(t))
			rapid.Check(t, func(t *rapid.T) {
				server.advance(100 * time.Hour)
				c := &comparison{server: server, kinds: kinds, tokens: map[int]int64{}}
				c.tickets = map[string]*modelTicket{}
				t.Repeat(c.steps())
			})
		})
	}
	kinds := []script.Kind{script.Mutex, script.Semaphore, script.ReadWrite}
	for _, kind := range kinds {
		check("redis/"+string(kind), realRedis, kind)
	}
	check("redis/mixed", realRedis, kinds...)
	check("miniredis/mixed", miniRedis, kinds...)
}
