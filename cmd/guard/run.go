package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/timing"
)

const defaultTTL = 30 * time.Second

// job is one guard run.
type job struct {
	name    string
	command []string

	wait, ttl, minHold time.Duration
	waitLimited        bool
	noWait             bool
	read, write        bool
	limit              int
	semaphore          bool
	label              string
}

func newRun(server *connection) *cobra.Command {
	var j job
	run := &cobra.Command{
		Use:   "run NAME [flags] -- COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Run a command while holding a lock, and renew the lock until it exits.

The command gets guard's stdio and signals, and the fencing token in GUARD_TOKEN.
A guard run of the same name inside it re-enters. If the lock is lost, its process
group gets TERM and then KILL, before anyone else can get the lock.`,
		Example: `  guard run migrate --wait 5m -- ./migrate up
  guard run nightly --no-wait --min-hold 10m -- ./report   # once, on one of many hosts
  guard run encode --limit 4 -- ffmpeg -i in.mov out.mp4
  guard run dataset --read -- ./export`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("usage: guard " + cmd.Use)
			}
			j.name, j.command = args[0], args[1:]
			j.waitLimited, j.semaphore = j.noWait || cmd.Flags().Changed("wait"), cmd.Flags().Changed("limit")
			if err := server.readVariables(); err != nil {
				return err
			}
			if bool(server.interop) && (j.semaphore || j.read || j.write) {
				return errors.New("--interop shares only plain locks, so --limit, --read and --write would not exclude them")
			}
			if !cmd.Flags().Changed("label") {
				j.label = filepath.Base(j.command[0]) // its arguments may be secret
			}
			if _, err := exec.LookPath(j.command[0]); err != nil {
				return cannotStart(err)
			}
			return server.use(func(client *guard.Client) error { return j.run(client, server) })
		},
	}
	run.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return fmt.Errorf("%w\nusage: guard %s", err, cmd.Use) })
	flags := run.Flags()
	flags.DurationVar(&j.wait, "wait", 0, "give up after this long (default: never)")
	flags.BoolVar(&j.noWait, "no-wait", false, "give up after one try")
	flags.DurationVar(&j.ttl, "ttl", 30*time.Second, "how long the lock outlives a crash")
	flags.DurationVar(&j.minHold, "min-hold", 0, "keep the lock for this long after the command starts")
	flags.IntVar(&j.limit, "limit", 0, "admit up to `N` holders")
	flags.BoolVar(&j.read, "read", false, "share the lock with other readers")
	flags.BoolVar(&j.write, "write", false, "be the writer of a read-write lock")
	flags.StringVar(&j.label, "label", "", "text for guard show (default: the command's name)")
	run.MarkFlagsMutuallyExclusive("wait", "no-wait")
	run.MarkFlagsMutuallyExclusive("limit", "read", "write")
	return run
}

func (j *job) run(client *guard.Client, server *connection) error {
	signals := make(chan os.Signal, 8)
	for _, s := range passedOn {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(signals, s)
		}
	}
	waiting, interrupt := context.WithCancelCause(context.Background())
	defer interrupt(nil)
	stopWatching := j.watchWait(waiting, client, signals, interrupt)

	// One variable for each lock, so that nested runs of other names stay apart.
	variable := fmt.Sprintf("GUARD_OWNER_%.8X", sha256.Sum256([]byte(server.prefix+"\x00"+j.name)))
	owner := j.owner(waiting, client, os.Getenv(variable))
	err := j.withLock(waiting, client, owner, func(ctx context.Context, _ struct{}) error {
		if stopWatching(); ctx.Err() != nil {
			return nil
		}
		token, _ := guard.Token(ctx, j.name)
		command := exec.Command(j.command[0], j.command[1:]...)
		command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
		command.Env = slices.Concat(os.Environ(), server.environment(), []string{fmt.Sprint("GUARD_TOKEN=", token), variable + "=" + owner})
		return supervise(command, signals, ctx.Done(), timing.DefaultNotice(j.ttl)/2)
	})
	if cause := context.Cause(waiting); cause != nil {
		return cause
	}
	if failure, ok := as[*guard.Error](err); ok {
		failure.Result = nil // how the command took its TERM is of no interest
	}
	return err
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

// withLock takes the kind of lock that the flags ask for. As with flock, a
// plain run and --read wait for each other, although they are different kinds.
func (j *job) withLock(ctx context.Context, client *guard.Client, owner string, fn func(context.Context, struct{}) error) error {
	ctx = guard.WithOwner(ctx, owner)
	began, wait, write := time.Now(), j.wait, j.write
	for {
		opts := []guard.Option{guard.TTL(j.ttl), guard.MinHold(j.minHold), guard.Label(j.label)}
		if j.waitLimited {
			opts = append(opts, guard.MaxWait(wait))
		}
		with := guard.New(client, j.name, struct{}{}).WithLockContext
		switch rw := guard.NewRWGuard(client, j.name, struct{}{}); {
		case j.semaphore:
			with = guard.NewSemaphore(client, j.name, j.limit, struct{}{}).WithLockContext
		case j.read:
			with = rw.WithRLockContext
		case write:
			with = rw.WithLockContext
		}
		err := with(ctx, fn, opts...)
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
		case holds(state, owner): // a nested run
			return guard.New(client, j.name, struct{}{}).WithLockContext(ctx, fn, opts...)
		case j.waitLimited && wait == 0:
			return &guard.Error{Name: j.name, Kind: guard.ErrBusy}
		default:
			time.Sleep(100 * time.Millisecond) // there is no queue across kinds
		}
	}
}

// watchWait ends the wait on a signal, and on a terminal says whom it is for.
func (j *job) watchWait(ctx context.Context, client *guard.Client, signals <-chan os.Signal, interrupt context.CancelCauseFunc) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&fs.ModeCharDevice != 0 {
		time.AfterFunc(300*time.Millisecond, func() {
			if state, err := client.Inspect(ctx, j.name); err == nil && len(state.Holders) > 0 && ctx.Err() == nil {
				fmt.Fprintf(os.Stderr, "guard: waiting for %s, held by %s\n", printable(j.name), describeHolders(state))
			}
		})
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		select {
		case s := <-signals:
			interrupt(killedBy(s.(syscall.Signal)))
		case <-ctx.Done():
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func describeHolders(state guard.State) string {
	if state.Kind == guard.KindForeign {
		return "another library"
	}
	first := state.Holders[0]
	text := strings.TrimSpace(fmt.Sprintf("%s pid %d %s", printable(first.Host), first.PID, printable(first.Label)))
	if others := len(state.Holders) - 1; others > 0 {
		text += fmt.Sprintf(" and %d more", others)
	}
	return text
}

func cannotStart(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{status: 127, err: err}
	}
	return exitError{status: 126, err: err}
}

// killedBy returns what a shell would report.
func killedBy(s syscall.Signal) exitError {
	return exitError{status: 128 + int(s), interrupted: s == syscall.SIGINT}
}
