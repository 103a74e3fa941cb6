//go:build unix

package main

import (
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

func TestPasswordsAppearInNoMessage(t *testing.T) {
	redistest.SkipIfShort(t)
	s := newShell(t)
	down := redistest.NewProxy(t, s.server.Addr)
	down.Down()
	for script, status := range map[string]int{
		"guard ls --redis redis://me:s3cret@" + s.server.Addr:                             exitDenied,
		"guard run job --redis redis://me:s3cret@" + down.Addr + " -- true":               exitUnreachable,
		"guard ls --redis 'redis://me:s3cret/x@" + down.Addr + "'":                        exitUsage,
		"guard ls --redis 'redis://me:1?s3cret@" + down.Addr + "'":                        exitUsage,
		"guard ls --redis 'redis://" + down.Addr + "?master_name=main&password=a&s3cret'": exitUsage,
		"guard ls --redis me:s3cret@" + down.Addr:                                         exitUsage,
		"guard ls --redis redis+cluster://me:1/s3cret@" + down.Addr:                       exitUsage,
		"GUARD_REPLICAS=redis://me:s3cret@" + down.Addr + " guard ls":                     exitUsage,
		"guard ls redis://me:s3cret@" + down.Addr:                                         exitUsage,
		"REDIS_URL=redis://me:s3cret@" + down.Addr + " guard --help":                      0,
		"guard ls --redis 'redis://" + down.Addr + "?master_name=main&password=s3cret'":   exitUnreachable,
	} {
		assert.NotContains(t, s.expect(status, script), "s3cret")
	}
}

func TestSentinelAndClusterURLs(t *testing.T) {
	redistest.SkipIfShort(t)
	s := newShell(t)
	redistest.StartReplica(t, s.server)
	sentinel := "redis://" + redistest.StartSentinel(t, s.server).Addr + "?master_name=main"
	cluster := "redis+cluster://" + redistest.StartCluster(t, false).Addrs()[0]
	for _, url := range []string{sentinel, sentinel + "&route_randomly=true", sentinel + "&route_by_latency=true", cluster, cluster + "/0"} {
		assert.Contains(t, s.expect(0, "REDIS_URL='"+url+"' guard run job -- guard ls"), "job   mutex")
	}
	assert.Contains(t, s.expect(exitUsage, "guard run job --redis '"+sentinel+"&replica_only=true' -- true"), "replica_only")
}

func TestFrozenSentinelDoesNotDelayTheCommand(t *testing.T) {
	s := newShell(t)
	redistest.StartReplica(t, s.server)
	frozen, live := redistest.StartSentinel(t, s.server), redistest.StartSentinel(t, s.server)
	frozen.Freeze()
	defer frozen.Thaw()
	s.expect(0, "guard run job --redis 'redis://"+frozen.Addr+"?master_name=main&read_timeout=1h&addr="+live.Addr+"' -- true")
}

func TestABadURLOrVariableNamesTheCause(t *testing.T) {
	s := newShell(t)
	for script, cause := range map[string]string{
		"guard ls --redis redis+cluster://ADDR/3":      "only database 0",
		"guard ls --redis 'redis://ADDR/3?addr=ADDR'":  "only database 0",
		"guard ls --redis 'redis+cluster://ADDR?db=3'": "only database 0",
		"guard ls --redis tcp://ADDR":                  "start with redis://",
		"guard ls --redis redis://ADDR/zero":           "database number",
		"guard ls --redis 'redis://ADDR?tls=true'":     "unexpected option: tls",
		"guard ls --redis 'redis://ADDR?db=1;a=b'":     "malformed",
		"guard ls --redis 'redis://ADDR?pool_size=-1'": "pool_size",
		"guard ls --redis 'redis://ADDR?master_name='": "master_name",
		"GUARD_REPLICAS=two guard ls":                  "GUARD_REPLICAS",
		"GUARD_ACK_TIMEOUT=soon guard ls":              "GUARD_ACK_TIMEOUT",
		"GUARD_ALLOW_EVICTION=perhaps guard ls":        "GUARD_ALLOW_EVICTION",
		"GUARD_INTEROP=1 guard ls":                     "GUARD_INTEROP",
		"guard ls --ack-timeout 500":                   "--ack-timeout is 8m20s",
		"guard health --ttl 0.001":                     "--ttl is 1ms",
	} {
		assert.Contains(t, s.expect(exitUsage, strings.ReplaceAll(script, "ADDR", s.server.Addr)), cause)
	}
}

func TestEachNodeIsCheckedAgainstItsOwnName(t *testing.T) {
	redistest.SkipIfShort(t)
	if runtime.GOOS != "linux" {
		t.Skip("SSL_CERT_FILE counts only on Linux")
	}
	s := newShell(t)
	certificates := httptest.NewTLSServer(nil) // has one for 127.0.0.1 and example.com, but not localhost
	certificates.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificates.Certificate().Raw})
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "ca.pem"), authority, 0o600))
	secure := miniredis.NewMiniRedis()
	require.NoError(t, secure.StartTLS(&tls.Config{Certificates: certificates.TLS.Certificates}))
	defer secure.Close()
	down := redistest.NewProxy(t, s.server.Addr)
	down.Down()
	run := func(status int, url string) string {
		wait := "1m" // a handshake with a starved miniredis takes its time
		if status != 0 {
			wait = "8s"
		}
		return s.expect(status, "SSL_CERT_FILE=ca.pem REDIS_URL='"+url+"' guard run job --wait "+wait+" -- true")
	}

	run(0, "rediss://"+secure.Addr())
	run(0, "rediss+cluster://localhost:"+down.Port()+"?addr="+secure.Addr())
	run(exitUnreachable, "rediss+cluster://"+down.Addr+"?addr=localhost:"+secure.Port())
	assert.Contains(t, run(exitUnreachable, "rediss://localhost:"+secure.Port()), "tls_server_name")
	run(0, "rediss+cluster://localhost:"+secure.Port()+"?tls_server_name=example.com")
}

