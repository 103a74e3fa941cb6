package line_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

func TestHoldersKeepOthersOutWhateverRedisSays(t *testing.T) {
	c := &client{T: t}
	one, two := c.hold(permits(1), ""), c.hold(permits(2), "")
	require.True(t, c.fits(permits(1), ""))

	w, quitter := c.join(permits(4)), c.skip(permits(4), "")
	require.Nil(t, w.Enter(&line.Grant{}, nil))
	require.False(t, w.Fits() || quitter.Fits())
	quitter.Leave(nil)

	one.Leave(nil)
	require.True(t, woken(w))
	require.False(t, woken(quitter))
	require.Nil(t, w.Enter(&line.Grant{}, nil))
	two.Leave(nil)
	require.False(t, woken(w), "it did not ask again")
	require.True(t, w.Fits())
}

func TestEveryCallerShutOutIsWoken(t *testing.T) {
	c := &client{T: t}
	holding, a, b := c.hold(mutex, ""), c.skip(mutex, ""), c.skip(mutex, "")
	require.False(t, a.Fits() || b.Fits())
	holding.Leave(nil)
	require.True(t, woken(a) && woken(b))
}

func TestHoldingLastsUntilItsLastReentry(t *testing.T) {
	c := &client{T: t}
	holding := c.hold(mutex, "")
	holding.Join()
	require.False(t, holding.Leave(nil))
	require.False(t, c.fits(mutex, ""))
	holding.Leave(nil)
	require.True(t, c.fits(mutex, ""))
}

func TestNamedOwnerCountsOnceAtItsGreatestWeight(t *testing.T) {
	c := &client{T: t}
	ann := c.hold(permits(1), "ann")
	c.hold(permits(1), "bob")
	require.False(t, c.fits(permits(4), "ann"))
	require.Same(t, ann, c.hold(permits(3), "ann"))
	require.Same(t, ann, c.hold(permits(2), "ann"))
	require.False(t, c.fits(permits(1), ""))

	smallerLimit := permits(3)
	smallerLimit.Limit = 3
	require.True(t, c.fits(smallerLimit, "ann"), "it asks for no more than it has")

	ann.Leave(nil)
	ann.Leave(nil)
	require.False(t, c.fits(permits(1), ""))
	ann.Leave(nil)
	require.True(t, c.fits(permits(3), ""))
	require.False(t, c.fits(permits(4), ""))
	require.NotSame(t, ann, c.hold(permits(1), "ann"))
}

func TestWarningComesOncePerLine(t *testing.T) {
	c := &client{T: t}
	w := c.join(mutex)
	require.False(t, w.ShouldWarn())
	c.hold(mutex, "")
	require.True(t, w.ShouldWarn())
	require.False(t, w.ShouldWarn())
	require.False(t, c.join(mutex).ShouldWarn())
}

// passing runs a test on a clock that stands still, with the grant of a mutex.
func passing(t *testing.T, title string, test func(*client, *line.Grant)) {
	t.Run(title, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(&client{T: t}, &line.Grant{Claim: newClaim(mutex), Token: 1000}) })
	})
}

// serve returns the tokens of the callers whom a grant serves, each for the given time.
func (c *client) serve(grant *line.Grant, each time.Duration, specs ...script.Spec) (tokens []int64) {
	var waiters []*line.Waiter
	for _, spec := range specs {
		waiters = append(waiters, c.join(spec))
	}
	for i := 0; ; i++ {
		tokens = append(tokens, grant.Token)
		holding := c.enter(waiters[i], grant)
		time.Sleep(each)
		if !holding.Leave(grant) {
			return tokens
		}
		grant = passedTo(waiters[i+1])
	}
}

