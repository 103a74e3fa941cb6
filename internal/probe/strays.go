package probe

import (
	_ "embed"
	"fmt"

	"github.com/guard/guard/internal/slot"
)

//go:embed lua/strays.lua
var straysScript string

// Strays is the slots in which a node has keys although another shard serves them.
type Strays struct {
	Ours    slot.Set // it has a key under the prefix
	Perhaps slot.Set // it has others, which may be Interop's locks, or it hides some
}

// AskForStrays returns the command that looks for a node's keys in slots.
func AskForStrays(slots *slot.Set, prefix string) []string {
	return []string{"eval", straysScript, "0", prefix, slots.String()}
}

// ReadStrays takes the reply to AskForStrays.
func ReadStrays(slots *slot.Set, reply Reply) (Strays, error) {
	value, err := reply.Result()
	if err != nil {
		return Strays{}, err
	}
	parts := texts(value)
	if len(parts) != 3 {
		return Strays{}, fmt.Errorf("unexpected reply of type %T from a script", value)
	}
	found := Strays{Ours: slot.Parse(parts[0]), Perhaps: slot.Parse(parts[1])}
	if number(parts[2]) > 0 { // Redis 8.8 hides the keys in a slot that it does not serve, so they may be in any
		found.Perhaps = *slots
	}
	return found, nil
}
