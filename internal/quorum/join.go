package quorum

import (
	"context"

	"github.com/guard/guard/internal/script"
)

type joinKey struct{}

// Join returns a context whose call re-enters a hold of another process, as
// Inspect has shown it. The call is busy unless a majority still has that hold.
// It is for the command's nested runs, which take one lock on one Client.
func Join(ctx context.Context, ownerID string, token int64) context.Context {
	return context.WithValue(ctx, joinKey{}, script.Owner{ID: ownerID, Field: ownerID, Token: token})
}

// Joined returns the owner that Join has named, or the zero one.
func Joined(ctx context.Context) script.Owner {
	owner, _ := ctx.Value(joinKey{}).(script.Owner)
	return owner
}
