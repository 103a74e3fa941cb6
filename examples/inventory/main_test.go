package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

func TestMain(m *testing.M) {
	if os.Getenv("RUN_EXAMPLE") != "" {
		main()
		return
	}
	redistest.RunManyAtOnce()
	os.Exit(m.Run())
}

func TestGuardSellsExactlyTheStock(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, url string) {
		example := exec.CommandContext(t.Context(), os.Args[0])
		example.Env = append(os.Environ(), "RUN_EXAMPLE=1", "REDIS_URL="+url)
		output, err := example.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "with the guard: sold 100, oversold 0")
	}
	t.Run("miniredis", func(t *testing.T) {
		t.Parallel()
		run(t, "")
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		run(t, "redis://"+redistest.Start(t).Addr)
	})
}

func TestGuardSellsExactlyTheStockThroughAPlannedFailover(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	d := redistest.Deploy(t, redistest.Plan{Replicas: 2, Sentinels: 3, Config: "min-replicas-to-write 1\n"})
	master, sentinels := d.Masters[0], d.Sentinels
	example := exec.CommandContext(t.Context(), os.Args[0], "-stock", "200")
	example.Env = append(os.Environ(), "RUN_EXAMPLE=1", fmt.Sprintf("REDIS_URL=redis://%s?master_name=%s&addr=%s&addr=%s",
		sentinels[0].Addr, redistest.MasterName, sentinels[1].Addr, sentinels[2].Addr))
	example.Stderr = os.Stderr
	output, err := example.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, example.Start())

	lines := bufio.NewScanner(output)
	for lines.Scan() && !strings.HasPrefix(lines.Text(), "without a lock") {
		continue
	}
	redistest.Eventually(t, "the guarded workers are at work", func() bool {
		return len(master.Admin.Keys(t.Context(), "guard:{inventory-example:*[^t]}").Val()) > 0
	})
	redistest.FailOver(t, sentinels[0], d.Replicas...)
	lines.Scan()
	require.Equal(t, "with the guard: sold 200, oversold 0", lines.Text())
	require.NoError(t, example.Wait())
}
