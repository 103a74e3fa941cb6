//go:build linux

package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/guard/guard/internal/redistest"
)

const proxyEnv = "GUARD_BENCH_PROXY"

// startDelayed returns the address of a proxy that adds trip to a round trip.
// It is a process of its own, so that its work counts for no library.
func startDelayed(s *session, upstream string, trip time.Duration) (addr string) {
	proxy := exec.Command(must(os.Executable()))
	proxy.Env, proxy.Stderr = append(os.Environ(), fmt.Sprintf("%s=%s %d", proxyEnv, upstream, trip/2)), os.Stderr
	output := must(proxy.StdoutPipe())
	startChild(s, proxy)
	must(fmt.Fscanln(output, &addr))
	return addr
}

func startChild(t redistest.TB, child *exec.Cmd) {
	redistest.DieWithParent(child)
	check(child.Start())
	t.Cleanup(func() { _, _ = child.Process.Kill(), child.Wait() })
}

func serveDelayed(settings string) {
	var upstream string
	var oneWay time.Duration
	must(fmt.Sscan(settings, &upstream, &oneWay))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println(listener.Addr())
	for {
		client, server := must(listener.Accept()), must(net.Dial("tcp", upstream))
		go forward(client, server, oneWay)
		go forward(server, client, oneWay)
	}
}

func forward(from, to net.Conn, oneWay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		buffer := make([]byte, 32<<10)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(oneWay)}
		}
	}()
	clock := newClock()
	defer clock.close()
	for p := range packets {
		clock.sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // the other direction sees the end
	}
	_ = to.Close()
}
