package store

import (
	"context"

	"github.com/guard/guard/internal/wire"
)

// Report describes every master.
func (s *Single) Report(ctx context.Context, try wire.Try) wire.Report {
	return s.sender.Report(ctx, try)
}
