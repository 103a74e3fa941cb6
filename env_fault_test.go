package guard_test

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

// pipelineHook runs before each pipeline, and may fail it.
type pipelineHook func([]redis.Cmder) error

func (pipelineHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (pipelineHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h pipelineHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := h(cmds); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

// wrapper is a client that guard must use as it is, hooks and all.
type wrapper struct{ redis.UniversalClient }

// faulty returns a process whose scripts call fault instead of Redis while it
// is set. Its subscription stays up, so no reconnect prompts a renewal.
func (e *env) faulty(fault *atomic.Pointer[func() error]) *process {
	rdb, proxy := e.connect(nil)
	rdb.AddHook(pipelineHook(func([]redis.Cmder) error {
		if f := fault.Load(); f != nil {
			return (*f)()
		}
		return nil
	}))
	p := e.processOn(wrapper{rdb}, guard.Replicas(0), guard.RestartGrace(0))
	p.net = proxy
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	e.settle()
	return p
}

var failFast = func() error { return errors.New("connection pool timeout") }
