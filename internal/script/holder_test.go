package script_test

import (
	"maps"
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/guard/guard/internal/script"
)

// The part of the model that is about a hold under way: downgrade, settle, break and contended.

const (
	servesUpTo = 128 // tokens, under one grant
	hints      = "hints"
)

// inside returns the token of the caller whom the owner's grant serves in the end.
func (o *modelOwner) inside() int64 {
	if o.grant == 0 {
		return 0
	}
	return o.token + o.passes
}

func (m *model) downgrade(r *script.Request, token int64) bool {
	m.expire()
	t := m.tickets[r.ID]
	if t == nil || t.kept || t.owner.token != token {
		return false
	}
	for _, other := range m.tickets {
		if other.owner == t.owner && other.kept {
			return false
		}
	}
	t.owner.weight = 1
	m.settle()
	return true
}

// breakHolds reports false if it cannot be known yet whether token is the one inside.
func (m *model) breakHolds(token int64, only bool) bool {
	m.expire()
	if only && slices.ContainsFunc(m.owners, func(o *modelOwner) bool {
		return o.grant > 0 && o.mayPass && !o.settled && o.token <= token && token < o.token+servesUpTo
	}) {
		return false
	}
	for id, t := range m.tickets {
		if o := t.owner; o.grant > 0 && (only && o.inside() == token || !only && o.token <= token) {
			m.floor = max(m.floor, o.inside())
			delete(m.tickets, id)
		}
	}
	m.settle()
	return true
}

func (m *model) contended(asker string) bool {
	m.settle()
	waits := slices.ContainsFunc(m.owners, func(o *modelOwner) bool { return o.grant == 0 && o.ID != asker })
	m.asked = m.asked || !waits && len(m.tickets) > 0
	return waits
}

// holder returns a request that held when the lock was last looked at. It may have expired since.
func (c *comparison) holder(t *rapid.T) (*script.Request, *modelOwner) {
	holding := slices.DeleteFunc(slices.Clone(c.requests), func(r *script.Request) bool {
		return c.tickets[r.ID] == nil || c.tickets[r.ID].owner.grant == 0
	})
	if len(holding) == 0 {
		t.Skip("no holder")
	}
	r := rapid.SampledFrom(holding).Draw(t, "holder")
	return r, c.tickets[r.ID].owner
}

func (c *comparison) downgradeBoth(t *rapid.T) {
	r, o := c.holder(t)
	if rapid.IntRange(0, 3).Draw(t, "another ticket") == 3 {
		r = c.recent(t)
	}
	done := c.downgrade(r, o.token)
	require.Equal(t, done, script.Done(c.server.run(t, r.Downgrade(o.token))))
	c.compareAfter(t, done)
}

func (c *comparison) settleBoth(t *rapid.T) {
	r, o := c.holder(t)
	if c.expire(); c.tickets[r.ID] != nil {
		o.settled = true
	}
	c.server.run(t, r.Settle(o.inside()))
	c.compareSnapshot(t)
}

func (c *comparison) breakBoth(t *rapid.T) {
	if len(c.tokens) == 0 {
		t.Skip("no token yet")
	}
	tokens := slices.Sorted(maps.Values(c.tokens))
	token := tokens[len(tokens)-1-rapid.IntRange(0, min(len(tokens)-1, 3)).Draw(t, "age")]
	token += rapid.SampledFrom([]int64{0, 0, 0, 1, servesUpTo - 1, servesUpTo, -1}).Draw(t, "offset")
	only := rapid.IntRange(0, 3).Draw(t, "mode") < 3
	done := c.breakHolds(token, only)
	require.Equal(t, done, script.Done(c.server.run(t, script.Break(key, token, only, ""))))
	c.compareAfter(t, done)
}

func (c *comparison) contendedBoth(t *rapid.T) {
	r := c.recent(t) // in a quorum, the holder may be one that waits here
	waits := c.contended(r.Owner.ID)
	c.everAsked = c.everAsked || !waits
	require.Equal(t, waits, script.Done(c.server.run(t, r.Awaited(hints))))
	c.compareHash(t)
}

// compareAfter knows that a script which refuses leaves expired tickets in the hash.
func (c *comparison) compareAfter(t *rapid.T, done bool) {
	if done {
		c.compareHash(t)
	} else {
		c.compareSnapshot(t)
	}
}

// compareHints follows an acquire: only the first waiter after a request is announced.
func (c *comparison) compareHints(t *rapid.T, beganToWait bool) {
	hinted := c.server.Del(t.Context(), hints).Val() > 0
	if hinted {
		require.True(t, beganToWait && c.everAsked, "a hint that nobody asked for")
		c.asked, c.everAsked = false, false
	}
	require.False(t, beganToWait && c.asked, "the holder was not told of a waiter")
}
