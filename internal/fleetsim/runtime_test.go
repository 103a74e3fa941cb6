package fleetsim

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// patch is a change to a file of the standard library, for the workers' binary only.
type patch struct{ file, old, new string }

// mutexesAreIdle lets time pass while a goroutine waits for a mutex. go-redis
// holds some across I/O, so without it synctest would wait for ever.
var mutexesAreIdle = patch{
	"runtime/runtime2.go", "var isIdleInSynctest = [len(waitReasonStrings)]bool{",
	"var isIdleInSynctest = [len(waitReasonStrings)]bool{waitReasonSyncMutexLock: true, waitReasonSyncRWMutexLock: true, waitReasonSyncRWMutexRLock: true,",
}

// poolsAreEmptied keeps go-redis from reusing a timer of an earlier seed, which synctest forbids.
var poolsAreEmptied = patch{"runtime/synctest.go", "func synctestRun(f func()) {", "func synctestRun(f func()) {\npoolcleanup()\npoolcleanup()"}

// exactReplay takes the chance and the real time out of the runtime. Maps are
// seeded by the time alone, so that what a process does only once, such as
// filling a cache, does not set a seed that runs alone apart from one in a batch.
var exactReplay = []patch{
	{"runtime/synctest.go", "type synctestBubble struct {", "type synctestBubble struct {\ndrawnAt int64\ndraws [2]uint64"},
	{"runtime/synctest.go", "var bubbleGen ", `
//go:nosplit
func (b *synctestBubble) draw(stream int) uint64 {
	if b.drawnAt != b.now {
		b.drawnAt, b.draws = b.now, [2]uint64{}
	}
	b.draws[stream]++
	x := uint64(b.now) + b.draws[stream]*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

var bubbleGen `},
	{"runtime/rand.go", "func rand() uint64 {", "func rand() uint64 {\nif b := getg().bubble; b != nil { return uint64(b.now) * 0x9e3779b97f4a7c15 >> 16 }"},
	{"runtime/rand.go", "// mrandinit initializes", `
//go:linkname mathRand
func mathRand() uint64 {
	if b := getg().bubble; b != nil {
		return b.draw(0)
	}
	return rand()
}

// mrandinit initializes`},
	{"math/rand/rand.go", "runtime_rand runtime.rand", "runtime_rand runtime.mathRand"},
	{"math/rand/v2/rand.go", "runtime_rand runtime.rand", "runtime_rand runtime.mathRand"},
	{"runtime/alg.go", "key[i] = bootstrapRand()", "key[i] = uint64(i+1) * 0x9e3779b97f4a7c15"},
	{"runtime/select.go", "j := cheaprandn(uint32(norder + 1))", "j := cheaprandn(uint32(norder + 1))\nif b := getg().bubble; b != nil { j = uint32(b.draw(1) % uint64(norder+1)) }"},
	{"runtime/time.go", "t.rand = cheaprand()", "t.rand = uint32(getg().bubble.draw(1))"},
	{"runtime/sema.go", "func internal_sync_nanotime() int64 {", "func internal_sync_nanotime() int64 {\nif b := getg().bubble; b != nil { return b.now }"},
	{"runtime/proc.go", "const forcePreemptNS = 10 *", "const forcePreemptNS = 5000 *"},
	{"runtime/proc.go", "if pp.schedtick%61 == 0 &&", "if false &&"},
	// go-redis keeps a generator of its own, which nobody can reset.
	{"math/rand/rng.go", "func (rng *rngSource) Uint64() uint64 {", "func (rng *rngSource) Uint64() uint64 {\nif rng != nil { return runtime_rand() }"},
}

// overlay is the file that the go command's -overlay flag takes.
type overlay struct{ Replace map[string]string }

// buildWorker compiles this package's tests again, on a patched runtime. The go command's cache makes later builds quick.
func buildWorker(t *testing.T) (binary string) {
	if testing.Short() {
		t.Skip("skipped with -short, since its first build compiles the standard library again")
	}
	dir, source := t.TempDir(), filepath.Join(goEnv(t, "GOROOT"), "src")
	texts := map[string]string{}
	for _, p := range []patch{mutexesAreIdle, poolsAreEmptied} {
		require.True(t, apply(t, texts, source, p), "the patch to %s does not fit this release of Go", p.file)
	}
	exact := maps.Clone(texts)
	if slices.ContainsFunc(exactReplay, func(p patch) bool { return !apply(t, exact, source, p) }) {
		t.Log("some patches do not fit this release of Go, so a seed may not replay exactly")
	} else {
		texts = exact
	}

	files := inheritedOverlay(t)
	for path, text := range texts {
		files.Replace[path] = filepath.Join(dir, fmt.Sprint(len(files.Replace), filepath.Base(path)))
		require.NoError(t, os.WriteFile(files.Replace[path], []byte(text), 0o600))
	}
	encoded, err := json.Marshal(files)
	require.NoError(t, err)
	list, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "worker.exe")
	require.NoError(t, os.WriteFile(list, encoded, 0o600))
	output, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", list, "-o", binary).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}

func apply(t *testing.T, texts map[string]string, source string, p patch) (fits bool) {
	path := filepath.Join(source, p.file)
	if texts[path] == "" {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[path] = string(text)
	}
	fits = strings.Count(texts[path], p.old) == 1
	texts[path] = strings.Replace(texts[path], p.old, p.new, 1)
	return fits
}

// inheritedOverlay returns the one in GOFLAGS, if any, since the go command takes only one.
func inheritedOverlay(t *testing.T) overlay {
	files := overlay{Replace: map[string]string{}}
	for _, flag := range strings.Fields(goEnv(t, "GOFLAGS")) {
		if path, found := strings.CutPrefix(flag, "-overlay="); found {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(text, &files))
		}
	}
	return files
}

func goEnv(t *testing.T, name string) string {
	output, err := exec.Command("go", "env", name).Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(output))
}
