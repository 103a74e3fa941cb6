package probe

import (
	"slices"
	"strings"

	"github.com/guard/guard/internal/slot"
)

// keysOfASlot bounds a reply. A slot with so many is taken to have one of ours among the rest.
const keysOfASlot = 1000

// AskForKeys returns the commands that show a node's keys in slots. Redis 7 shows them even in a slot that it does not serve; 8.8 does not.
func AskForKeys(slots *slot.Set) (commands [][]string) {
	for n := range slots.All {
		commands = append(commands, []string{"cluster", "getkeysinslot", decimal(n), decimal(keysOfASlot)})
	}
	return commands
}

// SlotsWithKeys takes the replies to AskForKeys, and returns the slots that have a key under the prefix.
func SlotsWithKeys[R Reply](slots *slot.Set, prefix string, replies []R) (found slot.Set, err error) {
	for n := range slots.All {
		reply, err := replies[0].Result()
		if err != nil {
			return found, err
		}
		keys := texts(reply)
		if len(keys) == keysOfASlot || slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, prefix) }) {
			found.Add(n, n)
		}
		replies = replies[1:]
	}
	return found, nil
}
