package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// stopping is how work is ended before a lease expires:
//
//	TERM ── KillAfter ── KILL ── Margin ── expiry
type stopping struct {
	KillAfter, Margin time.Duration
}

// notice is how long before a lease can expire the library must report a loss.
func (s stopping) notice() time.Duration {
	const shortest = 20 * time.Millisecond // that Notice accepts
	return max(s.KillAfter+s.Margin, shortest)
}

// planStop fits the notice into half of the TTL, which it raises unless the user chose it.
func planStop(ttl, killAfter time.Duration, ttlGiven, killAfterGiven bool) (time.Duration, stopping, error) {
	stop := stopping{KillAfter: killAfter, Margin: min(ttl/10, time.Second)}
	switch {
	case !killAfterGiven:
		stop.KillAfter = stop.Margin
	case !ttlGiven:
		ttl = max(ttl, 2*stop.notice())
	case killAfter+stop.Margin > ttl/2:
		least := min(killAfter*5/2, 2*(killAfter+time.Second))
		return 0, stop, fmt.Errorf("--kill-after %v needs a --ttl of at least %v, or none", killAfter, least)
	}
	return ttl, stop, nil
}

// work is a command to run under a lock that is held.
type work struct {
	command []string
	env     []string
	stop    stopping

	signals  <-chan os.Signal // to pass on
	expiries <-chan time.Time // each is a time before which the lease cannot expire
	lost     <-chan struct{}
	maxHold  time.Duration
	started  func()
}

// outcome is how work ended.
type outcome struct {
	exit     exitError
	timedOut bool // by --max-hold
	lost     bool // the lock was, or may have been, before the work ended
}

func cannotStart(program string, err error) exitError {
	missing := errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist)
	switch _, lookErr := exec.LookPath(program); {
	case missing && lookErr == nil:
		err = fmt.Errorf("%s: its interpreter was not found; check its #! line, which must not end in a carriage return", program)
	case missing && strings.Contains(program, " "):
		err = fmt.Errorf("%w; to run a line of shell, use -c", err)
	case errors.Is(err, syscall.ENOEXEC):
		err = fmt.Errorf("%w; a script needs a #! line", err)
	}
	if missing {
		return exitError{status: 127, err: err}
	}
	return exitError{status: 126, err: err}
}

// killedBy returns what a shell would report.
func killedBy(s syscall.Signal) exitError {
	return exitError{status: 128 + int(s), interrupted: s == syscall.SIGINT}
}

// after is time.After, except that 0 means never.
func after(d time.Duration) <-chan time.Time {
	if d == 0 {
		return nil
	}
	return time.After(d)
}
