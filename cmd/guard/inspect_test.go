//go:build unix

package main

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestListShowAndBreak(t *testing.T) {
	s := newShell(t)
	assert.Equal(t, "[]\n", s.expect(0, "guard ls --json"))
	assert.Equal(t, "job: free\n", s.expect(0, "guard show job"))
	const label = "\x1b[31m\u009b\u202ered\n"
	holder := s.hold("job --label '"+label+"'", stay)
	s.hold("库存 --limit 3", stay)

	assert.Regexp(t, `^NAME  KIND          HOLDERS .*\njob   mutex         1 .*\n库存  semaphore\(3\)  1 .*\n$`, s.expect(0, "guard ls"))
	for _, words := range []string{"ls", "ls --json", "show job", "show job --json"} {
		assert.NotRegexp(t, "[\x1b\u009b\u202e]", s.expect(0, "guard "+words))
	}
	var lock lockJSON
	require.NoError(t, json.Unmarshal([]byte(s.expect(0, "guard show job --json")), &lock))
	assert.Equal(t, []any{label, holder.Process.Pid}, []any{lock.Holders[0].Label, lock.Holders[0].PID})

	assert.Contains(t, s.expect(0, "guard break job"), "broken")
	status, _ := holder.finish()
	assert.Equal(t, exitLost, status)

	s.server.Do("set", "guard:{data}", "precious")
	s.expect(exitConflict, "guard break data")
}

func TestShowSaysWhoWaitsForWhat(t *testing.T) {
	s := newShell(t)
	s.hold("job", stay)
	client := guard.NewClient(s.server.Admin)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer client.Close()
	for _, outer := range []string{"a", "b"} {
		callers.Go(func() {
			assert.ErrorIs(t, guard.New(client, outer, 0).WithLock(t.Context(), func(int) error {
				return guard.New(client, "job", 0).WithLock(t.Context(), func(int) error { return nil })
			}), guard.ErrClosed)
		})
	}
	redistest.Eventually(t, "the holder waits", func() bool { return strings.Contains(s.expect(0, "guard show a"), `holds, waits for "job"`) })
	redistest.Eventually(t, "both are counted", func() bool { return strings.Contains(s.expect(0, "guard show job"), "waits (2 callers)") })
	assert.Regexp(t, `"waits_for": \[\s*"job"`, s.expect(0, "guard show a --json"))
	assert.Contains(t, s.expect(0, "guard show job --json"), `"callers": 2`)
}

func TestListGivesUpOnAServerThatKeepsRefusing(t *testing.T) {
	redistest.SkipIfShort(t)
	s := newShell(t)
	s.server.Do("config", "set", "replica-serve-stale-data", "no")
	s.server.Do("replicaof", "127.0.0.1", strings.TrimPrefix(s.server.Addr, "127.0.0.1:")) // a copy that never completes
	s.expect(exitUnreachable, "guard ls")
}

func (s *shell) listed(words string) (names []string) {
	var locks []lockJSON
	require.NoError(s, json.Unmarshal([]byte(s.expect(0, "guard ls --json "+words)), &locks))
	for _, lock := range locks {
		names = append(names, lock.Name)
	}
	return names
}

func TestEveryNameInJSONIsDistinctAndUsable(t *testing.T) {
	s := newShell(t)
	client := guard.NewClient(s.server.Admin)
	defer client.Close()
	names := []string{"a\xff", "a\xfe", "a\ufffd", `a\xff`, `"a\xff"`, `"\"a\\xff\""`, `"a"`, "a\x00", "a\nb"}
	for _, name := range names {
		require.NoError(t, guard.New(client, name, 0).WithLock(t.Context(), func(int) error { return nil }, guard.MinHold(time.Hour)))
	}
	listed := s.listed("")
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(listed))), len(names))
	assert.Subset(t, listed, []string{`"a"`, "a\nb", `a\xff`})
	for _, name := range listed {
		s.expect(exitBusy, "guard run --no-wait '"+name+"' -- true")
		assert.Contains(t, s.expect(0, "guard break '"+name+"'"), "broken")
	}
	assert.Empty(t, s.listed(""))
}

func TestListTakesAPattern(t *testing.T) {
	s := newShell(t)
	s.expect(0, "for name in job/a/1 job/b mail 'x[1]'; do guard run $name --min-hold 1h -- true; done")
	for pattern, want := range map[string][]string{
		"job*": {"job/a/1", "job/b"}, "job?[!a]": {"job/b"}, "mail": {"mail"}, "x[1]": {"x[1]"}, "job": nil,
	} {
		assert.Equal(t, want, s.listed("'"+pattern+"'"), pattern)
	}
}

func TestBreakByTokenSparesEveryOtherHolder(t *testing.T) {
	s := newShell(t)
	token := strings.TrimSpace(s.expect(0, "guard run deploy --limit 2 --min-hold 1h -- printenv GUARD_TOKEN"))
	s.hold("deploy --limit 2", stay)
	assert.Contains(t, s.expect(0, "guard break deploy --token "+token), "broken")
	assert.Contains(t, s.expect(0, "guard break deploy --token "+token), "nobody holds it with token")
	assert.Equal(t, 1, strings.Count(s.expect(0, "guard show deploy"), "holds"))
	s.expect(exitUsage, "guard break deploy --token 0")
	s.expect(exitUsage, "guard break deploy --token ''")
}

func TestShowNamesAnElectionsLeader(t *testing.T) {
	s := newShell(t)
	client := guard.NewClient(s.server.Admin)
	defer client.Close()
	require.NoError(t, guard.NewElection[string](client, "scheduler").Run(t.Context(), "10.0.0.7", func(context.Context) error {
		assert.Contains(t, s.expect(0, "guard show scheduler"), `holds (as "10.0.0.7")`)
		assert.Contains(t, s.expect(0, "guard show scheduler --json"), `"candidate": "\"`)
		return nil
	}))
}
