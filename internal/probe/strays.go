package probe

import (
	_ "embed"
	"slices"
	"strings"

	"github.com/guard/guard/internal/slot"
)

//go:embed lua/hidden.lua
var hiddenScript string

// keysOfASlot bounds a reply. A slot with so many is taken to have one of ours among the rest.
const keysOfASlot = 1000

// Strays is the slots in which a node has keys although another shard serves them.
type Strays struct {
	Ours    slot.Set // it has a key under the prefix
	Perhaps slot.Set // it has others, which may be Interop's locks, or it hides some
}

// AskForStrays returns the commands that show a node's keys in slots.
// Redis 8.8 hides those in a slot that it does not serve, so that they can only be counted.
func AskForStrays(slots *slot.Set) (commands [][]string) {
	for n := range slots.All {
		commands = append(commands, []string{"cluster", "getkeysinslot", decimal(n), decimal(keysOfASlot)})
	}
	return append(commands, []string{"eval", hiddenScript, "0"})
}

// ReadStrays takes the replies to AskForStrays. With an error, it returns what it had found before that.
func ReadStrays[R Reply](slots *slot.Set, prefix string, replies []R) (found Strays, err error) {
	for n := range slots.All {
		reply, err := replies[0].Result()
		if err != nil {
			return found, err
		}
		keys := texts(reply)
		if len(keys) == keysOfASlot || slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, prefix) }) {
			found.Ours.Add(n, n)
		} else if len(keys) > 0 {
			found.Perhaps.Add(n, n)
		}
		replies = replies[1:]
	}
	reply, err := replies[0].Result()
	if hidden, _ := reply.(int64); hidden > 0 {
		found.Perhaps = *slots
	}
	return found, err
}
