// Package memredis is miniredis with a past: it tells its run id and age as
// Redis does, and so can be restarted.
package memredis

import (
	"crypto/sha1"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// Server is an in-memory Redis that is reached through Dial.
type Server struct {
	*miniredis.Miniredis

	mu          sync.Mutex
	number, run int
	started     time.Time
	hooked      sync.Once
}

// New returns a server whose keys expire by the clock. It has been up for long,
// so that no Client waits for signs of a restart. Servers that one Client uses need different numbers.
func New(number int) *Server {
	s := &Server{Miniredis: miniredis.NewMiniRedis(), number: number, started: time.Now().AddDate(-1, 0, 0)}
	s.ClockTTL(true)
	return s
}

// Dial returns a connection in memory.
func (s *Server) Dial() (net.Conn, error) {
	conn, err := s.Miniredis.Dial()
	if err == nil {
		s.hooked.Do(func() { s.Server().SetPreHook(s.answerInfo) }) // there is no server before the first
	}
	return conn, err
}

func (s *Server) answerInfo(peer *server.Peer, command string, _ ...string) bool {
	if !strings.EqualFold(command, "info") {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	peer.WriteBulk(fmt.Sprintf("# Server\r\nrun_id:%s\r\nuptime_in_seconds:%d\r\nrole:master\r\nmaster_replid:%[1]s\r\nconnected_slaves:0\r\n"+
		"maxmemory_policy:noeviction\r\nmaxmemory:0\r\ncluster_enabled:0\r\n",
		s.runID(), time.Since(s.started)/time.Second))
	return true
}

// runID repeats from test to test. Each script's text names it, and miniredis keeps every text that it has compiled.
func (s *Server) runID() string { return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, s.number, s.run))) }

// Forget drops all data, and begins a new run. The caller keeps clients away
// meanwhile, and flushes the scripts.
func (s *Server) Forget() {
	s.FlushAll()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run, s.started = s.run+1, time.Now()
}
