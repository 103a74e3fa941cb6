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
	os.Exit(m.Run())
}

func TestGuardSellsExactlyTheStock(t *testing.T) {
	run := func(t *testing.T, url string) {
		example := exec.CommandContext(t.Context(), os.Args[0])
		example.Env = append(os.Environ(), "RUN_EXAMPLE=1", "REDIS_URL="+url)
		output, err := example.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "with the guard: sold 100, oversold 0")
	}
	t.Run("miniredis", func(t *testing.T) { run(t, "") })
	t.Run("redis", func(t *testing.T) { run(t, "redis://"+redistest.Start(t).Addr) })
}

func TestGuardSellsExactlyTheStockThroughAPlannedFailover(t *testing.T) {
	master := redistest.Start(t, "--min-replicas-to-write", "1")
	for range 2 {
		redistest.Start(t, "--replicaof", "127.0.0.1", master.Port(), "--min-replicas-to-write", "1")
	}
	redistest.Eventually(t, "both replicas are online", func() bool {
		return strings.Count(master.Admin.Info(t.Context(), "replication").Val(), "state=online") == 2
	})
	var sentinels []*redistest.Server
	for range 3 {
		sentinels = append(sentinels, redistest.StartSentinel(t, master))
	}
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
	redistest.Eventually(t, "Sentinel starts a failover", func() bool {
		return sentinels[0].Admin.Do(t.Context(), "sentinel", "failover", redistest.MasterName).Err() == nil
	})
	lines.Scan()
	require.Equal(t, "with the guard: sold 200, oversold 0", lines.Text())
	require.NoError(t, example.Wait())
}
