//go:build linux

package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// masters returns those of a plan, which it starts when first asked.
func (s *session) masters(plan redistest.Plan) []*redistest.Server {
	if s.deployed[plan] == nil {
		s.deployed[plan] = startServers(s, plan)
	}
	return s.deployed[plan]
}

// startServers returns the masters of a plan, once they are old enough for a Client to believe them at once.
func startServers(s *session, plan redistest.Plan) []*redistest.Server {
	d := redistest.Deploy(s, plan)
	d.AwaitAge(3 * time.Second)
	for _, master := range d.Masters { // the first Client waits for signs of a restart
		client := guard.NewClient(master.Admin)
		check(errors.Join(client.Health(context.Background()), client.Close()))
	}
	return d.Masters
}

// deleteBenchKeys spares later runs the memory and the expiry of what this one has left.
func deleteBenchKeys(servers []*redistest.Server) {
	ctx := context.Background()
	for _, server := range servers {
		if keys := must(server.Admin.Keys(ctx, "*bench:*").Result()); len(keys) > 0 {
			check(server.Admin.Del(ctx, keys...).Err())
		}
	}
}

// usage is what servers have done since they started.
type usage struct {
	cpu      time.Duration
	commands float64 // with those inside scripts
}

func usageOf(servers ...*redistest.Server) (total usage) {
	for _, server := range servers {
		total.cpu += time.Duration((number(server, "used_cpu_sys") + number(server, "used_cpu_user")) * float64(time.Second))
		total.commands += number(server, "total_commands_processed")
	}
	return total
}

func number(server *redistest.Server, field string) float64 {
	return must(strconv.ParseFloat(info(server, field), 64))
}

func info(server *redistest.Server, field string) string {
	_, rest, _ := strings.Cut(must(server.Do("info", "all").Text()), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
