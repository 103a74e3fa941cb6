package majority

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wire"
)

// Shortfall returns the error of a call for which too few servers count, given
// the cause for each that does not. It wraps the cause that will be the last in the way.
func (v *View) Shortfall(causes []error) error {
	var missing []error
	var texts []string
	for i, cause := range causes {
		if cause != nil {
			missing, texts = append(missing, cause), append(texts, v.Servers[i].Addr+": "+cause.Error())
		}
	}
	slices.SortStableFunc(missing, func(a, b error) int { return cmp.Compare(lasting(a), lasting(b)) })
	n := len(causes)
	counted := n - len(missing)
	text := fmt.Sprintf("%d of %d servers count, and %d must: %s", counted, n, Of(n), strings.Join(texts, "; "))
	return &shortfall{text, missing[Of(n)-counted-1]}
}

type shortfall struct {
	text  string
	cause error
}

func (s *shortfall) Error() string { return s.text }
func (s *shortfall) Unwrap() error { return s.cause }

// lasting ranks causes by how long they are likely to.
func lasting(cause error) int64 {
	var pause *trust.Pause
	switch errors.As(cause, &pause); {
	case pause != nil && pause.Brief:
		return math.MinInt64 + pause.Until.UnixMilli()
	case errors.Is(cause, lease.ErrNoAnswer):
		return 0
	case pause != nil && !pause.Until.IsZero():
		return pause.Until.UnixMilli()
	case wire.Final(cause):
		return math.MaxInt64
	}
	return math.MaxInt64 - 1
}
