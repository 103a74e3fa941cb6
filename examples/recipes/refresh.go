package recipes

import (
	"context"
	"time"

	"github.com/guard/guard"
)

// Credentials is an access token and the single-use token that replaces it. Its fields are
// exported because a Value is stored as JSON. Data in an unexported one would be ErrInvalid,
// and nothing would be stored, which here would waste the refresh token.
type Credentials struct {
	Access, Refresh string
	Expiry          time.Time
}

// AccessToken returns a token with at least a minute left. Most calls only load it, which takes no
// lock. Store the first credentials with the Value's Store when the user signs in.
//
// The new credentials are not stored after ErrLost, and may not be after ErrUnknown.
// The old refresh token may be spent by then, so be ready to sign in again.
func AccessToken(ctx context.Context, c *guard.Client, refresh func(context.Context, Credentials) (Credentials, error)) (string, error) {
	stored := guard.NewValue[Credentials](c, "credentials")
	current, err := stored.Load(ctx)
	if err != nil {
		return "", err
	}
	if time.Until(current.Expiry) > time.Minute {
		return current.Access, nil
	}
	err = stored.WithLockContext(ctx, func(ctx context.Context, latest *Credentials) (err error) {
		if time.Until(latest.Expiry) <= time.Minute { // unless another caller was first
			*latest, err = refresh(ctx, *latest)
		}
		current = *latest
		return err
	})
	if err != nil {
		return "", err
	}
	return current.Access, nil
}
