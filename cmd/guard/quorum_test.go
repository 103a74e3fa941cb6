//go:build unix

package main

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// newQuorumShell has three servers, whose URLs are $A, $B and $C. They are too
// young to outvote a missing one, hence no grace.
func newQuorumShell(t *testing.T) (*shell, []*redistest.Server) {
	redistest.Parallel(t)
	servers := redistest.Deploy(t, redistest.Plan{Quorum: 3}).Masters
	s := shellOn(t, servers[0])
	var urls []string
	for i, variable := range []string{"A", "B", "C"} {
		urls = append(urls, "redis://"+servers[i].Addr)
		s.env = append(s.env, variable+"="+urls[i])
	}
	s.env = append(s.env, "GUARD_REDIS_URL="+strings.Join(urls, " "), "GUARD_RESTART_GRACE=0")
	return s, servers
}

func (s *shell) awaitHeldOn(servers []*redistest.Server, name string) {
	for _, server := range servers {
		redistest.Eventually(s, "the server has the lock", func() bool { return server.Admin.Exists(s.Context(), "guard:{"+name+"}").Val() == 1 })
	}
}

func TestABadQuorumNamesTheCauseAndNoPassword(t *testing.T) {
	s, _ := newQuorumShell(t)
	secrets := strings.NewReplacer("SECRET", "redis://me:s3cret@"+s.server.Addr, "ADDR", s.server.Addr)
	for script, cause := range map[string]string{
		`guard ls --redis SECRET --redis $B`:                       "two Redis URLs",
		`guard ls --redis SECRET --redis $B --redis SECRET`:        "URLs 1 and 3 are for the same server",
		`guard ls --redis "$B SECRET $A/1"`:                        "URLs 2 and 3 are for the same server",
		`guard ls --redis "$B $C redis+cluster://me:s3cret@ADDR"`:  "URL 3 of 3 is for a cluster",
		`guard ls --redis "$B SECRET/x $C"`:                        "URL 2 of 3: ",
		`guard ls --redis SECRET --redis $B --redis $C --redis ''`: "URL 4 of 4 is empty",
		`GUARD_REDIS_URL="SECRET?client_name=x,$B,$C" guard ls`:    "with spaces",
		`GUARD_REDIS_URL="SECRET, $B, $C" guard ls`:                "with spaces",
		`guard run job --limit 2 -- true`:                          "--limit",
		`guard run job --interop -- true`:                          "--interop",
		`GUARD_INTEROP=true guard show job`:                        "GUARD_INTEROP",
	} {
		output := s.expect(exitUsage, secrets.Replace(script))
		assert.Contains(t, output, cause)
		assert.NotContains(t, output, "s3cret")
	}
}

func TestRunsOnAQuorumExcludeEachOther(t *testing.T) {
	s, _ := newQuorumShell(t)
	s.expect(0, `echo 0 >n; for urls in "$A $B $C" "$C $B $A" "$B $A $C"; do
		guard run job --redis "$urls" -- sh -c 'n=$(cat n); sleep 0.02; echo $((n+1)) >n' & done; wait; [ $(cat n) = 3 ]`)

	s.hold("data --shared", stay)
	s.expect(0, "guard run data --shared --wait 1m -- true")
	s.expect(exitBusy, "guard run data --write --wait 2 -- true")
	s.expect(exitBusy, "guard run data --wait 2 -- true")
}

func TestANestedRunInheritsTheQuorumAndReenters(t *testing.T) {
	s, servers := newQuorumShell(t)
	assert.Contains(t, s.expect(0, "GUARD_REDIS_URL=bad guard --redis $A run --redis $B a --redis $C -- guard run b -- printenv GUARD_REDIS_URL"),
		"redis://"+servers[0].Addr+" redis://"+servers[1].Addr+" redis://"+servers[2].Addr+"\n")
	s.expect(0, `guard run a -- sh -c '[ $GUARD_TOKEN = $(guard run b -- guard run a -- guard run a -- printenv GUARD_TOKEN) ]'`)
	s.expect(0, "guard run r --read -- guard run r --read -- true")
	s.expect(0, "guard run r -- guard run r --read -- true")
	s.expect(exitConflict, "guard run r --read -- guard run r -- true")
	assert.Contains(t, s.expect(0, "guard run r --write -- guard run r --read -- sh -c 'sleep 0.2; guard show r --json'"), `"reading": false`)
	assert.Contains(t, s.expect(exitConflict, `guard run a -- sh -c 'unset $(env | grep -o "^GUARD_TOKEN_[0-9A-F]*"); guard run a -- true'`), "cannot re-enter")

	s.env = append(s.env, strings.Fields(s.expect(0, "guard run a -- env | grep '^GUARD_[A-Z]*_[0-9A-F]*='"))...)
	s.expect(0, "guard run a -- true") // it has outlived that run
	s.hold("a", stay)
	s.expect(exitBusy, "guard run a --wait 0 -- true")
}

