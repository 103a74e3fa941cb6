//go:build linux

// Command bench measures guard beside its nearest peers, on Redis servers that
// it starts. docs/performance.md explains the rows and has the current figures.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/guard/guard/internal/redistest"
)

var (
	rounds       = flag.Int("rounds", 5, "runs of each contender in each row")
	duration     = flag.Duration("duration", 250*time.Millisecond, "length of one run")
	rows         = flag.String("rows", "", "run only the rows that match this `regexp`")
	detail       = flag.Bool("detail", false, "print a line for each contender, with what a call costs")
	only         = flag.String("contenders", "", "run only the contenders that match this `regexp`; implies -detail")
	withRedisson = flag.Bool("redisson", false, "add Redisson's RLock to the mutex rows; needs java and mvn; implies -detail")
	withFloor    = flag.Bool("floor", false, "add bare round trips to the mutex rows; implies -detail")
	pauses       = flag.Bool("pauses", false, "strike one server of a quorum instead")
	trips        = flag.Bool("trips", false, "count the round trips of each kind of call instead")
	scale        = flag.Bool("scale", false, "measure how guard scales instead")
	sweep        = flag.Bool("sweep", false, "measure instead what clearing dead locks costs a cache; takes minutes")
	profile      = flag.String("cpuprofile", "", "write a CPU profile to `file`")
	allocations  = flag.String("memprofile", "", "write a profile of every allocation to `file`, which slows all down")
)

func main() {
	log.SetFlags(0)
	logging.Disable()
	if settings := os.Getenv(proxyEnv); settings != "" {
		serveDelayed(settings)
	}
	flag.Parse()
	*detail = *detail || *only != "" || *withRedisson || *withFloor

	s := &session{deployed: map[redistest.Plan][]*redistest.Server{}}
	defer s.close()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	if *allocations != "" {
		runtime.MemProfileRate = 1
		defer func() {
			runtime.GC() // the profile is as of the last one
			check(pprof.Lookup("allocs").WriteTo(must(os.Create(*allocations)), 0))
		}()
	}
	server := s.masters(oneServer)[0]
	fmt.Printf("Redis %s\n\n", info(server, "redis_version"))
	switch {
	case *scale:
		measureScale(server)
	case *sweep:
		measureSweep(s, server)
	case *trips:
		countTrips(s, server)
	case *pauses:
		measurePauses(s)
	default:
		compare(s)
	}
}

func matches(pattern, name string) bool { return must(regexp.MatchString(pattern, name)) }

// session lets the test helpers run in a program.
type session struct {
	cleanups []func()
	deployed map[redistest.Plan][]*redistest.Server
}

func (s *session) Helper()                           {}
func (s *session) Cleanup(f func())                  { s.cleanups = append(s.cleanups, f) }
func (s *session) Skipf(format string, args ...any)  { s.Fatalf(format, args...) }
func (s *session) Fatalf(format string, args ...any) { s.close(); log.Fatalf(format, args...) }

func (s *session) TempDir() string {
	dir := must(os.MkdirTemp("", "guard-bench"))
	s.Cleanup(func() { check(os.RemoveAll(dir)) })
	return dir
}

func (s *session) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
