package owner

import (
	"runtime"
	"sync"

	"github.com/petermattis/goid"
)

// goroutineID returns the calling goroutine's id, which is never reused.
func goroutineID() int64 {
	if fastIDIsRight() {
		return goid.Get()
	}
	return idFromStack()
}

// goid reads the id at a fixed offset in the runtime's memory. With a Go
// release that it doesn't know, that could make all goroutines one owner.
var fastIDIsRight = sync.OnceValue(func() bool { return goid.Get() == idFromStack() })

func idFromStack() int64 {
	var trace [64]byte
	return goid.ExtractGID(trace[:runtime.Stack(trace[:], false)])
}
