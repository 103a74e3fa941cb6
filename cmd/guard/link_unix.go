//go:build unix

package main

import (
	"encoding/gob"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// guard sends its helper a plan and then orders, and gets reports, over a socket.
// Either learns of the other's death when the socket closes.
type (
	plan struct {
		Command []string
		Stop    stopping
		Expiry  instant
		Group   int // guard's process group
	}

	order struct {
		Sent   instant
		Signal syscall.Signal // to pass on
		Expiry instant        // the lease lasts at least until then
		End    bool           // send TERM, and later KILL
		Lost   bool           // so waiting for what cannot be killed protects nothing
	}

	// report is sent when the command has started, and when the work has ended.
	report struct {
		Leader  int
		Ended   bool
		Status  syscall.WaitStatus
		Errno   syscall.Errno // why it could not start
		Lapsed  bool          // the lease came near its expiry with no word from guard
		HadKeys bool          // the command had the terminal, and nothing from guard ended it
	}
)

// instant is a reading of a clock that processes share, and that nobody sets.
type instant time.Duration

func now() instant {
	var t unix.Timespec
	_ = unix.ClockGettime(sharedClock, &t) // it fails only for an unknown clock
	return instant(t.Nano())
}

// instantOf errs on the early side, if the process is stopped between its two readings.
func instantOf(t time.Time) instant { return now() + instant(time.Until(t)) }

func (i instant) left() time.Duration { return time.Duration(i - now()) }

// receive delivers messages until the socket closes.
func receive[T any](from *gob.Decoder) <-chan T {
	messages := make(chan T, 16)
	go func() {
		defer close(messages)
		for {
			var message T
			if from.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}

// catchSignals returns the signals that are passed on to a command.
func catchSignals() <-chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a message to a closed pipe must not be fatal
	signals := make(chan os.Signal, 8)
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(signals, s)
		}
	}
	return signals
}

func watchChildren() <-chan os.Signal {
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGCHLD)
	return changed
}

// reap tells seen of each child that has stopped or exited, and reports whether any is left.
func reap(seen func(pid int, status syscall.WaitStatus)) (anyLeft bool) {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil); {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return err == nil
		default:
			seen(pid, status)
		}
	}
}
