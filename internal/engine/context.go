package engine

import (
	"context"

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

type tokenKey string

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
	if owner.IsClaim(key) {
		return nil
	}
	return c.Context.Value(key)
}

// String keeps fmt from reading the hold's fields without its mutex.
func (c *holdContext) String() string { return "guard hold context" }
