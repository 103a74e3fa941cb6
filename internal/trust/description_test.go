package trust_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/trust"
)

// protects takes the levels against failover, restart and eviction, and words from the reasons.
func protects(levels string, reasons ...string) event {
	return func(w *world) {
		var got, whys []string
		for _, p := range w.view.Description.Protections {
			require.Equal(w, p.Level == trust.On, p.Why == "")
			got, whys = append(got, string(p.Level)), append(whys, p.Why)
		}
		require.Equal(w, levels, strings.Join(got, " "))
		for _, reason := range reasons {
			require.Contains(w, strings.Join(whys, "\n"), reason)
		}
	}
}

func TestEachProtectionSaysWhyItIsNotOn(t *testing.T) {
	tell(t, stories{
		"before any answer":     {protects("")},
		"all are on":            {has("a"), polls, protects("on on on")},
		"the user's choice":     {unprotected, allowEviction, polls, protects("off off off", "Replicas(0)", "RestartGrace(0)", "AllowEviction")},
		"a wrapper":             {viaWrapper, polls, protects("off off on", "pass NewClient")},
		"no INFO":               {refuses("info"), polls, protects("on off off", "run id", "refuses INFO")},
		"nor ROLE":              {refuses("info"), refuses("role"), polls, protects("off off off", "INFO or ROLE")},
		"no replicas are shown": {hidesReplicas, refuses("role"), polls, protects("off on on", "does not show its replicas")},
		"no policy":             {says("maxmemory_policy:"), polls, quiet, protects("on on off", "maxmemory-policy")},
		"no record":             {refuses("write record"), has("a"), polls, protects("partial on on", "g:replicas")},
		"no hellos":             {polls, hellosRefused, protects("partial on on", "PSUBSCRIBE"), until(30), protects("on on on")},
		"no note":               {noNote, polls, protects("on partial on", "g:server")},
		"INFO is allowed again": {refuses("info"), polls, recovers, until(40), protects("on on on")},
		"a replica":             {demoted, polls, protects("")},
	})
}

func TestOnlyRealReplicasAreDescribed(t *testing.T) {
	lists := func(want string) event {
		return func(w *world) {
			var got []string
			for _, r := range w.view.Description.Replicas {
				got = append(got, fmt.Sprintf("%.1s:%s", r.Addr, r.Standing))
			}
			require.Equal(w, want, strings.Join(got, " "))
		}
	}
	tell(t, stories{
		"one goes":                {has("a b"), until(2), lists("a:counted b:counted"), has("a"), until(3), lists("a:counted b:missing"), until(20), lists("a:counted b:dropped")},
		"one is known only to be": {viaSentinel, has("a"), until(2), reloads("new"), has(""), until(4), lists(":missing"), has("c"), until(8), lists("c:counted")},
	})
}
