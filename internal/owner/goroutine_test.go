package owner

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBothWaysOfReadingTheIDAgreeAndTellGoroutinesApart(t *testing.T) {
	var seen sync.Map
	var group sync.WaitGroup
	for range 100 {
		group.Go(func() {
			assert.Equal(t, idFromStack(), goroutineID())
			_, again := seen.LoadOrStore(idFromStack(), true)
			assert.False(t, again)
		})
	}
	group.Wait()
}