func TestProtectionsAreSetByFlagOrVariableAndInherited(t *testing.T) {
	s := newShell(t)
	s.server.Do("config", "set", "maxmemory", "1gb")
	s.server.Do("config", "set", "maxmemory-policy", "allkeys-lru")
	assert.Contains(t, s.expect(exitUsage, "guard run a -- true"), "--allow-eviction")
	s.expect(0, "guard run a --allow-eviction -- guard run b -- true")
	s.env = append(s.env, "GUARD_ALLOW_EVICTION=1")
	s.expect(0, "guard health --ttl 60")

	s.expect(exitUnreachable, "guard health --replicas 1 --ack-timeout 0.05")
	s.expect(exitUnreachable, "GUARD_REPLICAS=1 guard health")
	s.expect(0, "GUARD_REPLICAS=1 guard run a --replicas auto -- guard health")
	assert.Equal(t, "0\n1m30s\n2.5s\n", s.expect(0, "GUARD_ACK_TIMEOUT=2.5 guard run a --replicas 0 --restart-grace 90 -- "+
		"sh -c 'printenv GUARD_REPLICAS; printenv GUARD_RESTART_GRACE; printenv GUARD_ACK_TIMEOUT'"))
	assert.Contains(t, s.expect(0, "guard run a --prefix '' -- guard show a"), "holds")
}

func TestRunAndHealthAreRefusedAfterARestartThatAnotherClientHasSeen(t *testing.T) {
	s := newShell(t)
	assert.Equal(t, "ok\n", s.expect(0, "guard health"))
	assert.Empty(t, s.server.Admin.Keys(t.Context(), "*}*").Val())
	s.hold("job", stay)
	s.start("job --ttl 1h", stay) // a waiter, which outlives the holder
	s.awaitWaiter("job")

	s.server.Restart()
	redistest.Eventually(t, "it gives word", func() bool { return len(s.server.Admin.PubSubChannels(t.Context(), "*restarted*").Val()) > 0 })
	assert.Contains(t, s.expect(exitUnreachable, "guard run job --no-wait -- true"), "has restarted")
	assert.Contains(t, s.expect(exitUnreachable, "guard health"), "--restart-grace")
	s.expect(0, "guard health --restart-grace 0")
}
