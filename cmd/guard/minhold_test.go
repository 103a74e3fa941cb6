//go:build unix

package main

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

func TestACommandThatCannotStartLeavesMinHoldUnused(t *testing.T) {
	s := newShell(t)
	s.write("orphan", "#!/no/such/interpreter\n")
	s.write("bare", "echo hello\n")
	assert.Contains(t, s.expect(127, "guard run tick --min-hold 1h -- ./orphan"), "#!")
	assert.Contains(t, s.expect(126, "guard run tick --no-wait --min-hold 1h -- ./bare"), "#!")
	s.expect(1, "guard run tick --no-wait --min-hold 1h -- false")
	s.expect(exitBusy, "guard run tick --no-wait -- true")
}

func TestMinHoldKeepsEveryKindOfLock(t *testing.T) {
	s := newShell(t)
	for i, kind := range []string{"--read", "--write", "--limit 2 --permits 2", "--interop"} {
		s.expect(0, fmt.Sprintf("guard run tick%d %s --min-hold 1h -- true", i, kind))
		assert.Regexp(t, `holds .* (59m\d+s|1h0m0s) `, s.expect(0, fmt.Sprint("guard show --interop tick", i)))
	}
}

func TestMinHoldOutlastsACrash(t *testing.T) {
	s := newShell(t)
	holder := s.hold("tick --min-hold 1h", stay)
	kept := func() bool { return s.server.Admin.PTTL(t.Context(), "guard:{tick}").Val() > 30*time.Minute }
	redistest.Eventually(t, "Redis keeps the lock", kept)
	require.NoError(t, holder.Process.Kill())
	holder.finish()
	assert.True(t, kept())
}

func TestAnUnconfirmedMinHoldHasItsOwnStatus(t *testing.T) {
	redistest.SkipIfShort(t)
	s := newShell(t)
	network := redistest.NewProxy(t, s.server.Addr)
	keep := regexp.MustCompile(`\r\n3[56]\d{5}\r\n`) // about an hour, in milliseconds
	network.Watch(func(request []byte) {
		if keep.Match(request) {
			<-t.Context().Done() // which holds up the whole proxy
		}
	})
	output := s.expect(exitUnconfirmed, "guard run tick --ttl 10s --min-hold 1h --redis redis://"+network.Addr+" -- sh -c 'exit 3'")
	assert.Contains(t, output, "--min-hold")
	assert.Contains(t, output, "status 3")
}
