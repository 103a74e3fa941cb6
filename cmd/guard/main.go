// Command guard is flock(1) for a fleet: it runs a command under a Redis lock,
// and lists, shows and breaks locks. See docs/cli.md, or guard --help.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/guard/guard"
)

// From sysexits.h, which few commands use for themselves.
const (
	exitUsage       = 64
	exitConflict    = 65
	exitUnreachable = 69
	exitUnconfirmed = 74
	exitBusy        = 75
	exitLost        = 76
	exitDenied      = 77

	exitTimedOut = 124 // as with timeout(1)
)

const about = `guard runs a command under a lock in Redis, and inspects such locks.

Redis URLs:
  redis://user:password@host:6379/0                        or valkey://, or host:port
  rediss://host:6379                                       or valkeys://, for TLS
  redis://host:26379/0?master_name=main&addr=host2:26379   Sentinel
  redis+cluster://host:6379?addr=host2:6379                Cluster

REDISCLI_AUTH gives the password where the URL has none.

For a quorum of three or more independent servers, give --redis once for each, or
put their URLs in GUARD_REDIS_URL with spaces between them.

Exit status: the command's own, 128+n after signal n, or
  64 bad usage           74 --min-hold unconfirmed   77 denied           126 cannot execute
  65 name in conflict    75 lock busy                124 --max-hold up   127 not found
  69 Redis unreachable   76 lock lost`

// exitError ends the program with a status, and a message if err is not nil.
type exitError struct {
	status int
	err    error

	interrupted bool // by SIGINT
	unseen      bool // guard's own process group did not get it
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

func main() {
	serveIfHelper()
	logging.Disable() // its failures reach us as errors
	root := newRoot()
	failed, err := root.ExecuteC()
	if err != nil && failed == root { // as when flock was simply replaced by guard
		err = withSuggestions(err, "to run a command under a lock: guard run NAME -- COMMAND")
	}
	status := conclude(err)
	if exit, ok := as[exitError](err); ok && exit.interrupted {
		passOnInterrupt(exit.unseen)
	}
	os.Exit(status)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "guard", Long: about, Version: version(), SilenceErrors: true, SilenceUsage: true,
		Example: "  guard run migrate -- ./migrate up\n  guard ls\n  guard show migrate\n  guard status",
	}
	root.Flags().BoolP("version", "V", false, "print the version")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	var server connection
	server.addFlags(root)
	root.AddCommand(newRun(&server), newList(&server), newShow(&server), newBreak(&server), newHealth(&server), newStatus(&server))
	checkHelpTopics(root)
	return root
}

// checkHelpTopics makes an unknown topic an error of ours. Cobra would print it as it was typed.
func checkHelpTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"}) // it has just been added
	help.Args = func(_ *cobra.Command, topic []string) error {
		if _, _, err := root.Find(topic); err != nil {
			return withSuggestions(err, "see guard --help")
		}
		return nil
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

var errReported = errors.New("the output has said so")

// reported marks an error that decides the exit status, and is not to be printed again.
func reported(err error) error {
	if err == nil {
		return nil
	}
	return errors.Join(err, errReported)
}

// conclude prints err, and returns the exit status for it.
func conclude(err error) int {
	status := exitUsage
	switch exit, decided := as[exitError](err); {
	case err == nil:
		return 0
	case errors.Is(err, guard.ErrLost):
		status = exitLost
	case decided:
		status, err = exit.status, exit.err
	case errors.Is(err, guard.ErrBusy):
		status = exitBusy
	case errors.Is(err, guard.ErrUnavailable):
		status = exitUnreachable
	case errors.Is(err, guard.ErrDenied):
		status = exitDenied
	case errors.Is(err, guard.ErrConflict), errors.Is(err, guard.ErrDeadlock):
		status = exitConflict
	}
	if err != nil && !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, explain(err))
	}
	return status
}

func as[E error](err error) (target E, ok bool) {
	ok = errors.As(err, &target)
	return target, ok
}
