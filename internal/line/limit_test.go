package line_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/line"
)

func TestPausedCallersComeBackInTheirOrderButBehindTheHead(t *testing.T) {
	c := &client{T: t}
	first, second, third, fourth, fifth := c.join(permits(1)), c.join(permits(1)), c.join(permits(1)), c.join(permits(1)), c.join(permits(1))
	line.SetLimit([]*line.Waiter{fourth, first}, 0)
	require.True(t, woken(second) && leads(second))

	line.SetLimit([]*line.Waiter{fourth, first}, 1)
	for _, w := range []*line.Waiter{second, first, third, fourth, fifth} {
		require.True(t, leads(w))
		w.Leave(nil)
	}
}

func TestPausedCallerGivesUpTheClaimThatWasLeftForIt(t *testing.T) {
	c, unused := &client{T: t}, newClaim(permits(1))
	head, next := c.join(permits(1)), c.join(permits(1))
	head.Leave(unused)
	line.SetLimit([]*line.Waiter{next}, 0)
	require.Equal(t, []int64{0}, unused.withdrawn)
	require.Nil(t, leftFor(next))
}
