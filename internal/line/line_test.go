package line_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
)

func TestCallersLeadInTheOrderTheyCame(t *testing.T) {
	c := &client{T: t}
	first, middle, third, last := c.join(mutex), c.join(mutex), c.join(mutex), c.join(mutex)
	middle.Leave(nil)
	last.Leave(nil)
	late := c.join(mutex)
	require.True(t, leads(first))
	require.False(t, woken(first) || woken(third) || leads(third))

	first.Leave(nil)
	require.True(t, woken(third) && leads(third))
	require.False(t, woken(late) || leads(late))
	third.Leave(nil)
	require.True(t, woken(late) && leads(late))
}

func TestCallerWhoSkipsTheLineLeavesItAlone(t *testing.T) {
	c := &client{T: t}
	early, head, next, skipper := c.skip(mutex, ""), c.join(mutex), c.join(mutex), c.skip(mutex, "")
	require.True(t, leads(early) && leads(head) && leads(skipper))

	unused := newClaim(mutex)
	skipper.Leave(unused)
	require.Equal(t, []int64{0}, unused.withdrawn)
	require.True(t, leads(head))
	require.False(t, woken(head) || leads(next))
}

func TestLineLastsAsLongAsItsUsers(t *testing.T) {
	c := &client{T: t}
	w := c.join(mutex)
	require.False(t, w.Contended)
	require.True(t, c.inUse(mutex))
	require.False(t, c.inUse(permits(1)), "another kind")
	require.False(t, c.Join("other", mutex, "", false).Contended)
	require.True(t, c.inUse(mutex))

	holding := c.enter(w, &line.Grant{})
	require.True(t, c.inUse(mutex))
	holding.Leave(nil)
	require.False(t, c.inUse(mutex))
}

func TestClaimIsInherited(t *testing.T) {
	t.Run("down the line, once each", func(t *testing.T) {
		c, unused := &client{T: t}, newClaim(mutex)
		head, second, third := c.join(mutex), c.join(mutex), c.join(mutex)
		head.Leave(unused)
		second.Leave(nil) // without having looked
		require.Same(t, unused, leftFor(third))
		require.Nil(t, leftFor(third))
		require.Empty(t, unused.withdrawn)

		third.Leave(unused)
		require.Equal(t, []int64{0}, unused.withdrawn)
	})
	t.Run("not a try", func(t *testing.T) {
		c, try := &client{T: t}, newTry(mutex)
		head, next := c.join(mutex), c.join(mutex)
		head.Leave(try)
		require.Nil(t, leftFor(next))
		require.Equal(t, []int64{0}, try.withdrawn)
	})
	t.Run("not from the middle", func(t *testing.T) {
		c, unused := &client{T: t}, newClaim(mutex)
		_, middle, _ := c.join(mutex), c.join(mutex), c.join(mutex)
		middle.Leave(unused)
		require.Equal(t, []int64{0}, unused.withdrawn)
	})
	t.Run("not by a caller who has one", func(t *testing.T) {
		c, unused := &client{T: t}, newClaim(permits(1))
		head, next := c.join(permits(1)), c.join(permits(1))
		opened := openBehind(head, 1)
		head.Leave(unused)
		require.Same(t, opened[0], leftFor(next))
		require.Equal(t, []int64{0}, unused.withdrawn)
	})
}

func openBehind(head *line.Waiter, used int) (opened []*claim) {
	head.OpenBehind(used, func(spec script.Spec) store.Claim {
		opened = append(opened, newTry(spec))
		return opened[len(opened)-1]
	})
	return opened
}

func TestClaimsAreOpenedForThoseWhoFit(t *testing.T) {
	for title, test := range map[string]struct {
		used         int
		behind, want []int
	}{
		"nobody is behind":    {1, nil, nil},
		"up to the limit":     {1, []int{2, 1, 1}, []int{2, 1}},
		"none is left":        {4, []int{1}, nil},
		"not past a big call": {1, []int{1, 3, 1}, []int{1}},
	} {
		t.Run(title, func(t *testing.T) {
			c := &client{T: t}
			head := c.join(permits(1))
			for _, weight := range test.behind {
				c.join(permits(weight))
			}
			var got []int
			for _, claim := range openBehind(head, test.used) {
				got = append(got, claim.request.Weight)
			}
			require.Equal(t, test.want, got)
			require.Empty(t, openBehind(head, test.used), "they have their claims")
		})
	}
}

func TestClaimsBehindAreWithdrawnOnce(t *testing.T) {
	c := &client{T: t}
	head, first, quitter, third, tooMany := c.join(permits(1)), c.join(permits(1)), c.join(permits(1)), c.join(permits(1)), c.join(permits(1))
	opened := openBehind(head, 1)
	require.Len(t, opened, 3)
	quitter.Leave(nil)
	require.Equal(t, []int64{0}, opened[1].withdrawn)

	head.WithdrawBehind()
	for _, claim := range opened {
		require.Equal(t, []int64{0}, claim.withdrawn)
	}
	for _, w := range []*line.Waiter{head, first, third, tooMany} {
		require.Nil(t, leftFor(w))
		w.WithdrawBehind()
		w.Leave(nil)
	}
}

func TestSlowBurstDoesNotBlockAnotherName(t *testing.T) {
	c := &client{T: t}
	head, _ := c.join(permits(1)), c.join(permits(1))
	done := make(chan struct{})
	head.OpenBehind(1, func(spec script.Spec) store.Claim {
		go func() { c.join(permits(1)) }() // must not hold the table while it waits for the line
		go func() {
			defer close(done)
			for range 1000 {
				w := c.Join("other", mutex, "", false)
				holding := w.Enter(&line.Grant{}, nil)
				w.Leave(nil)
				holding.Leave(nil)
			}
		}()
		select {
		case <-done:
		case <-time.After(20 * time.Second):
			t.Error("another name waited for the burst")
		}
		return newTry(spec)
	})
	<-done
}
