package fleetsim

import (
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	seeds          = flag.Uint64("seeds", 500, "how many seeds to run")
	first          = flag.Uint64("first", 1, "the first seed")
	workers        = flag.Uint64("workers", 1, "how many processes share the seeds")
	onlyDeployment = flag.String("deployment", "", "the only kind of deployment: "+strings.Join(Deployments, ", "))
	onlyFaults     = flag.String("faults", "", "the only faults, with commas between: "+strings.Join(FaultNames(), ", "))
	composed       = flag.Bool("composed", false, "have every seed's callers take several locks at a time")
	replay         = flag.Uint64("replay", 0, "run this one seed, and print its history")
	wire           = flag.Bool("wire", false, "with -replay, also print each command and the Clients' logs")
	each           = flag.Bool("each", false, "print a line for each failure")
	profile        = flag.String("profile", "", "write a worker's CPU profile to this file")
)

func chosenOptions(t *testing.T) Options {
	options := Options{Deployment: *onlyDeployment, Composed: *composed, History: *replay != 0, Wire: *wire}
	require.Contains(t, append([]string{""}, Deployments...), options.Deployment)
	if *onlyFaults != "" {
		options.Faults = strings.Split(*onlyFaults, ",")
		require.Subset(t, FaultNames(), options.Faults)
	}
	return options
}

func TestSeeds(t *testing.T) {
	options, worker := chosenOptions(t), []string{buildWorker(t)}
	if *profile != "" {
		worker = append(worker, "-test.cpuprofile="+*profile)
	}
	all := job{options, *first, *seeds}
	if *replay != 0 {
		all = job{options, *replay, 1}
	}

	began, total := time.Now(), newSummary()
	var running sync.WaitGroup
	for i := range *workers {
		from, to := all.Count*i / *workers, all.Count*(i+1) / *workers
		running.Go(func() { job{options, all.First + from, to - from}.run(t, worker, total.add) })
	}
	running.Wait()

	t.Logf("%d seeds, %d holds and %d deadlocks in %v\n%s", total.seeds, total.holds, total.deadlocks, time.Since(began).Round(time.Millisecond), total)
	assert.Zero(t, total.failures, "to see a seed's history, add -replay and its number to the same flags")
}

func TestSimulation(t *testing.T) {
	worker := []string{buildWorker(t)}

	t.Run("a seed is the same alone as in a batch", func(t *testing.T) {
		options := Options{History: true}
		job{options, 1, 20}.run(t, worker, func(inBatch Result) {
			job{options, inBatch.Seed, 1}.run(t, worker, func(alone Result) {
				assert.NotEmpty(t, alone.History)
				assert.Equal(t, inBatch.History, alone.History, "seed %d", alone.Seed)
			})
		})
	})

	for _, c := range []struct {
		deployment, faults string
		want               []Check
	}{
		{single, "restart", []Check{TwoHolders}},
		{quorum, "several restart,holder cut off", []Check{TwoHolders}},
		{sentinel, "planned failover", []Check{TwoHolders, LostStore}},
		{cluster, "master cut off", []Check{TwoHolders, LostStore}},
	} {
		t.Run("unprotected Clients are caught on "+c.deployment, func(t *testing.T) {
			const batch, most = 20, 2000
			options, missing := Options{Deployment: c.deployment, Faults: strings.Split(c.faults, ","), Unprotected: true}, c.want
			for seed := uint64(1); seed < most && len(missing) > 0; seed += batch {
				job{options, seed, batch}.run(t, worker, func(r Result) {
					for _, f := range r.Findings {
						missing = slices.DeleteFunc(missing, func(check Check) bool { return check == f.Check && f.Excuse == "" })
					}
				})
			}
			assert.Empty(t, missing)
		})
	}
}
