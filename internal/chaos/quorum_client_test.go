//go:build unix

package chaos

import "github.com/guard/guard"

func init() { newQuorumClient = guard.NewQuorumClient }
