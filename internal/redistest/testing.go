package redistest

import (
	"flag"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// TB is the part of testing.TB that servers need.
type TB interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Patience is how long to wait for something that should take a moment. It
// only has to tell a slow machine from a stuck test.
const Patience = 60 * time.Second

// RunManyAtOnce raises the default of -parallel, for tests that mostly wait.
// Call it from TestMain.
func RunManyAtOnce() { RunAtOnce(40) }

// RunAtOnce is RunManyAtOnce for tests that each need more of the machine.
func RunAtOnce(n int) {
	if err := flag.Set("test.parallel", strconv.Itoa(n)); err != nil {
		panic(err)
	}
}

var (
	starting sync.Mutex   // held by the test whose turn it is to start
	running  atomic.Int32 // tests that have started
)

// Parallel is t.Parallel for a test that needs CPU to start its servers and clients, and
// then mostly waits. Such tests start one after another, and beyond a few only while there is
// CPU to spare, since too many at once would keep those under way from renewing their leases.
func Parallel(t *testing.T) {
	const few = 4
	t.Parallel()
	starting.Lock()
	defer starting.Unlock()
	for needed := 1; needed > 0 && running.Load() >= few; needed-- {
		if !hasSpareCPU() {
			needed = 5 // on a machine that is that busy, one quiet moment proves little
		}
	}
	running.Add(1)
	t.Cleanup(func() { running.Add(-1) })
}

// hasSpareCPU reports whether a series of short sleeps ends about on time.
func hasSpareCPU() bool {
	const steps, step = 20, 2 * time.Millisecond
	began := time.Now()
	for range steps {
		time.Sleep(step)
		runtime.Gosched()
	}
	return time.Since(began) < 2*steps*step
}

// SkipIfShort leaves a test out of a run with -short. It is for one that has to
// sit out several seconds of real time, or that keeps all others waiting.
func SkipIfShort(t TB) {
	t.Helper()
	if testing.Short() {
		t.Skipf("skipped with -short, since it is slow")
	}
}

// Eventually waits until done returns true. It asks less often as time passes,
// so that many long waits together cost little CPU.
func Eventually(t TB, what string, done func() bool) {
	t.Helper()
	poll(t, what, done, func(waited time.Duration) time.Duration {
		return min(max(waited/20, 5*time.Millisecond), 50*time.Millisecond)
	})
}

// EventuallyEvery is Eventually at a fixed pace.
func EventuallyEvery(t TB, what string, pause time.Duration, done func() bool) {
	t.Helper()
	poll(t, what, done, func(time.Duration) time.Duration { return pause })
}

func poll(t TB, what string, done func() bool, pause func(waited time.Duration) time.Duration) {
	t.Helper()
	began := time.Now()
	for !done() {
		waited := time.Since(began)
		if waited > Patience {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause(waited))
	}
}
