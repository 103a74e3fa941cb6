//go:build unix

package redistest

import "syscall"

// Freeze stops the process, which leaves its connections open and silent.
func (s *Server) Freeze() { s.signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal syscall.Signal) {
	if err := s.process.Process.Signal(signal); err != nil {
		s.t.Fatalf("%v", err)
	}
}
