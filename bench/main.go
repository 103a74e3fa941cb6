//go:build linux

// Command bench measures guard beside other Redis locks, on a redis-server that
// it starts. docs/performance.md explains the rows and has the current figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

var (
	rounds       = flag.Int("rounds", 7, "runs of each library in each row")
	duration     = flag.Duration("duration", time.Second, "length of one run")
	rows         = flag.String("rows", "", "run only the rows that match this `regexp`")
	only         = flag.String("libraries", "", "run only the libraries that match this `regexp`")
	withRedisson = flag.Bool("redisson", false, "add Redisson's RLock; needs java and mvn")
	replicas     = flag.Int("replicas", 0, "attach this many replicas to the server")
	quorum       = flag.Bool("quorum", false, "compare with redsync on three independent servers instead")
	trips        = flag.Bool("trips", false, "count the round trips of each kind of call instead")
	cache        = flag.Bool("cache", false, "compare a Flight's KeepLocal hit with rueidis's DoCache instead")
	scale        = flag.Bool("scale", false, "measure how guard scales instead")
	sweep        = flag.Bool("sweep", false, "measure instead what clearing dead locks costs a cache; takes minutes")
	profile      = flag.String("cpuprofile", "", "write a CPU profile to `file`")
)

func main() {
	log.SetFlags(0)
	logging.Disable()
	if settings := os.Getenv(proxyEnv); settings != "" {
		serveDelayed(settings)
	}
	flag.Parse()

	s := &session{}
	defer s.close()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	server := startServers(s, redistest.Plan{Replicas: *replicas})[0]
	fmt.Printf("Redis %s\n\n", info(server, "redis_version"))
	switch {
	case *scale:
		measureScale(server)
	case *sweep:
		measureSweep(s, server)
	case *cache:
		compareCaches(server)
	case *trips:
		countTrips(s, server)
	case *quorum:
		compare(s, startServers(s, redistest.Plan{Quorum: 3}), []library{inGo("guard", guardClient), inGo("redsync", redsyncClient)})
		measurePauses(s)
	default:
		compare(s, []*redistest.Server{server}, peers(s, server))
	}
}

// startServers returns the masters of a plan, once they are old enough for a Client to believe them at once.
func startServers(s *session, plan redistest.Plan) []*redistest.Server {
	d := redistest.Deploy(s, plan)
	d.AwaitAge(3 * time.Second)
	for _, master := range d.Masters { // the first Client waits for signs of a restart
		client := guard.NewClient(master.Admin)
		check(errors.Join(client.Health(context.Background()), client.Close()))
	}
	return d.Masters
}

func matches(pattern, name string) bool { return must(regexp.MatchString(pattern, name)) }

// session lets the test helpers run in a program.
type session struct{ cleanups []func() }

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
