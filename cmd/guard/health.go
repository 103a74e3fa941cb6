package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/guard/guard"
)

func newHealth(server *connection) *cobra.Command {
	health := &cobra.Command{
		Use: "health", Short: "Say whether a free lock would be granted now", Args: cobra.NoArgs,
		Long: `Make a confirmed write on every master, but take no lock.

It exits with 0 if locks work, and otherwise says why not and exits as guard run
would: with 69 while Redis is out of reach or locks are paused. On a quorum,
locks work while a majority counts, and it names the servers that do not.`,
		Example: "  guard health || guard status",
	}
	ttl, asJSON := addHealthFlags(health)
	health.RunE = func(cmd *cobra.Command, _ []string) error {
		return server.use(func(client *guard.Client) error {
			err := client.Health(cmd.Context())
			report := healthJSON{OK: err == nil}
			if err != nil {
				report.Error = strings.TrimPrefix(explain(err), "guard: ")
			}
			switch {
			case *asJSON:
				report.Missing = missingToJSON(server.missing(cmd.Context(), client))
				return cmp.Or(err, printJSON(report))
			case err == nil:
				fmt.Println("ok")
				printMissing(os.Stdout, server.missing(cmd.Context(), client))
			}
			return err
		}, guard.TTL(time.Duration(*ttl)))
	}
	return health
}

func addHealthFlags(cmd *cobra.Command) (ttl *duration, asJSON *bool) {
	ttl = new(duration)
	*ttl = duration(defaultTTL)
	cmd.Flags().Var(ttl, "ttl", "answer for a lock with this TTL, which decides the pause after a restart")
	return ttl, cmd.Flags().Bool("json", false, "print JSON")
}

// missing returns the servers of a quorum that do not count, provided that a majority answers.
func (c *connection) missing(ctx context.Context, client *guard.Client) []guard.MissingServer {
	if !c.isQuorum() {
		return nil
	}
	state, _ := client.Inspect(ctx, "health") // any name will do
	return state.Missing
}
