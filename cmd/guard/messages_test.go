//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/redistest"
)

func TestAMisplacedURLIsNeitherStoredNorRepeated(t *testing.T) {
	s := newShell(t)
	for _, url := range []string{
		"redis://:s3cret@127.0.0.1", "VALKEYS://me:a b/s3cret@127.0.0.1:1/0", "redis://s3cret@127.0.0.1", `redis://:"s3cret@127.0.0.1`,
		"redis://127.0.0.1:1?master_name=main&password=s3cret", "unix://:s3cret@/no.sock", "REDIS_URL=redis://:s3cret@127.0.0.1",
	} {
		for _, words := range []string{
			"run URL --min-hold 1h -- true", "run job --label URL --min-hold 1h -- true", "run job --prefix URL --min-hold 1h -- true",
			"show URL", "break URL", "ls URL", "URL", "health URL", "help URL", "run job --ttl=URL -- true", "ls --cacert URL",
		} {
			assert.NotContains(t, s.expect(exitUsage, "guard "+strings.Replace(words, "URL", "'"+url+"'", 1)), "s3cret", words)
		}
		assert.NotContains(t, s.expect(127, "guard run job '"+url+"'"), "s3cret")
	}
	assert.Empty(t, s.server.Admin.Keys(t.Context(), "*}*").Val())
	assert.Contains(t, s.expect(exitUsage, "guard run redis://:s3cret@127.0.0.1 -- true"), "--redis")
}

func TestOnlyRealSecretsAreHidden(t *testing.T) {
	s := newShell(t)
	for name, shown := range map[string]string{
		"https://example.com/feed":         "https://example.com/feed",
		"https://example.com:8443/@me":     "https://example.com:8443/@me",
		"ssh://git@example.com/app":        "ssh://git@example.com/app",
		"redis://cache-1":                  "redis://cache-1",
		"reset-password=alice":             "reset-password=alice",
		"postgres://me:s3cret@db/app":      "postgres://me:***@db/app",
		"https://db/?password=s3cret&db=1": "https://db/?password=***&db=1",
	} {
		s.expect(0, "guard run '"+name+"' --label deploy@web-2 --min-hold 1h -- true")
		output := s.expect(exitBusy, "guard run -n '"+name+"' -- true")
		assert.Contains(t, output, shown+" is busy, held by "+hostname()+" pid ")
		assert.Contains(t, output, " deploy@web-2 for ")
	}
}

func TestNoMessageCarriesAControlCharacter(t *testing.T) {
	redistest.SkipIfShort(t)
	s := newShell(t)
	const word = "a\x1b[31m\r\nforged\u009b\u202e\xff"
	for _, script := range []string{
		"guard --WORD", "guard -WORD", "guard WORD", "guard help WORD", "guard health WORD", "guard ls --WORD", "guard ls ---WORD",
		"guard run job --WORD true", "guard run job -nWORD true", "guard run job --ttl WORD true", "guard run job -- WORD", "guard run job -- ./WORD",
		"echo true >WORD; chmod +x WORD; guard run job -- ./WORD", "GUARD_REPLICAS=WORD guard ls",
		"guard ls --redis redis://127.0.0.1:1?%1b%0aforged=1", "guard ls --redis unix:///%1b%0aforged",
	} {
		output, _ := s.command(strings.ReplaceAll(script, "WORD", "'"+word+"'")).CombinedOutput()
		assert.Contains(t, string(output), `\x1b`, script)
		for _, raw := range []string{"\x1b", "\r", "\nforged", "\u009b", "\u202e", "\xff"} {
			assert.NotContains(t, string(output), raw, script)
		}
	}
	assert.Contains(t, s.expect(exitUsage, "guard inspect"), "Did you mean this?\n\tshow\n")
	assert.Contains(t, s.expect(exitUsage, "guard run"), "\nusage: guard run NAME")
}
