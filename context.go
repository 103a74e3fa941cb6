package guard

import (
	"context"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/owner"
)

// Token returns the fencing token of the named lock, from the context of a hold
// on it or one derived from that. Each new holder's token is larger than every
// earlier one for that name, so a store that remembers the largest token it has
// seen can reject a holder that was overtaken. A re-entry shares its owner's.
func Token(ctx context.Context, name string) (int64, bool) { return engine.Token(ctx, name) }

// Share returns a context that lends the holds of this goroutine's running
// callbacks to whoever uses it, such as the members of an errgroup.
// They re-enter one at a time, or together if they only read. The lender must
// leave the resource alone meanwhile. Once its callback has returned, and
// outside any callback, the context lends nothing.
func Share(ctx context.Context) context.Context { return engine.Share(ctx) }

// WithOwner returns a context whose calls are one owner with all other calls
// under the same id, in any goroutine or process. They enter together, so it is
// up to them not to collide. The id has 1 to 1,024 bytes. A hold's context does
// not pass the owner on.
func WithOwner(ctx context.Context, id string) context.Context { return owner.WithName(ctx, id) }
