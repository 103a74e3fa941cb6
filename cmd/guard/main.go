// Command guard is flock(1) for a fleet: it runs a command under a Redis lock,
// and lists, shows and breaks locks. See docs/cli.md, or guard --help.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/guard/guard"
)

// From sysexits.h, which few commands use for themselves.
const (
	exitUsage       = 64
	exitConflict    = 65
	exitUnreachable = 69
	exitBusy        = 75
	exitLost        = 76
	exitDenied      = 77
)

const about = `guard runs a command under a lock in Redis, and inspects such locks.

Redis URLs:
  redis://user:password@host:6379/0                      rediss:// for TLS
  redis://host:26379/0?master_name=main&addr=host2:26379   Sentinel
  redis+cluster://host:6379?addr=host2:6379              Cluster

Exit status: the command's own, 128+n after signal n, or
  64 bad usage            69 Redis unreachable   76 lock lost   126 cannot execute
  65 name in conflict     75 lock busy           77 denied      127 not found`

// exitError ends the program with a status, and a message if err is not nil.
type exitError struct {
	status int
	err    error

	interrupted bool // by SIGINT
	unseen      bool // guard's own process group did not get it
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

func main() {
	logging.Disable() // its failures reach us as errors
	err := newRoot().Execute()
	status := report(err)
	if exit, ok := as[exitError](err); ok && exit.interrupted {
		passOnInterrupt(exit.unseen)
	}
	os.Exit(status)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "guard", Long: about, SilenceErrors: true, SilenceUsage: true,
		Example: "  guard run migrate -- ./migrate up\n  guard ls\n  guard show migrate",
	}
	var server connection
	server.addFlags(root)
	root.AddCommand(newRun(&server), newList(&server), newShow(&server), newBreak(&server), newHealth(&server), newReaper())
	return root
}

// report prints err, and returns the exit status for it.
func report(err error) int {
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
	if err != nil {
		fmt.Fprintln(os.Stderr, explain(err))
	}
	return status
}

func as[E error](err error) (target E, ok bool) {
	ok = errors.As(err, &target)
	return target, ok
}
