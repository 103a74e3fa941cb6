//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"sync"
)

// A lock around a program that does nothing, from the start of the process to its end.

func guardCommand(s *session) func([]string, workload) client {
	binary := sync.OnceValue(func() string {
		path := filepath.Join(s.TempDir(), "guard")
		check(execute("go", "-C", "..", "build", "-o", path, "./cmd/guard"))
		return path
	})
	return func(addrs []string, _ workload) client {
		path := binary()
		return client{whole(func(_ context.Context, name string) error {
			return execute(path, "run", "--redis", "redis://"+addrs[0], name, "--", "/bin/true")
		}), func() {}}
	}
}

func shellCommand(addrs []string, _ workload) client {
	const script = `redis-cli -h "$1" -p "$2" set "$3" $$ nx px 30000 && /bin/true && redis-cli -h "$1" -p "$2" eval "$4" 1 "$3" $$`
	host, port, err := net.SplitHostPort(addrs[0])
	check(err)
	return client{whole(func(_ context.Context, name string) error {
		return execute("sh", "-c", script, "sh", host, port, name, deleteIfOwn)
	}), func() {}}
}

func execute(program string, args ...string) error {
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}
