package conn

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/guard/guard/internal/timing"
)

// socket is a connection as go-redis sees it. It keeps the deadlines to itself,
// and stays open after an overdue reply, for Conn.Drain.
type socket struct {
	net.Conn
	deadline time.Time

	hurried  atomic.Bool // a caller is waiting on its own goroutine
	sent     bool        // some of its request is written,
	cutShort bool        // and the rest never will be
	replying bool        // the first of its reply has come
	overdue  atomic.Bool // or it has not come in time
	closed   atomic.Bool
}

// allow sets a deadline that is between least and most from now. Moving one may
// wake a thread, so the same one serves for as long as it fits.
func (s *socket) allow(now time.Time, least, most time.Duration) {
	if left := s.deadline.Sub(now); left < least || left > most {
		s.deadline = now.Add(most)
		_ = s.Conn.SetDeadline(s.deadline) // the request fails too
	}
}

func (s *socket) hurry(now time.Time) {
	s.sent, s.cutShort, s.replying = false, false, false
	s.hurried.Store(true)
	s.allow(now, timing.Inline/2, timing.Inline-lastLook)
}

// lastLook is for a reply that came in time, while this process was not running.
const lastLook = time.Millisecond

func (s *socket) Read(buffer []byte) (int, error) {
	n, err := s.Conn.Read(buffer)
	if !s.hurried.Load() {
		return n, err
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.allow(time.Now(), lastLook, lastLook)
		n, err = s.Conn.Read(buffer)
		s.overdue.Store(errors.Is(err, os.ErrDeadlineExceeded))
	}
	s.replying = s.replying || n > 0
	return n, err
}

func (s *socket) Write(request []byte) (int, error) {
	n, err := s.Conn.Write(request)
	if !s.hurried.Load() {
		return n, err
	}
	s.sent = s.sent || n > 0
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.cutShort = true
		s.overdue.Store(true)
	}
	return n, err
}

// awaitHangUp reports whether the server has answered, and then closed the connection.
// After QUIT it does that as soon as all that came before has run.
func (s *socket) awaitHangUp() bool {
	if !s.cutShort { // or QUIT would be taken for the rest of a command
		_, _ = io.WriteString(s.Conn, "*1\r\n$4\r\nQUIT\r\n") // the read fails too
	}
	n, err := io.Copy(io.Discard, s.Conn)
	return err == nil && (s.replying || n > 0)
}

func (s *socket) Close() error {
	s.closed.Store(true)
	if s.overdue.Load() {
		return nil
	}
	return s.Conn.Close()
}

func (*socket) SetDeadline(time.Time) error      { return nil }
func (*socket) SetReadDeadline(time.Time) error  { return nil }
func (*socket) SetWriteDeadline(time.Time) error { return nil }

// SyscallConn lets go-redis see before a request that the server has hung up.
func (s *socket) SyscallConn() (syscall.RawConn, error) {
	if raw, ok := s.Conn.(syscall.Conn); ok {
		return raw.SyscallConn()
	}
	return unchecked{}, nil
}

type unchecked struct{}

func (unchecked) Control(func(uintptr)) error    { return nil }
func (unchecked) Read(func(uintptr) bool) error  { return nil }
func (unchecked) Write(func(uintptr) bool) error { return nil }
