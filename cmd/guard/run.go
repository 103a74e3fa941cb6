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

	// One variable for each lock, so that nested runs of other names stay apart.
	variable := fmt.Sprintf("GUARD_OWNER_%.8X", sha256.Sum256([]byte(server.prefix+"\x00"+j.name)))
	var owner string // a quorum has none
	if !server.isQuorum() {
		owner = j.owner(waiting, client, os.Getenv(variable))
	} else if err := j.refuseNesting(waiting, client, os.Getenv(variable)); err != nil {
		return cmp.Or(context.Cause(waiting), err)
	}
	var result outcome
	var unconfirmed error
	err := j.withLock(waiting, client, owner, func(ctx context.Context, h hold) {
		stopWatching()
		if ctx.Err() != nil {
			return
		}
		expiries, stopProving := h.watchExpiry(ctx)
		defer stopProving()
		start, confirm := h.keepForMinHold(ctx)
		result = supervise(work{
			command: j.command, stop: j.stop, maxHold: j.maxHold,
			env:     slices.Concat(os.Environ(), server.environment(), []string{fmt.Sprint("GUARD_TOKEN=", h.token), variable + "=" + cmp.Or(owner, processID(hostname(), os.Getpid()))}),
			signals: signals, expiries: expiries, lost: ctx.Done(), started: start,
		})
		unconfirmed = confirm(result.lost, signals)
	})

	switch cause := context.Cause(waiting); {
	case cause != nil:
		return cause
	case unconfirmed != nil:
		return exitError{status: exitUnconfirmed, err: fmt.Errorf(
			"the command ended with status %d, but Redis has not confirmed --min-hold, so %s may be free sooner and the command may run again",
			result.exit.status, printable(j.name))}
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

// refuseNesting keeps a run on a quorum from waiting for the enclosing run, whose
// processID it has inherited. Nor may it just go ahead, since it could outlive that run.
func (j *job) refuseNesting(ctx context.Context, client *guard.Client, inherited string) error {
	if inherited == "" {
		return nil
	}
	state, err := client.Inspect(ctx, j.name)
	if slices.ContainsFunc(state.Holders, func(h guard.Entry) bool { return processID(h.Host, h.PID) == inherited }) {
		return exitError{status: exitConflict, err: fmt.Errorf(
			"an enclosing guard run holds %s, and a nested run cannot re-enter on a quorum; run the command without it", printable(j.name))}
	}
	return err
}

// processID stands in for an owner on a quorum. A token would not do, since
// Inspect has to guess a new one if a server is slow.
func processID(host string, pid int) string { return fmt.Sprint(pid, "@", host) }

func hostname() string {
	name, _ := os.Hostname() // the library makes do without it too
	return name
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
		asked := time.Now()
		return lock(ctx, func(ctx context.Context, _ struct{}) error {
			token, _ := guard.Token(ctx, j.name)
			fn(ctx, hold{job: j, client: client, enter: lock, owner: owner, token: token, asked: asked})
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
