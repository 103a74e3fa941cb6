package wire

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
)

// pipeline is commands that share one connection and one round trip.
type pipeline struct {
	ctx   context.Context
	link  *link
	bytes int // how much data it moves
	cmds  []*redis.Cmd
}

// onceCmd stops a wrapper's go-redis from resending, if it is new enough to ask.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

var _, honoursNoRetry = redis.Cmder(&redis.Cmd{}).(interface{ NoRetry() bool })

func (p *pipeline) do(args ...any) *redis.Cmd {
	cmd := redis.NewCmd(p.ctx, args...)
	if args[0] == "eval" || args[0] == "evalsha" {
		cmd.SetFirstKeyPos(3)
	}
	p.cmds = append(p.cmds, cmd)
	return cmd
}

// exec returns the first error. Each command also carries its own.
func (p *pipeline) exec() (err error) {
	if len(p.cmds) == 0 {
		return nil
	}
	began := p.link.contact.begin()
	p.link.use(p.bytes <= Small, func(rdb redis.UniversalClient) {
		if client, own := rdb.(*redis.Client); own && p.bytes > Small && client.Options().ReadTimeout > 0 {
			rdb = client.WithTimeout(client.Options().ReadTimeout + timing.Transfer(p.bytes))
		}
		pipe := rdb.Pipeline()
		for _, cmd := range p.cmds {
			_ = pipe.Process(p.ctx, onceCmd{cmd}) // only queues
		}
		_, err = pipe.Exec(p.ctx)
	})
	p.link.contact.end(began, err)
	for _, cmd := range p.cmds {
		if err != nil && cmd.Val() == nil && cmd.Err() == nil {
			cmd.SetErr(err) // the handshake or a wrapper's hook failed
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

// text returns the empty string for a command that was not sent, or failed.
func text(cmd *redis.Cmd) string {
	if cmd == nil {
		return ""
	}
	reply, _ := cmd.Val().(string)
	return reply
}

func succeeded(cmd *redis.Cmd) bool { return cmd != nil && cmd.Err() == nil }
