package simredis

import (
	"io"
	"slices"
	"strings"
	"syscall"
	"time"
)

// session is the server's end of a connection.
type session struct {
	server *Server
	client *conn
	down   *stream

	pending  []byte // requests that have not run yet
	lastUsed time.Duration
	gone     bool
	resp3    bool
	asking   bool
	inScript bool
	wrote    bool  // the script that is running has written
	written  int64 // the offset that WAIT waits for
	waiting  *wait
	channels []string
	patterns []string
}

func (s *Server) accept(client *conn, down *stream) *session {
	c := &session{server: s, client: client, down: down, lastUsed: s.world.Now()}
	s.sessions = append(s.sessions, c)
	return c
}

func (c *session) receive(data []byte) {
	if c.gone {
		c.down.send(func() { c.client.end(c.client.failure("read", syscall.ECONNRESET)) })
		return
	}
	if len(c.pending) > 0 {
		data = append(c.pending, data...)
	}
	c.pending, c.lastUsed = data, c.server.world.Now()
	c.server.whenRunning(c.serve)
}

// serve runs the requests that have arrived, until one has to wait.
func (c *session) serve() {
	var out []byte
	for !c.gone && c.waiting == nil {
		args, rest := parseCommand(c.pending)
		if len(args) == 0 {
			break
		}
		args[0] = strings.ToLower(args[0])
		if c.server.paused && commands[args[0]].is(writes|runsScript) {
			break
		}
		c.pending = rest
		start := len(out)
		out = c.handle(args).encode(out, c.resp3)
		if trace := c.server.world.Trace; trace != nil {
			trace("%s > %s: %.90q = %.400q", c.client.process.Name, c.server, args, out[start:])
		}
		if args[0] == "quit" {
			c.write(out)
			c.close()
			return
		}
	}
	c.write(out)
}

func (c *session) handle(args []string) reply {
	s := c.server
	if refusal := s.filter(args[0]); refusal != nil {
		return refusal
	}
	s.visit(c.client.process, args[0])
	before := s.offset
	result := c.call(args)
	c.asking = args[0] == "asking"
	s.replicateWrites()
	if s.version != Redis8 || s.offset != before && c.waiting == nil {
		c.written = s.offset
	}
	return result
}

func (c *session) write(data []byte) {
	if len(data) == 0 {
		return
	}
	c.lastUsed = c.server.world.Now()
	c.down.send(func() {
		c.client.received = append(c.client.received, data...)
		c.client.wake()
	})
}

func (c *session) send(r reply) { c.write(r.encode(nil, c.resp3)) }

// forget ends the session without telling the client.
func (c *session) forget() {
	c.gone = true
	c.server.sessions = slices.DeleteFunc(c.server.sessions, func(other *session) bool { return other == c })
}

func (c *session) close() {
	c.forget()
	c.down.send(func() { c.client.end(io.EOF) })
}

func (s *Server) closeSessions() {
	for _, c := range slices.Clone(s.sessions) {
		c.close()
	}
}

// KillClients closes every client's connection, as CLIENT KILL does.
func (s *Server) KillClients() {
	s.closeSessions()
	s.watchers = nil
}

// DropIdle forgets the connections that have carried nothing for d, as a load
// balancer does. A client finds out by a reset, when it next sends.
func (s *Server) DropIdle(d time.Duration) {
	for _, c := range slices.Clone(s.sessions) {
		if s.world.Now()-c.lastUsed >= d {
			c.forget()
		}
	}
}

// filter is something in front of the server that answers some commands with an error.
type filter struct {
	until   time.Duration
	refuses func(command string) bool
	text    failure
}

// Refuse answers with an error for d, whenever refuses returns true for a command's lower-case name.
func (s *Server) Refuse(d time.Duration, text string, refuses func(command string) bool) {
	s.filters = append(s.filters, &filter{s.world.Now() + d, refuses, failure(text)})
}

func (s *Server) filter(command string) reply {
	for _, f := range s.filters {
		if s.world.Now() < f.until && f.refuses(command) {
			return f.text
		}
	}
	return nil
}
