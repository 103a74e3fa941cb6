package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/guard/guard"
)

const defaultTTL = 30 * time.Second

// job is one guard run.
type job struct {
	name    string
	command []string
	label   string

	wait, ttl, minHold, maxHold time.Duration
	waitLimited, quiet          bool
	busyStatus                  count
	stop                        stopping

	read, write, semaphore bool
	limit, permits         count
}

// flock's long names for guard's flags.
var flockNames = map[string]string{"nonblock": "no-wait", "nonblocking": "no-wait", "nb": "no-wait", "timeout": "wait", "shared": "read"}

func newRun(server *connection) *cobra.Command {
	j := job{ttl: defaultTTL, busyStatus: exitBusy, permits: 1}
	run := &cobra.Command{
		Use:   "run NAME [flags] -- COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Run a command while holding a lock, and renew the lock until it exits.

The command gets guard's stdio and signals, and the fencing token in GUARD_TOKEN.
A guard run of the same name inside it re-enters, except on a quorum. If the lock
is lost, the command and its descendants get TERM and then KILL, before the lease
runs out.

A duration is a number of seconds, or has a unit: 500ms, 5m, 1h30m, 1d.`,
		Example: `  guard run migrate --wait 5m -- ./migrate up
  guard run nightly --no-wait --min-hold 10m -- ./report   # once, on one of many hosts
  guard run encode --limit 4 -- ffmpeg -i in.mov out.mp4
  guard run -n backup -c 'pg_dump app | gzip >app.gz'      # as with flock`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := j.readArguments(cmd, args); err != nil {
				return withUsage(cmd, err)
			}
			if help, _ := cmd.Flags().GetBool("help"); help {
				return cmd.Help()
			}
			if err := cmp.Or(server.readVariables(), j.checkFlags(cmd, server)); err != nil {
				return err
			}
			if _, err := exec.LookPath(j.command[0]); err != nil {
				return cannotStart(j.command[0], err)
			}
			return server.use(func(client *guard.Client) error { return j.run(client, server) },
				guard.TTL(j.ttl), guard.Notice(j.stop.notice()), guard.Logger(j.logger()))
		},
	}
	run.SetFlagErrorFunc(withUsage)
	j.addFlags(run)
	return run
}

func withUsage(cmd *cobra.Command, err error) error {
	return advised{err, "usage: guard " + cmd.Use}
}

func (j *job) logger() *slog.Logger {
	if j.quiet {
		return slog.New(slog.DiscardHandler)
	}
	return newLogger()
}

func (j *job) addFlags(run *cobra.Command) {
	flags := run.Flags()
	flags.SetInterspersed(false) // the command's flags are its own
	acceptAliases(flags.SetNormalizeFunc, flockNames)
	flags.VarP((*duration)(&j.wait), "wait", "w", "give up after this long (default: never)")
	flags.BoolP("no-wait", "n", false, "wait for no holder; with --min-hold, sit out a pause of Redis for up to a minute")
	flags.BoolVarP(&j.quiet, "quiet", "q", false, "say nothing of a wait, a busy lock or a warning")
	flags.VarP(&j.busyStatus, "conflict-exit-code", "E", "exit with `N` if the lock is busy")
	flags.StringP("command", "c", "", "run this `text` with the shell")
	flags.Var((*duration)(&j.ttl), "ttl", "how long the lock outlives a crash")
	flags.Var((*duration)(&j.minHold), "min-hold", "keep the lock for this long after the command starts")
	flags.Var((*duration)(&j.maxHold), "max-hold", "end the command after this long (default: never)")
	flags.Var((*duration)(&j.stop.KillAfter), "kill-after", "time between TERM and KILL (default: a tenth of the TTL, at most 1s)")
	flags.Var(&j.limit, "limit", "be a semaphore with `N` permits")
	flags.Var(&j.permits, "permits", "take `N` of the semaphore's permits")
	flags.BoolVarP(&j.read, "read", "s", false, "share the lock with other readers")
	flags.BoolVar(&j.write, "write", false, "be the writer of a read-write lock")
	flags.BoolP("exclusive", "x", false, "be the only holder, which is the default")
	flags.StringVar(&j.label, "label", "", "text for guard show (default: the command's name)")

	// The rest of flock's, to be accepted or explained.
	for name, short := range map[string]string{"e": "e", "close": "o", "unlock": "u", "no-fork": "F"} {
		flags.BoolP(name, short, false, "")
		flags.Lookup(name).Hidden = true
	}
}

