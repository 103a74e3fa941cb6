package main

import (
	"os"
	"os/exec"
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
