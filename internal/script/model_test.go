package script_test

import (
	"cmp"
	"flag"
	"fmt"
	"math"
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
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.steps": "45", "rapid.nofailfile": "true"} {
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
	floor   int64 // what later tokens must exceed
	asked   bool  // a holder wants to hear of the next waiter
}

type modelOwner struct {
	script.Owner
	weight, limit int
	grant         int   // its rank among all grants; 0 while it waits
	token         int64 // as first reported
	floor         int64 // when it was granted

	mayPass, settled bool
	passes           int64 // how often its grant is passed on
}

type modelTicket struct {
	owner    *modelOwner
	deadline time.Duration
	kept     bool
	stamp    int64 // the largest token that a quorum has recorded with it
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
	m.asked = m.asked && len(m.tickets) > 0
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
		o.grant, o.floor = m.grants, m.floor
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
		o = &modelOwner{Owner: r.Owner, weight: r.Weight, limit: r.Limit, mayPass: r.MayPass}
		m.owners = slices.Insert(m.owners, m.placeBeside(r.Beside), o)
	case o.grant > 0 && r.Weight > o.weight:
		return script.Deadlock
	case o.grant == 0 && r.Try:
		return script.Busy
	case o.grant == 0 && r.Weight >= o.weight:
		o.weight, o.limit = r.Weight, r.Limit
	}
	m.kind, m.tickets[r.ID] = r.Kind, &modelTicket{owner: o, deadline: m.now + r.TTL}
	if m.settle(); o.grant == 0 && r.Try {
		m.release(r, script.Keep{})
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

func (m *model) release(r *script.Request, keep script.Keep) bool {
	defer m.settle()
	m.expire()
	t := m.tickets[r.ID]
	switch {
	case t == nil:
	case keep.For == 0:
		delete(m.tickets, r.ID)
	case t.owner.grant == 0 || t.owner.token != keep.Granted:
		delete(m.tickets, r.ID)
		return false
	case !t.kept:
		t.kept, t.deadline = true, m.now+keep.For+time.Millisecond
		if t.owner.settled = true; !r.MayPass {
			t.stamp = max(t.stamp, t.owner.inside())
		}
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

	everAsked bool // since the last hint; the request may outlast its holder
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
	r.MayPass = r.Kind == script.Mutex && r.Owner.ID == id && rapid.Bool().Draw(t, "may pass")
	r.Try = rapid.IntRange(0, 4).Draw(t, "try") == 4
	return r
}

func (c *comparison) acquireBoth(t *rapid.T, r *script.Request) {
	c.expire()
	isNew := c.tickets[r.ID] == nil
	if !slices.Contains(c.requests, r) {
		c.requests = append(c.requests, r)
	} else if isNew && r.MayPass {
		t.Skip("nobody enters under a ticket that has come back, so it has no token to settle")
	}
	call := r.Acquire(process)
	if r.Reenter == 0 && rapid.IntRange(0, 3).Draw(t, "has a floor") == 3 {
		floor := c.server.now.UnixMicro() + rapid.Int64Range(-2, 3000).Draw(t, "floor")
		c.floor, call.Args[call.Script.FloorArg] = max(c.floor, floor), strconv.FormatInt(floor, 10)
	}
	want := c.acquire(r)
	if ticket := c.tickets[r.ID]; isNew && ticket != nil && r.MayPass && r.Reenter == 0 {
		ticket.owner.passes = rapid.SampledFrom([]int64{0, 1, servesUpTo - 1}).Draw(t, "passes")
	}
	c.compare(t, r, want, c.server.answer(t, r, call))
	c.compareHints(t, isNew && want == script.Queued)
}

func (c *comparison) compare(t *rapid.T, r *script.Request, want script.Status, got script.Answer) {
	require.Equal(t, want, got.Status)
	if want == script.Granted {
		c.learnToken(t, c.tickets[r.ID].owner, got.Token)
	}
	c.compareHash(t)
}

func (c *comparison) learnToken(t *rapid.T, o *modelOwner, got int64) {
	for rank, token := range c.tokens {
		require.Equal(t, rank < o.grant, token < got, "tokens must rise with grants")
		require.Equal(t, rank == o.grant, token == got, "an owner has one token")
	}
	require.Greater(t, got, o.floor)
	o.token, c.tokens[o.grant] = got, got
}

// compareSnapshot also learns the tokens that no reply has told.
func (c *comparison) compareSnapshot(t *rapid.T) {
	c.expire()
	snapshot, err := script.ParseSnapshot(c.server.run(t, script.Inspect(key, false)))
	require.NoError(t, err)
	require.Len(t, snapshot.Members, len(c.owners))
	want := slices.Clone(c.owners)
	slices.SortStableFunc(want, func(a, b *modelOwner) int {
		return cmp.Compare(cmp.Or(a.grant, math.MaxInt), cmp.Or(b.grant, math.MaxInt))
	})
	for i, o := range want {
		got := snapshot.Members[i]
		if o.grant > 0 && o.token == 0 {
			c.learnToken(t, o, got.Token)
		}
		token := o.token
		if o.settled {
			token = o.inside()
		}
		require.Equal(t, []any{strings.TrimPrefix(o.Field, "~"), o.weight, token, c.stampOf(o)}, []any{got.Owner, got.Weight, got.Token, got.Stamp})
	}
}

func (c *comparison) compareHash(t *rapid.T) {
	c.compareSnapshot(t)
	want, got := map[string]string{}, c.server.HGetAll(t.Context(), key).Val()
	for _, o := range c.owners {
		if o.grant > 0 {
			want[o.Field] = strconv.Itoa(c.count(o))
		}
	}
	if len(c.tickets) == 0 {
		delete(got, "~contended")
		delete(got, "~settled")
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

func (c *comparison) releaseBoth(t *rapid.T, r *script.Request, keep time.Duration) {
	if keep > 0 {
		keep += time.Hour / 2 // so that its extra millisecond never decides
	}
	token, kept := int64(0), script.Keep{For: keep, Granted: rapid.Int64Range(0, 1).Draw(t, "token of a lost hold")}
	if ticket := c.tickets[r.ID]; ticket != nil {
		token = ticket.owner.inside()
		if token != 0 && rapid.IntRange(0, 4).Draw(t, "lost if 4") < 4 {
			kept.Granted = ticket.owner.token
		}
	}
	c.floor = max(c.floor, token)
	require.Equal(t, c.release(r, kept), script.Done(c.server.run(t, r.ReleaseKeeping(token, kept))))
	c.compareHash(t)
}

func (c *comparison) steps() map[string]func(*rapid.T) {
	acquire := func(t *rapid.T) { c.acquireBoth(t, c.newRequest(t)) }
	return map[string]func(*rapid.T){
		"acquire": acquire, "acquire more": acquire, "acquire yet more": acquire,
		"repeat an acquire": func(t *rapid.T) { c.acquireBoth(t, c.recent(t)) },
		"acquire beside": func(t *rapid.T) {
			r := c.newRequest(t)
			r.Beside = c.recent(t).Owner.ID
			c.acquireBoth(t, r)
		},
		"reenter": func(t *rapid.T) {
			outer, r := c.recent(t), c.newRequest(t)
			r.Owner, r.MayPass, r.Try, r.Reenter = outer.Owner, outer.MayPass, false, 1
			if ticket := c.tickets[outer.ID]; ticket != nil {
				r.Reenter = max(ticket.owner.token, 1)
			}
			c.acquireBoth(t, r)
		},
		"renew": func(t *rapid.T) {
			r := c.recent(t)
			c.compare(t, r, c.renew(r), c.server.answer(t, r, r.Renew()))
		},
		"release": func(t *rapid.T) { c.releaseBoth(t, c.recent(t), max(hours(t, -8, 3), 0)) },
		"release a holder": func(t *rapid.T) {
			r, _ := c.holder(t)
			c.releaseBoth(t, r, hours(t, 0, 2))
		},
		"downgrade": c.downgradeBoth, "settle": c.settleBoth, "break": c.breakBoth, "contended": c.contendedBoth,
		"stamp": c.stampBoth, "break owners": c.breakOwnersBoth,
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
