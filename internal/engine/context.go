package engine

import (
	"context"
	"time"

	"github.com/guard/guard/internal/owner"
)

// callbacks spans all Engines, because Share is given none.
var callbacks owner.Frames[*Hold]

// Share returns a context that lends the holds of this goroutine's callbacks.
func Share(ctx context.Context) context.Context { return callbacks.Share(ctx) }

// Token returns the token of the hold on the named lock that ctx derives from.
func Token(ctx context.Context, name string) (int64, bool) {
	token, ok := ctx.Value(tokenKey(name)).(int64)
	return token, ok
}

// Expiry is Hold.Expiry for the hold on the named lock that ctx derives from.
func Expiry(ctx context.Context, name string) time.Time {
	if h, ok := ctx.Value(holdKey(name)).(*Hold); ok {
		return h.Expiry()
	}
	return time.Time{}
}

type (
	tokenKey  string
	holdKey   string
	engineKey struct{ *Engine } // for any of its holds
)

// holdContext adds a hold's token to a context, and hides the claims that let
// the hold in.
type holdContext struct {
	context.Context
	hold *Hold
}

func (c *holdContext) Value(key any) any {
	if name, ok := key.(tokenKey); ok && string(name) == c.hold.Name {
		return c.hold.grant.Token
	}
	if name, ok := key.(holdKey); ok && string(name) == c.hold.Name {
		return c.hold
	}
	if key == (engineKey{c.hold.engine}) {
		return c.hold
	}
	if owner.IsClaim(key) {
		return nil
	}
	return c.Context.Value(key)
}

// String keeps fmt from reading the hold's fields without its mutex.
func (c *holdContext) String() string { return "guard hold context" }
