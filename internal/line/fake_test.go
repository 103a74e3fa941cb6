package line_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
)

const key = "job"

var mutex = script.Spec{Kind: script.Mutex, Weight: 1, Limit: 1, TTL: time.Minute}

// permits asks for n of a semaphore's 4.
func permits(n int) script.Spec { return script.Spec{Kind: script.Semaphore, Weight: n, Limit: 4} }

// claim has only the methods that a line may call.
type claim struct {
	store.Claim
	request   script.Request
	withdrawn []int64 // the last token of each call
}

func (c *claim) Request() *script.Request { return &c.request }
func (c *claim) Withdraw(lastToken int64) { c.withdrawn = append(c.withdrawn, lastToken) }

func newClaim(spec script.Spec) *claim { return &claim{request: script.Request{Spec: spec}} }

func newTry(spec script.Spec) *claim { return &claim{request: script.Request{Spec: spec, Try: true}} }

// client is one Client's lines.
type client struct {
	*testing.T
	line.Table
}

func (c *client) join(spec script.Spec) *line.Waiter { return c.Join(key, spec, "", false) }

func (c *client) skip(spec script.Spec, owner string) *line.Waiter {
	return c.Join(key, spec, owner, true)
}

// enter makes w a holder, and ends its wait.
func (c *client) enter(w *line.Waiter, grant *line.Grant) *line.Holding {
	c.Helper()
	holding := w.Enter(grant, nil)
	require.NotNil(c, holding)
	w.Leave(nil)
	return holding
}

func (c *client) hold(spec script.Spec, owner string) *line.Holding {
	c.Helper()
	return c.enter(c.skip(spec, owner), &line.Grant{})
}

// fits reports whether a further caller could enter.
func (c *client) fits(spec script.Spec, owner string) bool {
	w := c.skip(spec, owner)
	defer w.Leave(nil)
	return w.Fits()
}

// inUse reports whether the Client still has a line for the lock.
func (c *client) inUse(spec script.Spec) bool {
	w := c.skip(spec, "")
	defer w.Leave(nil)
	return w.Contended
}

func leads(w *line.Waiter) bool {
	leads, _, _ := w.Look()
	return leads
}

func leftFor(w *line.Waiter) store.Claim {
	_, left, _ := w.Look()
	return left
}

func passedTo(w *line.Waiter) *line.Grant {
	_, _, grant := w.Look()
	return grant
}

// woken uses up the signal.
func woken(w *line.Waiter) bool {
	select {
	case <-w.Wake:
		return true
	default:
		return false
	}
}