func TestGrantIsPassedOn(t *testing.T) {
	passing(t, "with rising tokens", func(c *client, grant *line.Grant) {
		require.Equal(c, []int64{1000, 1001, 1002}, c.serve(grant, 0, mutex, mutex, mutex))
	})
	passing(t, "for as many tokens as Break skips", func(c *client, grant *line.Grant) {
		var crowd []script.Spec
		for range 200 {
			crowd = append(crowd, mutex)
		}
		require.Len(c, c.serve(grant, 0, crowd...), 128)
	})
	passing(t, "for a time that counts from the first hold", func(c *client, grant *line.Grant) {
		require.Len(c, c.serve(grant, timing.PassGrantFor/2, mutex, mutex, mutex, mutex, mutex), 3)
	})
	for field, change := range map[string]func(*script.Spec){
		"TTL":    func(s *script.Spec) { s.TTL++ },
		"notice": func(s *script.Spec) { s.Notice++ },
		"label":  func(s *script.Spec) { s.Label = "other" },
	} {
		passing(t, "not to or past another "+field, func(c *client, grant *line.Grant) {
			other := mutex
			change(&other)
			require.Len(c, c.serve(grant, 0, mutex, mutex, other, mutex), 2)
		})
	}
	passing(t, "not to a caller who came later", func(c *client, grant *line.Grant) {
		head, quitter := c.join(mutex), c.join(mutex)
		holding := c.enter(head, grant)
		c.join(mutex)
		quitter.Leave(nil)
		require.False(c, holding.Leave(grant))
	})
	passing(t, "not from a caller who skipped the line", func(c *client, grant *line.Grant) {
		c.join(mutex)
		require.False(c, c.enter(c.skip(mutex, ""), grant).Leave(grant))
	})
	passing(t, "not if the holder keeps it", func(c *client, grant *line.Grant) {
		head, next := c.join(mutex), c.join(mutex)
		require.False(c, c.enter(head, grant).Leave(nil))
		require.Nil(c, passedTo(next))
	})
	passing(t, "not while a re-entry holds", func(c *client, grant *line.Grant) {
		head, _ := c.join(mutex), c.join(mutex)
		holding := c.enter(head, grant)
		holding.Join()
		require.False(c, holding.Leave(grant))
	})
	passing(t, "not over another grant", func(c *client, grant *line.Grant) {
		grant.Claim = newClaim(permits(1))
		other := *grant
		a, b, _ := c.join(permits(1)), c.join(permits(1)), c.join(permits(1))
		first, second := c.enter(a, grant), c.enter(b, &other)
		require.True(c, first.Leave(grant))
		require.False(c, second.Leave(&other))
	})
	passing(t, "with a signal, and once", func(c *client, grant *line.Grant) {
		head, next := c.join(mutex), c.join(mutex)
		holding := c.enter(head, grant)
		require.True(c, woken(next))
		require.True(c, holding.Leave(grant))
		require.True(c, woken(next))
		require.Same(c, grant.Claim, passedTo(next).Claim)
		require.Nil(c, passedTo(next))
		require.EqualValues(c, 1000, grant.Token, "the holder's own token stays")
	})
	passing(t, "and given back by a caller who has given up", func(c *client, grant *line.Grant) {
		head, quitter, last := c.join(mutex), c.join(mutex), c.join(mutex)
		require.True(c, c.enter(head, grant).Leave(grant))
		quitter.Leave(nil)
		require.Equal(c, []int64{1001}, grant.Claim.(*claim).withdrawn)
		require.Nil(c, passedTo(last))
	})
}

// The count has no lock of its own, so the race detector checks the order of holds.
func TestOneHoldEndsBeforeTheNextStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, count := &client{T: t}, 0
		var group sync.WaitGroup
		for i := range 8 {
			group.Go(func() {
				for range 200 {
					w := c.Join(key, mutex, "", i%2 == 0)
					var holding *line.Holding
					for holding == nil {
						if leads(w) && w.Fits() {
							holding = w.Enter(&line.Grant{}, nil)
						} else {
							<-w.Wake
						}
					}
					w.Leave(nil)
					count++
					holding.Leave(nil)
				}
			})
		}
		group.Wait()
		require.Equal(t, 8*200, count)
		require.False(t, c.inUse(mutex))
	})
}
