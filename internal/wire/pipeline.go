package wire

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// pipeline is commands that share one connection and one round trip. Even a
// single command goes this way, because pipelines have a pool of their own:
// after a DNS failover, the other pool may lead to the old master for good.
type pipeline struct {
	ctx  context.Context
	pipe redis.Pipeliner
}

// onceCmd stops go-redis from resending: only the sender of a call can tell
// what a repeat's reply means.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

func (p pipeline) do(args ...any) *redis.Cmd {
	cmd := redis.NewCmd(p.ctx, args...)
	if args[0] == "eval" || args[0] == "evalsha" {
		cmd.SetFirstKeyPos(3)
	}
	_ = p.pipe.Process(p.ctx, onceCmd{cmd}) // only queues
	return cmd
}

// exec returns the first error. Each command also carries its own.
func (p pipeline) exec() error {
	cmds, err := p.pipe.Exec(p.ctx)
	for _, cmd := range cmds {
		if once := cmd.(onceCmd); once.Val() == nil && once.Err() == nil {
			once.SetErr(err) // a user's hook failed the pipeline
		}
	}
	return err
}

// fields reads a reply of names and values, which is a map in RESP3 and a list in RESP2.
func fields(cmd *redis.Cmd) map[string]string {
	all := map[string]string{}
	add := func(name, value any) {
		key, _ := name.(string)
		all[key], _ = value.(string)
	}
	switch reply := cmd.Val().(type) {
	case map[any]any:
		for name, value := range reply {
			add(name, value)
		}
	case []any:
		for i := 1; i < len(reply); i += 2 {
			add(reply[i-1], reply[i])
		}
	}
	return all
}

func text(cmd *redis.Cmd) string {
	reply, _ := cmd.Val().(string)
	return reply
}
