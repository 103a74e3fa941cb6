package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/quorum"
)

// enclosingRun is what a run on a quorum inherits from one that holds the same lock.
type enclosingRun struct {
	process string // its processID; empty if there is none
	token   int64  // 0 if it is of a release that passes none on
}

func inheritedRun(ownerVariable, tokenVariable string) enclosingRun {
	token, _ := strconv.ParseInt(os.Getenv(tokenVariable), 10, 64)
	return enclosingRun{os.Getenv(ownerVariable), token}
}

// find returns the run's hold, or nil. It is unsure if the run seems to hold
// under another token, which Inspect has to guess until the holder has recorded it.
func (e enclosingRun) find(state guard.State) (hold *guard.Entry, unsure bool) {
	for _, h := range state.Holders {
		if h.Token == e.token {
			return &h, false
		}
		unsure = unsure || processID(h.Host, h.PID) == e.process
	}
	return nil, unsure
}

// withQuorumLock is withLock, but re-enters the enclosing run's hold for as long as there is one.
func (j *job) withQuorumLock(ctx context.Context, client *guard.Client, enclosing enclosingRun, fn func(context.Context, hold)) error {
	const recordedBy = 2 * time.Second // a holder records its token after 50 ms
	for began := time.Now(); enclosing.process != ""; time.Sleep(50 * time.Millisecond) {
		state, err := client.Inspect(ctx, j.name)
		if err != nil {
			return err
		}
		held, unsure := enclosing.find(state)
		switch {
		case held != nil:
			err = j.join(ctx, client, state.Kind, held, fn)
			passing := guard.NotRun(err) && (errors.Is(err, guard.ErrBusy) || errors.Is(err, guard.ErrUnavailable))
			if !passing || j.waitLimited && time.Since(began) >= j.wait {
				return err
			}
		case !unsure:
			return j.withLock(ctx, client, "", fn)
		case time.Since(began) >= recordedBy:
			return exitError{status: exitConflict, err: fmt.Errorf(
				"an enclosing guard run seems to hold %s, but has not passed on its token, so this run cannot re-enter", printable(j.name))}
		}
	}
	return j.withLock(ctx, client, "", fn)
}

// join takes the kind of lock that is held, as withLock does for a nested run on one server.
func (j *job) join(ctx context.Context, client *guard.Client, kind guard.Kind, held *guard.Entry, fn func(context.Context, hold)) error {
	readWrite := kind == guard.KindRWLock
	lock := j.lock(client, readWrite && j.read, readWrite)
	return lock(quorum.Join(ctx, held.Owner, held.Token), func(ctx context.Context, _ struct{}) error {
		fn(ctx, hold{job: j, enter: lock, token: held.Token})
		return nil
	}, guard.NoWait())
}

// processID stands in for an owner on a quorum.
func processID(host string, pid int) string { return fmt.Sprint(pid, "@", host) }

func hostname() string {
	name, _ := os.Hostname() // the library makes do without it too
	return name
}
