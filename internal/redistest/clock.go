package redistest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// CanFakeClocks reports whether libfaketime is installed. Without it the test
// fails if GUARD_REQUIRE_REDIS is set.
func CanFakeClocks(t TB) bool {
	t.Helper()
	if libfaketime() == "" && os.Getenv("GUARD_REQUIRE_REDIS") != "" {
		t.Fatalf("libfaketime is not installed")
	}
	return libfaketime() != ""
}

func libfaketime() string {
	found, _ := filepath.Glob("/usr/lib/*/faketime/libfaketimeMT.so.1") // the pattern is valid
	return cmp.Or(found...)
}

// FakeClock gives the server a clock of its own from its next start, which slows it down.
func (s *Server) FakeClock() {
	s.t.Helper()
	s.StepClock(0)
	s.env = []string{
		// libc brings its malloc. jemalloc's reads the clock while libfaketime is starting, and both hang.
		"LD_PRELOAD=" + libfaketime() + " libc.so.6",
		"FAKETIME_TIMESTAMP_FILE=" + s.clockFile(), "FAKETIME_NO_CACHE=1", "DONT_FAKE_MONOTONIC=1",
	}
}

// StepClock moves a fake clock at once. The change outlasts a restart.
func (s *Server) StepClock(by time.Duration) {
	s.t.Helper()
	s.skew += by
	draft := s.clockFile() + ".new" // the server must never read half a file
	if err := cmp.Or(os.WriteFile(draft, fmt.Appendf(nil, "%+f\n", s.skew.Seconds()), 0o600), os.Rename(draft, s.clockFile())); err != nil {
		s.t.Fatalf("%v", err)
	}
}

func (s *Server) clockFile() string { return filepath.Join(s.dir, "clock") }
