package wire

import (
	"errors"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
)

// ErrUnsuitable marks a server that can never serve locks through this client.
var ErrUnsuitable = errors.New("unsuitable Redis server")

var errMasterChanged = errors.New("the master changed during the call")

// unsent marks a failure that came before the call was written.
type unsent struct{ error }

func (e unsent) Unwrap() error { return e.error }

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
	return Denied(err) || errors.Is(err, ErrUnsuitable) || errors.Is(err, redis.ErrClosed) || WrongType(err)
}

// WrongType reports that a script met a key that it did not make.
func WrongType(err error) bool { return says(err, "wrongtype") }

func notRun(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial" || errors.As(err, new(unsent)) || redis.IsAuthError(err) || redis.IsPermissionError(err) ||
		redis.IsLoadingError(err) || redis.IsTryAgainError(err) || redis.IsClusterDownError(err)
}

// refused reports an answer that asking again will not change.
func refused(err error) bool {
	return redis.IsPermissionError(err) || unknownCommand(err) ||
		fromRedis(err) && strings.HasPrefix(err.Error(), "ERR") && !redis.IsMaxClientsError(err) && !Denied(err)
}

func fromRedis(err error) bool {
	return err != nil && errors.As(err, new(redis.Error))
}

// unknownCommand is how proxies, and servers that renamed it, refuse a command.
func unknownCommand(err error) bool {
	return says(err, "unknown command") || says(err, "unsupported command")
}

func says(err error, phrase string) bool {
	return fromRedis(err) && strings.Contains(strings.ToLower(err.Error()), phrase)
}
