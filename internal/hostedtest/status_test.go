package hostedtest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestStatusSaysWhichProtectionsAServiceLeavesOn(t *testing.T) {
	t.Parallel()
	for title, c := range map[string]struct {
		service
		opts []guard.ClientOption
		want string // against failover, restart and eviction, and then each replica
	}{
		"Serverless":           {serverless, []guard.ClientOption{guard.Replicas(0)}, "off off off"},
		"Redis Cloud":          {redisCloud, nil, "on on on hidden"},
		"Dragonfly":            {dragonfly, nil, "on on on named"},
		"Envoy":                {envoy, nil, "partial on on named"},
		"Envoy over shards":    {envoyOverShards, nil, "off off on"},
		"Kvrocks":              {kvrocks, nil, "on off off named"},
		"Upstash":              {upstash, nil, "on on on hidden"},
		"Upstash without WAIT": {upstash.with("wait", unknown), nil, "off on on"},
		"a hang-up on INFO":    {service{"info": hangUp}, unprotected, "off off off"},
	} {
		t.Run(title, func(t *testing.T) {
			s := on(t, c.service)
			s.replicate()
			client := s.client(c.opts...)
			redistest.Eventually(t, "it says "+c.want, func() bool {
				status, err := client.Status(s.ctx)
				require.NoError(t, err)
				var got []string
				for _, p := range status.Servers[0].Protections {
					got = append(got, string(p.Level))
				}
				for _, replica := range status.Servers[0].Replicas {
					got = append(got, map[bool]string{true: "hidden", false: "named"}[replica.Addr == ""])
				}
				return status.Err == nil && strings.Join(got, " ") == c.want
			})
		})
	}
}
