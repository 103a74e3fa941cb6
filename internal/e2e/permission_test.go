package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func (e *env) user(rules ...any) *process {
	user := fmt.Sprint("user", rand.Uint32())
	e.server.Do(append([]any{"acl", "setuser", user, "on", ">s3cret", "resetchannels"}, rules...)...)
	rdb, proxy := e.connect(func(o *redis.Options) { o.Username, o.Password = user, "s3cret" })
	p := e.processOn(rdb)
	p.net = proxy
	return p
}

func TestLargeValueNeedsNoHSTRLEN(t *testing.T) {
	e := onRedis(t)
	value, large := guard.NewValue[string](e.user("~guard:*", "&*", "+@all", "-hstrlen").Client, name), strings.Repeat("x", 100<<10)
	require.NoError(e, value.WithLock(e.ctx, func(text *string) error {
		*text = large
		return nil
	}))
	require.NoError(e, value.WithLock(e.ctx, func(text *string) error {
		require.Len(e, *text, len(large))
		return nil
	}))
}

func TestRestrictedUserLocksByPolling(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	a, b := e.user("~guard:*", "+@all", "-@dangerous"), e.user("~guard:*", "+@all", "-@dangerous")
	holder := e.lock(a)
	waiter := e.start(b.guard().WithLockContext)
	e.untilTickets(2)
	later := e.start(e.warm().guard().WithLockContext)
	e.untilTickets(3)

	require.NoError(e, holder.Unlock())
	require.NoError(e, waiter.inside().finish())
	require.NoError(e, later.inside().finish())
	e.until("it warns about pub/sub", func() bool { return b.log.count("refuses pub/sub") == 1 })
	assert.Equal(e, 1, b.log.count("does not answer INFO or ROLE"))
}

func TestMissingPermissionIsDeniedAtOnce(t *testing.T) {
	e := onRedis(t)
	rdb, _ := e.connect(func(o *redis.Options) { o.Username, o.Password = "nobody", "s3cret" })
	for why, p := range map[string]*process{
		"password":          e.processOn(rdb),
		"key":               e.user("~other:*", "+@all"),
		"scripts":           e.user("~*", "+@all", "-@scripting"),
		"command in script": e.user("~*", "+@all", "-hset"),
	} {
		err := p.guard().WithLock(e.ctx, e.mustNotRun)
		require.ErrorIs(e, err, guard.ErrDenied, why)
		assert.NotContains(e, err.Error(), "s3cret")
		assert.Zero(e, p.log.count("s3cret"))
	}
}

func TestMissingProtectionIsWarnedOfOnce(t *testing.T) {
	e := onRedis(t)
	rdb, _ := e.connect(nil)
	healthy := e.warm()

	for warning, p := range map[string]*process{"unknown type": e.processOn(wrapper{rdb}), "not protected against restart": e.user("~*", "&*", "+@all", "-info")} {
		for range 3 {
			require.NoError(e, p.guard().WithLock(e.ctx, nothing))
			e.admin.ScriptFlush(e.ctx)
		}
		assert.Equal(e, 1, p.log.count(warning))
		assert.Equal(e, 1, p.log.count("WARN"))
	}
	assert.Zero(e, healthy.log.count("protected"))
}
