package fleetsim

import (
	"bytes"
	cryptorand "crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
)

// job is some seeds for a worker: a process on the patched runtime, which writes a Result for each.
type job struct {
	Options
	First, Count uint64
}

const (
	seedsPerCollection = 10
	jobVariable        = "FLEETSIM_JOB"
	// stuckAfter is real time. A seed takes a small fraction of a second, unless something spins.
	stuckAfter = 2 * time.Minute
)

// run calls report for each seed. A seed that crashes its worker is a finding, and a new worker takes the rest.
func (j job) run(t *testing.T, worker []string, report func(Result)) {
	for j.Count > 0 {
		encoded, err := json.Marshal(j)
		require.NoError(t, err)
		var complaints bytes.Buffer
		cmd := exec.CommandContext(t.Context(), worker[0], append(worker[1:], "-test.run=^TestWorker$")...)
		cmd.Env, cmd.Stderr = append(os.Environ(), jobVariable+"="+string(encoded), "GOMAXPROCS=1"), &complaints
		output, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		for results := json.NewDecoder(output); j.Count > 0; j.First, j.Count = j.First+1, j.Count-1 {
			var result Result
			if results.Decode(&result) != nil {
				break
			}
			report(result)
		}
		if err := cmd.Wait(); j.Count > 0 {
			report(Result{Seed: j.First, Findings: []Finding{{Check: Crash, Text: fmt.Sprintf("%v\n%s", err, &complaints)}}})
			j.First, j.Count = j.First+1, j.Count-1
		}
	}
}

// TestWorker is the worker's main function.
func TestWorker(t *testing.T) {
	encoded := os.Getenv(jobVariable)
	if encoded == "" {
		t.Skip("TestSeeds runs this in a process of its own")
	}
	var j job
	require.NoError(t, json.Unmarshal([]byte(encoded), &j))
	logging.Disable()
	debug.SetTraceback("all")
	// A collection would reorder goroutines, so it comes between seeds unless memory runs out.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(2 << 30)
	for seed := j.First; seed < j.First+j.Count; seed++ {
		if (seed-j.First)%seedsPerCollection == 0 {
			runtime.GC()
			time.Sleep(time.Millisecond) // finalizers would reorder them too
		}
		watchdog := time.AfterFunc(stuckAfter, func() { panic("the seed is stuck") })
		require.NoError(t, json.NewEncoder(os.Stdout).Encode(simulate(t, seed, j.Options)))
		watchdog.Stop()
	}
}

func simulate(t *testing.T, seed uint64, options Options) (result Result) {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	cryptorand.Reader = rand.NewChaCha8(key) // for the Clients' ids
	defer func() {
		// synctest panics if goroutines outlast the test.
		if complaint := recover(); complaint != nil {
			result.Findings = append(result.Findings, Finding{Check: Leak, Text: fmt.Sprint(complaint, "\n", leakedStacks())})
		}
	}()
	synctest.Test(t, func(*testing.T) { result = Run(seed, options) })
	return result
}

// leakedStacks may include those that earlier seeds have left.
func leakedStacks() string {
	dump := make([]byte, 1<<20)
	stacks := strings.Split(string(dump[:runtime.Stack(dump, true)]), "\n\n")
	return strings.Join(slices.DeleteFunc(stacks, func(stack string) bool { return !strings.Contains(stack, "synctest bubble") }), "\n\n")
}