func TestANestedRunOnAQuorumHoldsAfterTheEnclosingOneIsGone(t *testing.T) {
	s, servers := newQuorumShell(t)
	servers[0].Kill()
	outer := s.hold("job", `env | grep "^GUARD_[A-Z]*_[0-9A-F]*=" >inherited; echo ready; until [ -e outer ]; do sleep 0.05; done`)
	stranger := s.env
	s.env = append(slices.Clone(stranger), strings.Fields(s.expect(0, "cat inherited"))...)
	inner := s.hold("job --min-hold 1h", "echo ready; until [ -e inner ]; do sleep 0.05; done")
	s.env = stranger
	s.expect(0, "touch outer")
	status, output := outer.finish()
	require.Zero(t, status, output)
	s.expect(exitBusy, "guard run job --wait 0 -- true")
	s.expect(0, "touch inner")
	status, output = inner.finish()
	require.Zero(t, status, output)
	s.expect(exitBusy, "guard run job --wait 0 -- true")
}

func TestMinHoldAndBreakOnAQuorum(t *testing.T) {
	s, _ := newQuorumShell(t)
	s.expect(0, "guard run tick --min-hold 1h -- printenv GUARD_TOKEN >token")
	assert.Regexp(t, `holds .* (59m\d+s|1h0m0s) `, s.expect(0, "guard show tick"))
	assert.Contains(t, s.expect(0, "guard break tick --token 1"), "nobody holds it")
	s.expect(exitBusy, "guard run tick --wait 2 -- true")
	s.expect(0, "guard break tick --token $(cat token)")

	holder := s.hold("tick --wait 1m", stay)
	s.expect(0, "guard break tick")
	status, _ := holder.finish()
	assert.Equal(t, exitLost, status)
}

func TestARunOutlivesAMinorityButNotAMajority(t *testing.T) {
	redistest.SkipIfShort(t)
	s, servers := newQuorumShell(t)
	holder := s.hold("job --ttl 6s", stay)
	s.awaitHeldOn(servers, "job")
	servers[0].Kill()
	s.await(holder.output, servers[0].Addr)
	const pause = 250 * time.Millisecond // each look starts a process
	redistest.EventuallyEvery(t, "it has held for longer than its TTL", pause, func() bool {
		var lock lockJSON
		require.NoError(t, json.Unmarshal([]byte(s.expect(0, "guard show job --json")), &lock))
		require.Len(t, lock.Holders, 1)
		return lock.Holders[0].AgeMS > 7000
	})
	s.expect(exitBusy, "guard run job --wait 2 -- true")

	servers[1].Kill()
	status, output := holder.finish()
	assert.Equal(t, exitLost, status, output)
	for _, words := range []string{"health", "health --json 2>/dev/null", "show job", "run other -- true"} {
		output := s.expect(exitUnreachable, "guard "+words)
		assert.Contains(t, output, servers[0].Addr)
		assert.Contains(t, output, servers[1].Addr)
	}
}

func TestAShortStopDoesNoHarmOnAQuorum(t *testing.T) {
	redistest.SkipIfShort(t)
	s, _ := newQuorumShell(t)
	holder := s.hold("job --ttl 12s --kill-after 0", "echo ready; until [ -e done ]; do sleep 0.1; done")
	time.Sleep(12 * time.Second) // from here on, only a proof tells the helper of more than the notice
	require.NoError(t, holder.Process.Signal(syscall.SIGSTOP))
	time.Sleep(1500 * time.Millisecond)
	require.NoError(t, holder.Process.Signal(syscall.SIGCONT))
	s.expect(0, "touch done")
	status, output := holder.finish()
	assert.Zero(t, status, output)
}

func TestMissingServersAreNamedOnce(t *testing.T) {
	s, servers := newQuorumShell(t)
	s.hold("job", stay)
	s.awaitHeldOn(servers, "job")
	servers[2].Kill()
	for _, words := range []string{"health", "show job", "ls", "ls nothing", "break nothing"} {
		output := s.expect(0, "guard "+words)
		assert.Contains(t, output, "server "+servers[2].Addr+" is missing: ")
		assert.NotContains(t, output, "WARN")
	}
	for _, words := range []string{"health", "show job", "ls"} {
		assert.Regexp(t, `"missing": \[\s+{\s+"addr": "`+servers[2].Addr+`",\s+"cause": "\w`, s.expect(0, "guard "+words+" --json"))
	}
	assert.Contains(t, s.expect(exitUnreachable, "guard health --json --restart-grace 1h"), `"ok": false`)
}
