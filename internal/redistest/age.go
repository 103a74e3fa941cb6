package redistest

import (
	"context"
	"slices"
	"time"
)

// Age makes a new server look as if it had run for two days, so that a test
// can tell a restart from a new deployment without waiting. The server starts
// again with its clock behind, which is then put right. Its next restart makes
// it young. Without libfaketime the test is skipped.
func (s *Server) Age() *Server {
	s.t.Helper()
	if !CanFakeClocks(s.t) {
		s.t.Skipf("skipped without libfaketime")
	}
	const age = 49 * time.Hour
	s.FakeClock()
	s.StepClock(-age)
	s.Restart()
	s.Do("ping") // a Sentinel logs that it has started before it has read the clock
	if slices.Contains(s.args, "--sentinel") {
		// A Sentinel does nothing for 30 s after its clock has jumped. Before Redis 7 that cannot be shortened.
		_ = s.Admin.Do(context.Background(), "sentinel", "debug", "tilt-period", 200).Err()
	}
	s.StepClock(age)
	Eventually(s.t, "the server is old", func() bool { return s.Says("uptime_in_days:2") && !s.Says("sentinel_tilt:1") })
	return s
}
