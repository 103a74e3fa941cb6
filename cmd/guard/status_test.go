//go:build unix

package main

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func (s *shell) status(exit int) (report statusJSON) {
	require.NoError(s, json.Unmarshal([]byte(s.expect(exit, "guard status --json")), &report))
	return report
}

func TestStatusSaysWhyAProtectionIsOffInTheCommandsWords(t *testing.T) {
	s := newShell(t)
	s.server.Do("acl", "setuser", "me", "on", ">s3cret", "~*", "&*", "+@all", "-info")
	output := s.expect(0, "guard status --replicas 0 --redis redis://me:s3cret@"+s.server.Addr)
	assert.Regexp(t, `^single: locks work\n\n`+s.server.Addr+`\n  locks +ok\n  failover +protection off: --replicas 0 turns it off\n`+
		`  restart +protection off: .*run id.*--restart-grace 0.*\n  eviction +protection off: Redis refuses INFO.*\n$`, output)
	assert.Regexp(t, `protection on\n  replica +none\n$`, s.expect(0, "guard status"))

	output = s.expect(exitDenied, "guard status --redis redis://me:s3cret2@"+s.server.Addr)
	assert.Contains(t, output, "WRONGPASS")
	assert.NotContains(t, output, "s3cret")
}

func TestStatusNamesTheMissingReplicaDuringAPause(t *testing.T) {
	s := newShell(t)
	replica := redistest.StartReplica(t, s.server)
	assert.Contains(t, s.expect(0, "guard status"), replica.Addr+" counts\n")
	replica.Kill()
	output := s.expect(exitUnreachable, "guard status")
	assert.Regexp(t, `locks +paused for \S+ more: 0 of 1 replicas`, output)
	assert.Contains(t, output, replica.Addr+" missing for ")

	server := s.status(exitUnreachable).Servers[0]
	assert.Equal(t, []any{guard.PauseReplica, guard.ReplicaMissing}, []any{server.Pause.Reason, server.Replicas[0].State})
	assert.WithinDuration(t, time.Now(), server.Pause.Until, time.Minute)
}

func TestStatusOfADegradedQuorum(t *testing.T) {
	s, servers := newQuorumShell(t)
	servers[2].Kill()
	assert.Regexp(t, `(?s)^quorum: locks work; \d of 3 servers are ok\n.*\n`+servers[2].Addr+`\n  locks +fail: .*refused\n$`, s.expect(0, "guard status"))
	servers[1].Kill()
	report := s.status(exitUnreachable)
	assert.Equal(t, []bool{false, true, false, false}, []bool{report.OK, report.Servers[0].OK, report.Servers[1].OK, report.Servers[2].OK})
	assert.Contains(t, report.Error, "1 of 3 servers count")
}
