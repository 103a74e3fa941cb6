package conn

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDrainWaitsForAScriptThatMayHaveBeenWrittenWhole(t *testing.T) {
	const serverTakes = time.Second
	for title, c := range map[string]struct {
		scripts, commands int
		waits             time.Duration
	}{
		"a lone script that is cut short never runs": {1, 1, 0},
		"the cut may be in the INFO behind it":       {1, 2, serverTakes},
		"or in a second script":                      {2, 2, serverTakes},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			time.AfterFunc(serverTakes, func() {
				_, _ = far.Write([]byte(":1\r\n"))
				_ = far.Close()
			})
			overdue := &Conn{
				dialer: &dialer{options: &redis.Options{ReadTimeout: time.Minute}},
				socket: &socket{Conn: near, sent: true, cutShort: true}, scripts: c.scripts, commands: c.commands,
			}
			began := time.Now()
			assert.True(t, overdue.Drain(), title)
			assert.Equal(t, c.waits, time.Since(began), title)
			require.NoError(t, near.Close())
			synctest.Wait()
		})
	}
}
