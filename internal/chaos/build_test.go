//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// The commits of the releases whose clients must work beside today's.
const (
	// firstRelease believes a master once one replica has acknowledged. It has
	// no quorum, and neither gives nor heeds notice of a restart.
	firstRelease  = "2b16a3f"
	secondRelease = "ca81c52"
)

// workerSource must keep to what the first release has, of guard and of redistest.
var workerSource = []string{"document_test.go", "event_test.go", "result_test.go", "work_test.go", "worker_test.go"}

// builds has a worker for each release. Each is built when a test first needs it.
var builds = map[string]*build{
	firstRelease:  {source: workerSource},
	secondRelease: {source: append(slices.Clone(workerSource), "quorum_client_test.go")},
}

// build is today's worker with a release's library.
type build struct {
	source []string

	once sync.Once
	dir  string
	err  error
}

var errNoHistory = errors.New("git does not have the release")

// releasedWorker returns the binary of the worker for a release.
func releasedWorker(t *testing.T, release string) string {
	b := builds[release]
	b.once.Do(func() { b.err = b.compile(release) })
	if errors.Is(b.err, errNoHistory) && os.Getenv("GUARD_REQUIRE_REDIS") == "" {
		t.Skip(b.err)
	}
	require.NoError(t, b.err)
	return b.binary()
}

func (b *build) binary() string { return filepath.Join(b.dir, "worker") }

func (b *build) compile(release string) (err error) {
	b.dir, err = os.MkdirTemp("", "guard-released")
	if err != nil {
		return err
	}
	archive, pkg := filepath.Join(b.dir, "source.tar"), filepath.Join(b.dir, "internal", "worker")
	if err := run("../..", "git", "archive", "-o", archive, release); err != nil {
		return fmt.Errorf("%w: %w", errNoHistory, err)
	}
	return errors.Join(
		run(b.dir, "tar", "-xf", archive),
		os.Mkdir(pkg, 0o700),
		run(".", "cp", append(slices.Clone(b.source), pkg)...),
		// Optimizing would more than double the time, and a new directory is never in the cache.
		run(pkg, "go", "test", "-c", "-vet=off", "-gcflags=github.com/guard/guard/...=-N -l", "-o", b.binary()),
	)
}

func removeReleasedWorkers() {
	for _, b := range builds {
		_ = os.RemoveAll(b.dir) // does nothing if there was none
	}
}

func run(dir, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOGC=400") // for the compiler
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w: %s", cmd, err, output)
	}
	return nil
}
