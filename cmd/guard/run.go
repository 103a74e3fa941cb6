package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/guard/guard"
)

func (j *job) run(client *guard.Client, server *connection) error {
	signals := catchSignals()
	waiting, interrupt := context.WithCancelCause(context.Background())
	defer interrupt(nil)
	stopWatching := j.watchWait(waiting, client, signals, interrupt)

	// Variables for each lock, so that nested runs of other names stay apart.
	lockID := fmt.Sprintf("%.8X", sha256.Sum256([]byte(server.prefix+"\x00"+j.name)))
	ownerVariable, tokenVariable := "GUARD_OWNER_"+lockID, "GUARD_TOKEN_"+lockID
	var result outcome
	var unconfirmed error
	inside := func(ctx context.Context, h hold) {
		stopWatching()
		if ctx.Err() != nil {
			return
		}
		expiries, stopLooking := h.watchExpiry(ctx)
		defer stopLooking()
		start, confirm := h.keepForMinHold(ctx)
		inherited := []string{fmt.Sprint("GUARD_TOKEN=", h.token), ownerVariable + "=" + cmp.Or(h.owner, processID(hostname(), os.Getpid()))}
		if server.isQuorum() {
			inherited = append(inherited, fmt.Sprint(tokenVariable, "=", h.token))
		}
		result = supervise(work{
			command: j.command, stop: j.stop, maxHold: j.maxHold,
			env:     slices.Concat(os.Environ(), server.environment(), inherited),
			signals: signals, expiries: expiries, lost: ctx.Done(), started: start,
		})
		unconfirmed = confirm(result.lost, signals)
	}
	err := j.throughPauses(waiting, func(j *job) error {
		if server.isQuorum() {
			return j.withQuorumLock(waiting, client, inheritedRun(ownerVariable, tokenVariable), inside)
		}
		return j.withLock(waiting, client, j.owner(waiting, client, os.Getenv(ownerVariable)), inside)
	})

	switch cause := context.Cause(waiting); {
	case cause != nil:
		return cause
	case unconfirmed != nil:
		return exitError{status: exitUnconfirmed, err: fmt.Errorf(
			"the command ended with status %d, but Redis has not confirmed --min-hold, so %s may be free sooner and the command may run again",
			result.exit.status, printable(j.name))}
	case errors.Is(err, guard.ErrBusy) && j.quiet:
		return exitError{status: int(j.busyStatus)}
	case errors.Is(err, guard.ErrBusy):
		return exitError{status: int(j.busyStatus), err: j.nameHolders(client, err)}
	case err != nil:
		return err
	case result.lost:
		return &guard.Error{Name: j.name, Kind: guard.ErrLost, Cause: errors.New("guard was stopped or starved until its lease was about to expire")}
	case result.timedOut:
		return exitError{status: exitTimedOut, err: fmt.Errorf("the command was ended after its --max-hold of %v", j.maxHold)}
	}
	return result.exit
}

// owner returns the enclosing run's id only while that holds the lock, or two
// commands that outlived it could enter together.
func (j *job) owner(ctx context.Context, client *guard.Client, inherited string) string {
	if inherited != "" {
		state, err := client.Inspect(ctx, j.name)
		if err != nil || holds(state, inherited) {
			return inherited // in doubt too, or this run could wait for its own parent
		}
	}
	return rand.Text()
}

func holds(state guard.State, owner string) bool {
	return slices.ContainsFunc(state.Holders, func(h guard.Entry) bool { return h.Owner == owner })
}

// enter is the WithLockContext of one kind of lock.
type enter func(context.Context, func(context.Context, struct{}) error, ...guard.Option) error

func (j *job) lock(client *guard.Client, read, write bool) enter {
	label := guard.Label(j.label)
	switch rw := guard.NewRWGuard(client, j.name, struct{}{}, label); {
	case j.semaphore:
		return guard.NewSemaphore(client, j.name, int(j.limit), struct{}{}, label, guard.Permits(int(j.permits))).WithLockContext
	case read:
		return rw.WithRLockContext
	case write:
		return rw.WithLockContext
	}
	return guard.New(client, j.name, struct{}{}, label).WithLockContext
}

// withLock takes the kind of lock that the flags ask for. As with flock, a
// plain run and --read wait for each other, although they are different kinds.
func (j *job) withLock(ctx context.Context, client *guard.Client, owner string, fn func(context.Context, hold)) error {
	if owner != "" {
		ctx = guard.WithOwner(ctx, owner)
	}
	began, wait, write := time.Now(), j.wait, j.write
	try := func(lock enter) error {
		var opts []guard.Option
		if j.waitLimited {
			opts = append(opts, guard.MaxWait(wait))
		}
		return lock(ctx, func(ctx context.Context, _ struct{}) error {
			token, _ := guard.Token(ctx, j.name)
			fn(ctx, hold{job: j, enter: lock, owner: owner, token: token})
			return nil
		}, opts...)
	}
	for {
		err := try(j.lock(client, j.read, write))
		if j.semaphore || !errors.Is(err, guard.ErrConflict) {
			return err
		}

		state, inspectErr := client.Inspect(ctx, j.name)
		wait = max(j.wait-time.Since(began), 0)
		switch {
		case inspectErr != nil:
			return inspectErr
		case !slices.Contains([]guard.Kind{"", guard.KindMutex, guard.KindRWLock}, state.Kind):
			return err
		case state.Kind != guard.KindMutex || !j.read && !j.write:
			write = j.write || state.Kind == guard.KindRWLock
		case owner != "" && holds(state, owner): // a nested run
			return try(j.lock(client, false, false))
		case j.waitLimited && wait == 0:
			return &guard.Error{Name: j.name, Kind: guard.ErrBusy}
		default:
			time.Sleep(100 * time.Millisecond) // there is no queue across kinds
		}
	}
}
