package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/trust"
)

// Denied reports a bad password or a missing permission.
func Denied(err error) bool {
	if redis.IsAuthError(err) || redis.IsPermissionError(err) {
		return true
	}
	// These come as a plain ERR, and a script's is worded by version.
	return says(err, "acl failure in script") || says(err, "user executing the script can't") ||
		says(err, "without any password configured")
}

// Final reports an error that trying again will not cure.
func Final(err error) bool {
	return Denied(err) || errors.Is(err, trust.ErrUnsuitable) || errors.Is(err, redis.ErrClosed) || WrongType(err)
}

// WrongType reports that a script met a key that it did not make.
func WrongType(err error) bool { return says(err, "wrongtype") }

// notRun reports whether a server's error certainly came before the script.
func notRun(err error) bool {
	_, moved := redis.IsMovedError(err)
	return moved || unknownCommand(err) || redis.IsAuthError(err) || redis.IsPermissionError(err) ||
		redis.IsLoadingError(err) || redis.IsTryAgainError(err) || redis.IsClusterDownError(err)
}

// mayHaveRunMerged reports whether a merged script may have run despite its error, as when a proxy has given up on the reply.
func mayHaveRunMerged(err error) bool {
	return conn.FromRedis(err) && !notRun(err) && !Denied(err) && !says(err, "oom") &&
		!redis.HasErrorPrefix(err, "ASK ") && !redis.HasErrorPrefix(err, "CROSSSLOT")
}

// unknownCommand is how proxies, and servers that renamed it, refuse a command.
func unknownCommand(err error) bool {
	return says(err, "unknown command") || says(err, "unsupported command")
}

func says(err error, phrase string) bool {
	return conn.FromRedis(err) && strings.Contains(strings.ToLower(err.Error()), phrase)
}

// LastFailure returns why the latest survey of a key's master has failed, or nil. It does no I/O.
func (s *Sender) LastFailure(key string) error {
	m := s.single
	if s.cluster != nil {
		m = s.cluster.lastSeenWith(key)
	}
	if m == nil {
		return nil
	}
	if err := m.monitor.View().Err; err != nil {
		return m.explain(err)
	}
	return nil
}

// explain names the cause of errors that come from the wrong kind of server.
func (m *master) explain(err error) error {
	_, moved := redis.IsMovedError(err)
	closed := errors.Is(err, redis.ErrClosed) || errors.Is(err, context.Canceled)
	switch {
	case m.Closed():
		return redis.ErrClosed
	case closed && m.cluster != nil: // the cluster client has dropped this node, and not the user the cluster
		m.cluster.reload()
		return trust.ErrMasterChanged
	case errors.Is(err, conn.ErrOtherServer):
		return trust.ErrMasterChanged
	case moved && m.cluster == nil:
		return fmt.Errorf("%w: it is part of a cluster, which needs a cluster client: %w", trust.ErrUnsuitable, err)
	case unknownCommand(err): // its text repeats the arguments, which may be a password
		return fmt.Errorf("%w: it does not run scripts", trust.ErrUnsuitable)
	case says(err, "db index is out of range"):
		return fmt.Errorf("%w: %w", trust.ErrUnsuitable, err)
	case errors.Is(err, io.EOF) && !m.Answered():
		return fmt.Errorf("the server hangs up without an answer: it may expect TLS, "+
			"or be a proxy such as twemproxy, which go-redis cannot use; connect to Redis itself: %w", err)
	}
	return err
}
