package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/guard/guard"
)

func newHealth(server *connection) *cobra.Command {
	health := &cobra.Command{
		Use: "health", Short: "Say whether a free lock would be granted now", Args: cobra.NoArgs,
		Long: `Make a confirmed write on every master, but take no lock.

It exits with 0 if locks work, and otherwise says why not and exits as guard run
would: with 69 while Redis is out of reach or locks are paused.`,
		Example: "  guard health || echo not ready",
	}
	ttl := duration(defaultTTL)
	health.Flags().Var(&ttl, "ttl", "answer for a lock with this TTL, which decides the pause after a restart")
	health.RunE = func(cmd *cobra.Command, _ []string) error {
		return server.use(func(client *guard.Client) error {
			err := client.Health(cmd.Context())
			if err == nil {
				fmt.Println("ok")
			}
			return err
		}, guard.TTL(time.Duration(ttl)))
	}
	return health
}
