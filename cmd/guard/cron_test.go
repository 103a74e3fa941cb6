//go:build unix

package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// cronTick returns a script that runs the manual's crontab as cron would, on a
// host whose Redis is at addr. The report adds a line to the file named ran.
func (s *shell) cronTick(addr string) string {
	page, err := os.ReadFile("../../docs/cli.md")
	require.NoError(s, err)
	crontab := regexp.MustCompile("(?s)```\n([^`]*)0 \\* \\* \\* \\* +([^\n]*)\n```").FindStringSubmatch(string(page))
	require.NotNil(s, crontab)
	s.write("report", "#!/bin/sh\necho >>ran\n")
	here := strings.NewReplacer("/usr/local/bin", s.dir, "/srv/app", s.dir, "redis.internal:6379", addr, "\n", " ")
	return here.Replace("env -i BE_GUARD=1 GORACE=atexit_sleep_ms=0 PATH=/usr/bin:/bin " + crontab[1] + "/bin/sh -c '" + crontab[2] + "'")
}

func onThreeHosts(tick string) string {
	return "for host in 1 2 3; do (" + tick + " || echo status $?) & done; wait"
}

func TestTheManualsCronJobRunsOnceAndSendsNoMail(t *testing.T) {
	s := newShell(t)
	assert.Empty(t, s.expect(0, onThreeHosts(s.cronTick(s.server.Addr))))
	assert.Equal(t, "\n", s.expect(0, "cat ran"))
}

func TestACronJobSitsOutAPause(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	const pause = 5 * time.Second
	for title, begin := range map[string]func(*shell, *redistest.Proxy){
		"Redis is frozen": func(s *shell, _ *redistest.Proxy) {
			s.server.Freeze()
			time.AfterFunc(pause, s.server.Thaw)
		},
		"it takes no writes": func(s *shell, _ *redistest.Proxy) { s.server.Do("client", "pause", pause.Milliseconds(), "write") },
		"it is down": func(_ *shell, network *redistest.Proxy) {
			network.Down()
			time.AfterFunc(pause, network.Heal)
		},
		"it has lost a replica": func(s *shell, _ *redistest.Proxy) {
			replica := redistest.StartReplica(s, s.server)
			s.expect(0, "guard run earlier -- true")
			replica.Kill()
		},
	} {
		t.Run(title, func(t *testing.T) {
			s := newShell(t)
			network := redistest.NewProxy(t, s.server.Addr)
			tick := s.cronTick(network.Addr)
			begin(s, network)
			assert.Empty(t, s.expect(0, onThreeHosts(tick)))
			assert.Equal(t, "\n", s.expect(0, "cat ran"))
		})
	}
}

func TestACronJobReportsAnOutageThatOutlastsItsPatience(t *testing.T) {
	redistest.SkipIfShort(t)
	s := newShell(t)
	s.server.Kill()
	assert.Contains(t, s.expect(exitUnreachable, "guard run tick -n -q -E 0 --min-hold 3 -- true"), "Redis unavailable")
}

func TestQuietLeavesOnlyFailures(t *testing.T) {
	s := newShell(t)
	s.hold("job", stay)
	assert.Empty(t, s.expect(exitBusy, "guard run job --quiet -n -- true"))
	assert.Equal(t, "out\nerr\n", s.expect(3, "guard run free -q -c 'echo out; echo err >&2; exit 3'"))
	assert.Contains(t, s.expect(exitConflict, "guard run job -q --limit 2 -- true"), "conflict")

	s.server.Do("acl", "setuser", "default", "-info")
	assert.Contains(t, s.expect(0, "guard run free -- true"), "WARN")
	assert.Empty(t, s.expect(0, "guard run free -q -- true"))

	redistest.SkipIfShort(t)
	assert.Empty(t, s.expect(exitBusy, "guard run job -q -w 5 -- true"))
}
