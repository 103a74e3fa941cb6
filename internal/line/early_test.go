package line_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/store"
)

// askEarly returns the claim that was opened for w, or nil.
func askEarly(w *line.Waiter) (opened *claim) {
	w.OpenEarly(func() store.Claim {
		opened = newTry(permits(1))
		return opened
	})
	return opened
}

func TestEarlyClaimsEndWhenTheHeadHasToWait(t *testing.T) {
	c := &client{T: t}
	head := c.join(permits(1))
	require.Nil(t, askEarly(head))
	second, third := askEarly(c.join(permits(1))), askEarly(c.join(permits(1)))

	head.Report(line.ErrHeld, false)
	require.Equal(t, []int64{0}, second.withdrawn)
	require.Equal(t, []int64{0}, third.withdrawn)
}

func TestNobodyAsksEarlyPastAnotherCallersWait(t *testing.T) {
	for title, ahead := range map[string]func(*client){
		"a head that waits":       func(c *client) { c.join(permits(1)).Report(line.ErrHeld, false) },
		"a head that is to wait":  func(c *client) { c.hold(permits(4), ""); c.join(permits(1)) },
		"another kind of request": func(c *client) { c.join(permits(4)) },
		"one who has not asked":   func(c *client) { c.join(permits(4)); c.join(permits(1)) },
	} {
		c := &client{T: t}
		ahead(c)
		require.Nil(t, askEarly(c.join(permits(1))), title)
	}
}
