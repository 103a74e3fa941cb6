package engine

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
)

// silentClaim never tells its holder of a loss. A real one does that on a goroutine, which may run late.
type silentClaim struct {
	store.Claim
	status lease.Status
}

func (c *silentClaim) Request() *script.Request { return &script.Request{} }

func (c *silentClaim) Status() lease.Status { return c.status }

func TestContextHasEndedByTheTimeDowngradeReportsALoss(t *testing.T) {
	claim := &silentClaim{status: lease.Status{State: lease.Granted}}
	h := &Hold{Call: New(nil, Config{}).NewCall(Request{Downgradable: true}), grant: line.Grant{Claim: claim}}
	require.NoError(t, h.enter(t.Context()))

	claim.status = lease.Status{State: lease.Ended, Err: lease.ErrGone}
	require.Equal(t, ErrLost, KindOf(h.Downgrade(t.Context())))
	require.ErrorIs(t, context.Cause(h.Context()), ErrLost)
}
