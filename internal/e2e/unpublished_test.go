package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func TestUserWhoMaySubscribeButNotPublishLocksByPolling(t *testing.T) {
	e := onRedis(t)
	if e.admin.Eval(e.ctx, "return redis.acl_check_cmd and 1 or 0", nil).Val() == int64(0) {
		t.Skip("a script cannot ask this server what it may do")
	}
	rules := []any{"~guard:*", "&*", "+@all", "-publish"}
	holder, p := e.lock(e.user(rules...), guard.TTL(time.Hour)), e.user(rules...)
	waiter := e.start(p.guard(guard.TTL(time.Hour)).WithLockContext)
	e.until("the waiter is seen to listen", func() bool {
		return strings.Contains(strings.Join(e.admin.HVals(e.ctx, key).Val(), " "), "heard:")
	})
	time.Sleep(300 * time.Millisecond) // for the first signs of life
	require.NoError(e, holder.Unlock())
	waiter.inside()
}