// acceptAliases is generic only to avoid naming pflag's types, which would make it a direct dependency.
func acceptAliases[Flags any, Name ~string](install func(func(Flags, string) Name), aliases map[string]string) {
	install(func(_ Flags, name string) Name { return Name(cmp.Or(aliases[name], name)) })
}

// readArguments takes the name, any flags after it, and the command.
func (j *job) readArguments(cmd *cobra.Command, args []string) error {
	flags := cmd.Flags()
	// After a leading --, an empty $NAME must not make a name of the command.
	if len(args) == 0 || flags.ArgsLenAtDash() == 0 && (len(args) < 2 || args[1] != "--") {
		return errors.New("the lock's name is missing")
	}
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	j.name, j.command = unquoted(args[0]), flags.Args()
	if err := cmp.Or(notRedisURL("the lock's name", j.name), notRedisURL("the label", j.label)); err != nil {
		return err
	}
	script, _ := flags.GetString("command")
	switch help, _ := flags.GetBool("help"); {
	case help:
	case flags.Changed("unlock"), flags.Changed("no-fork"):
		return errors.New("flock's -u and -F have no meaning here: guard stays to renew the lock, and releases it when the command ends")
	case flags.Changed("command") && len(j.command) > 0:
		return errors.New("-c takes the whole command as one argument, so quote it")
	case strings.TrimSpace(script) != "":
		j.command = inShell(script)
	case len(j.command) == 0:
		return errors.New("the command is missing")
	case flags.ArgsLenAtDash() != 0 && slices.Contains(j.command, "--"):
		return errors.New("more than one word comes before --: quote a name that has spaces, or put -- before the command")
	}
	return nil
}

func inShell(script string) []string {
	if runtime.GOOS == "windows" {
		return []string{cmp.Or(os.Getenv("ComSpec"), "cmd"), "/C", script}
	}
	return []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", script}
}

// checkFlags refuses what contradicts itself, and fills in the defaults that depend on other flags.
func (j *job) checkFlags(cmd *cobra.Command, server *connection) (err error) {
	given := cmd.Flags().Changed
	for _, pair := range [][2]string{
		{"no-wait", "wait"}, {"read", "write"}, {"read", "exclusive"}, {"read", "e"},
		{"limit", "read"}, {"limit", "write"}, {"limit", "exclusive"}, {"limit", "e"},
	} {
		if given(pair[0]) && given(pair[1]) {
			return fmt.Errorf("--%s and --%s cannot be used together", pair[0], pair[1])
		}
	}
	noWait, _ := cmd.Flags().GetBool("no-wait")
	j.waitLimited, j.semaphore = noWait || given("wait"), given("limit")
	switch {
	case bool(server.interop) && (j.semaphore || j.read || j.write):
		return errors.New("--interop shares only plain locks, so --limit, --read and --write would not exclude them")
	case server.isQuorum() && (j.semaphore || given("permits")):
		return errors.New("--limit and --permits do not work on a quorum; give one Redis URL for a semaphore")
	case given("permits") && !j.semaphore:
		return errors.New("--permits needs --limit, which says how many there are")
	case j.busyStatus > 255:
		return errors.New("-E takes an exit status from 0 to 255")
	}
	if !given("label") {
		j.label = filepath.Base(j.command[0]) // its arguments may be secret
	}
	j.ttl, j.stop, err = planStop(j.ttl, j.stop.KillAfter, given("ttl"), given("kill-after"))
	return err
}
