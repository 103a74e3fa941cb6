//go:build unix

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFlocksFlags(t *testing.T) {
	s := newShell(t)
	s.hold("-s data", stay)
	for words, status := range map[string]int{
		"-sn data true": 0, "--shared --nonblock data -- true": 0, "-s -w 60 data true": 0,
		"-n data true": exitBusy, "-xn data true": exitBusy, "-e --nb data true": exitBusy, "data -w 0 true": exitBusy,
		"--exclusive --timeout=1.5 data true": exitBusy,
		"-n -E 0 data false":                  0, "-n --conflict-exit-code 9 data true": 9, "-E 9 free false": 1,
		"free -c 'true && exit 4'": 4, "--command 'exit 5' free": 5,
	} {
		s.expect(status, "guard run "+words)
	}
	assert.Equal(t, "-w 1\n", s.expect(0, "guard run free echo -w 1"))
	assert.Equal(t, "-- x\n", s.expect(0, "guard run -n -- -dashed -- echo -- x"))
	assert.NotContains(t, s.expect(0, "guard run free -c 'KEY=s3cret guard show free'"), "s3cret")
	assert.Contains(t, s.expect(0, "guard run free --help"), "--kill-after")
	for _, flag := range []string{"--version", "-V"} {
		assert.Regexp(t, `^guard version \S+\n$`, s.expect(0, "guard "+flag))
	}
}

func TestAMistypedCommandLineNamesTheCause(t *testing.T) {
	s := newShell(t)
	for words, cause := range map[string]string{
		"run":                                  "name is missing",
		"run job":                              "command is missing",
		"run -- echo hello":                    "name is missing",
		"run -c true":                          "name is missing",
		"run my job -- true":                   "quote",
		"run job -c echo hello":                "quote",
		"run job -c ''":                        "command is missing",
		"run job -w true":                      "write seconds",
		"run job -w '5 min' true":              "write seconds",
		"run job -w -1 true":                   "negative",
		"run job -n -w 5 true":                 "--no-wait and --wait",
		"run job -s -x true":                   "--read and --exclusive",
		"run job -E 256 true":                  "255",
		"run job --permits 2 true":             "--limit",
		"run job --limit 2 --permits 3 true":   "3 permits",
		"run job --ttl 10 --kill-after 5 true": "--ttl of at least 12s",
		"run -u job":                           "when the command ends",
		"-n job true":                          "guard run",
		"ls a b":                               "quote",
		"ls '[a'":                              "pattern",
		"show":                                 "name",
	} {
		assert.Contains(t, s.expect(exitUsage, "guard "+words), cause)
	}
	assert.Contains(t, s.expect(127, "guard run job -- 'echo hello'"), "-c")
}

func TestDurationsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "30": 30 * time.Second, ".5": time.Second / 2, "010": 10 * time.Second, "1h30m": 90 * time.Minute, "1.5d": 36 * time.Hour,
	} {
		var d duration
		require.NoError(t, d.Set(text))
		assert.Equal(t, want, time.Duration(d))
	}
	for _, text := range []string{"", "-1", "-1s", "NaN", "1e3", "1,5", "99999999999", "99999d"} {
		require.Error(t, new(duration).Set(text), text)
	}
}
