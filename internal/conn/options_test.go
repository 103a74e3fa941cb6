package conn

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// go-redis writes to this part of a client's options during a handshake, and reads it to make a new client.
func TestCopiedOptionsDoNotShareTheMaintenanceConfig(t *testing.T) {
	user := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	defer func() { require.NoError(t, user.Close()) }()
	require.NotSame(t, user.Options().MaintNotificationsConfig, CopyOptions(user).MaintNotificationsConfig)
}
