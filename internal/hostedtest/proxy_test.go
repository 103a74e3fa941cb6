package hostedtest

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// request is one command. Replies are in RESP, as they go on the wire.
type request struct {
	args    []string
	front   string // the proxy's address
	forward func() string
}

// service is how a server differs from Redis, by command. A rule that returns nothing hangs up.
type service map[string]rule

type rule func(request) (reply string)

func (s service) with(command string, r rule) service {
	changed := service{}
	maps.Copy(changed, s)
	changed[command] = r
	return changed
}

// proxy is a service in front of a real Redis.
type proxy struct {
	addr string

	mu     sync.Mutex
	counts map[string]int
}

func startProxy(t *testing.T, upstream string, s service) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &proxy{addr: listener.Addr().String(), counts: map[string]int{}}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.serve(client, upstream, s)
		}
	}()
	return p
}

// count returns how often a command has come.
func (p *proxy) count(command string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[command]
}

func (p *proxy) serve(client net.Conn, upstream string, s service) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	requests, replies := bufio.NewReader(client), bufio.NewReader(server)
	for raw, args := read(requests); raw != ""; raw, args = read(requests) {
		command := strings.ToLower(args[0])
		p.mu.Lock()
		p.counts[command]++
		p.mu.Unlock()

		answer := s[command]
		if answer == nil && strings.HasSuffix(command, "subscribe") { // from here on replies come unasked
			go func() {
				_, _ = io.Copy(server, io.MultiReader(strings.NewReader(raw), requests))
				_ = server.Close()
			}()
			_, _ = io.Copy(client, replies)
			return
		}
		if answer == nil {
			answer = func(r request) string { return r.forward() }
		}
		reply := answer(request{args: args, front: p.addr, forward: func() string {
			_, _ = io.WriteString(server, raw) // the read fails too
			reply, _ := read(replies)
			return reply
		}})
		if _, err := io.WriteString(client, reply); reply == "" || err != nil {
			return
		}
	}
}

// read returns one value and the strings in it, or nothing at the end of the stream.
func read(r *bufio.Reader) (raw string, texts []string) {
	raw, err := r.ReadString('\n')
	if err != nil {
		return "", nil
	}
	n, _ := strconv.Atoi(strings.TrimSpace(raw[1:]))
	switch kind := raw[0]; {
	case n >= 0 && (kind == '$' || kind == '='):
		body := make([]byte, n+2)
		if _, err := io.ReadFull(r, body); err != nil {
			return "", nil
		}
		return raw + string(body), []string{string(body[:n])}
	case kind == '%':
		n *= 2
	case kind != '*' && kind != '~':
		n = 0
	}
	for range n {
		part, more := read(r)
		if part == "" {
			return "", nil
		}
		raw, texts = raw+part, append(texts, more...)
	}
	return raw, texts
}

func textsOf(reply string) []string {
	_, texts := read(bufio.NewReader(strings.NewReader(reply)))
	return texts
}

func bulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

func array(values ...string) string {
	return fmt.Sprintf("*%d\r\n%s", len(values), strings.Join(values, ""))
}
