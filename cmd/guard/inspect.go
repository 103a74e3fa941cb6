package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/guard/guard"
)

// administer is use for a command that waits for no lock. It does not ride out an outage for ever.
func (c *connection) administer(f func(*guard.Client) error) error {
	return c.use(f, guard.MaxWait(15*time.Second))
}

func newList(server *connection) *cobra.Command {
	ls := &cobra.Command{Use: "ls [PATTERN]", Short: "List the locks that are held or awaited", Args: oneName(true),
		Example: "  guard ls 'deploy/*'\n  guard ls --json | jq -r '.[].name'"}
	asJSON := ls.Flags().Bool("json", false, "print JSON")
	ls.RunE = func(cmd *cobra.Command, args []string) error {
		matches, err := matcher(append(args, "*")[0])
		if err != nil {
			return err
		}
		return server.administer(func(client *guard.Client) error {
			var states []guard.State
			for state, err := range client.List(cmd.Context()) {
				if err != nil {
					return err
				}
				if matches(state.Name) {
					states = append(states, state)
				}
			}
			slices.SortFunc(states, func(a, b guard.State) int {
				return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.FlightKey, b.FlightKey))
			})
			locks, rows := []lockJSON{}, [][]string{{"NAME", "KIND", "HOLDERS", "WAITERS", "AGE", "HELD BY"}}
			for _, s := range states {
				row := []string{printable(quoted(s.Name)), kind(s), strconv.Itoa(len(s.Holders)), strconv.Itoa(len(s.Waiters)), "", ""}
				if s.FlightKey != "" {
					row[0] += " " + strconv.Quote(s.FlightKey)
				}
				if len(s.Holders) > 0 {
					row[4], row[5] = brief(s.Holders[0].Age), describeHolders(s)
				}
				locks, rows = append(locks, toJSON(s)), append(rows, row)
			}
			defer printMissing(os.Stderr, server.missing(cmd.Context(), client)) // apart from the list, which scripts read
			if *asJSON {
				return printJSON(locks)
			}
			printTable(rows)
			return nil
		})
	}
	return ls
}

func newShow(server *connection) *cobra.Command {
	show := &cobra.Command{Use: "show NAME", Short: "Show a lock's holders and waiters", Args: oneName(false),
		Example: "  guard show migrate", SuggestFor: []string{"inspect"}}
	asJSON := show.Flags().Bool("json", false, "print JSON")
	show.RunE = func(cmd *cobra.Command, args []string) error {
		return server.administer(func(client *guard.Client) error {
			state, err := client.Inspect(cmd.Context(), unquoted(args[0]))
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(toJSON(state))
			}
			fmt.Printf("%s: %s\n", printable(state.Name), kind(state))
			printEntries(state, slices.Concat(state.Holders, state.Waiters))
			printMissing(os.Stdout, state.Missing)
			return nil
		})
	}
	return show
}

func newBreak(server *connection) *cobra.Command {
	breakLock := &cobra.Command{Use: "break NAME", Short: "End a lock's current holds, and hand it to the next waiter",
		Args: oneName(false), Example: "  guard break migrate\n  guard break deploy --token \"$TOKEN\"   # only that hold, if it is still there"}
	token := breakLock.Flags().Int64("token", 0, "end only the hold that has this fencing token")
	asJSON := breakLock.Flags().Bool("json", false, "print the lock as it was, as JSON")
	breakLock.RunE = func(cmd *cobra.Command, args []string) error {
		return server.administer(func(client *guard.Client) error {
			state, err := client.Inspect(cmd.Context(), unquoted(args[0]))
			switch {
			case err != nil:
			case cmd.Flags().Changed("token"):
				state.Holders = slices.DeleteFunc(state.Holders, func(e guard.Entry) bool { return e.Token != *token })
				err = server.breakHolder(cmd.Context(), client, unquoted(args[0]), *token)
			case len(state.Holders) > 0:
				err = client.Break(cmd.Context(), unquoted(args[0]))
			}
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(toJSON(state))
			case len(state.Holders) == 0 && *token != 0:
				fmt.Printf("%s: nobody holds it with token %d\n", printable(state.Name), *token)
			case len(state.Holders) == 0:
				fmt.Printf("%s: nobody holds it\n", printable(state.Name))
			default:
				fmt.Printf("%s: broken; it was held by %s\n", printable(state.Name), describeHolders(state))
			}
			printMissing(os.Stdout, state.Missing)
			return nil
		})
	}
	return breakLock
}

// breakHolder limits the wait on a quorum, which may be unable to tell a holder's token while a server is missing.
func (c *connection) breakHolder(ctx context.Context, client *guard.Client, name string, token int64) error {
	const patience = 10 * time.Second
	if c.isQuorum() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	err := client.BreakHolder(ctx, name, token)
	if err != nil && ctx.Err() != nil {
		return exitError{status: exitUnreachable, err: fmt.Errorf(
			"the quorum has not confirmed the break of %s within %v; see guard health, or leave out --token to end any hold", printable(name), patience)}
	}
	return err
}

func kind(state guard.State) string {
	if state.Kind == guard.KindSemaphore {
		return fmt.Sprintf("%s(%d)", state.Kind, state.Limit)
	}
	return printable(cmp.Or(string(state.Kind), "free"))
}

func printEntries(state guard.State, entries []guard.Entry) {
	rows := [][]string{{"STATE", "OWNER", "HOST", "PID", "COUNT", "PERMITS", "TOKEN", "AGE", "LEFT", "LABEL"}}
	for i, e := range entries {
		status, token := "holds", strconv.FormatInt(e.Token, 10)
		if i >= len(state.Holders) {
			status, token = "waits", ""
		}
		if e.Candidate != "" {
			status += " (as " + printable(e.Candidate) + ")"
		}
		if e.Reading {
			status += " (read)"
		}
		if e.Callers > 1 {
			status += fmt.Sprintf(" (%d callers)", e.Callers)
		}
		for _, name := range e.WaitsFor {
			status += ", waits for " + strconv.Quote(name)
		}
		rows = append(rows, []string{status, printable(e.Owner), printable(e.Host), strconv.Itoa(e.PID),
			strconv.Itoa(e.Count), strconv.Itoa(e.Permits), token, brief(e.Age), brief(e.TimeLeft), printable(e.Label)})
	}
	if len(entries) > 0 {
		printTable(rows)
	}
}
