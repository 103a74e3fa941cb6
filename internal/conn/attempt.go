package conn

import (
	"time"

	"github.com/guard/guard/internal/timing"
)

// speaksFor reports whether the failure of an attempt to reach a server, which began at one time, is the answer for a
// request that came at another. The server may have come back in between, so a later request gets an attempt of its
// own. One that has waited long takes this answer, or it would wait twice as long, and might never learn the cause.
func speaksFor(began, came time.Time) bool {
	return !came.After(began) || time.Since(came) >= timing.Redial
}
