//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// firstRelease writes format 1, and believes a master once one replica has acknowledged.
const firstRelease = "2b16a3f"

// workerSource must keep to what the first release has, of guard and of redistest.
var workerSource = []string{"event_test.go", "work_test.go", "worker_test.go"}

var (
	errNoHistory = errors.New("git does not have the first release")
	releasedDir  string
)

// releasedWorker returns the binary of today's worker with the first release's library.
func releasedWorker(t *testing.T) string {
	binary, err := buildReleasedWorker()
	if errors.Is(err, errNoHistory) && os.Getenv("GUARD_REQUIRE_REDIS") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	return binary
}

var buildReleasedWorker = sync.OnceValues(func() (binary string, err error) {
	if releasedDir, err = os.MkdirTemp("", "guard-released"); err != nil {
		return "", err
	}
	archive, pkg := filepath.Join(releasedDir, "source.tar"), filepath.Join(releasedDir, "internal", "worker")
	if err := run("../..", "git", "archive", "-o", archive, firstRelease); err != nil {
		return "", fmt.Errorf("%w: %w", errNoHistory, err)
	}
	binary = filepath.Join(releasedDir, "worker")
	return binary, errors.Join(
		run(releasedDir, "tar", "-xf", archive),
		os.Mkdir(pkg, 0o700),
		run(".", "cp", append(workerSource, pkg)...),
		// Optimizing would more than double the time, and a new directory is never in the cache.
		run(pkg, "go", "test", "-c", "-vet=off", "-gcflags=github.com/guard/guard/...=-N -l", "-o", binary),
	)
})

func removeReleasedWorker() { _ = os.RemoveAll(releasedDir) } // does nothing if there was none

func run(dir, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w: %s", cmd, err, output)
	}
	return nil
}

// In a planned failover, the replica that is not promoted goes on acknowledging
// for the old master.
func TestCheckerObjectsToOneAcknowledgement(t *testing.T) {
	parallelUnlessShort(t)
	releasedWorker(t)
	d, random := sentinel(t, 2), rand.New(rand.NewPCG(*seed, 0))
	f := d.start(t, 50*time.Millisecond, true)
	var found []string
	for range 5 { // the window is about a second, which a busy machine can miss
		d.fault(plannedFailover).strike(f, random)
		if found = f.violations(); strings.Contains(fmt.Sprint(found), storeLost) {
			break
		}
		for i := range f.workers {
			f.replace(i)
		}
		f.awaitProgress()
	}
	t.Log(strings.Join(found, "\n"))
	assert.Contains(t, fmt.Sprint(found), storeLost)
}

func TestFirstReleaseSharesLocksWithThisOne(t *testing.T) {
	parallelUnlessShort(t)
	d := deployment{
		config: config{Addrs: []string{redistest.Start(t).Addr}, TTL: longTTL, KeepsData: true},
		roles:  []role{{Released: true}, {}, {Released: true, Fresh: true}, {Fresh: true}},
	}
	f := d.start(t, 100*time.Millisecond, false)
	for _, l := range f.locks() {
		f.until("the releases hand "+l.name()+" back and forth", func() bool {
			holds, changes := f.history[l], 0
			for i := 1; i < len(holds); i++ {
				if holds[i].process.Released != holds[i-1].process.Released {
					changes++
				}
			}
			return changes >= 4
		})
	}
	assert.Empty(t, f.violations())
}
