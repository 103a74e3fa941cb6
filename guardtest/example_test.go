package guardtest_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

func ExampleNewQuorum() {
	var t *testing.T // the test's own

	synctest.Test(t, func(t *testing.T) {
		client := guardtest.NewQuorum(t, 3)

		guardtest.Down(t, client, 0) // the other two are a majority
		lease, err := guard.NewMutex(client, "job").Lock(t.Context())
		if err != nil {
			t.Fatal(err)
		}

		guardtest.Down(t, client, 1)
		<-lease.Context().Done()
		if err := lease.Unlock(); !errors.Is(err, guard.ErrLost) {
			t.Errorf("Unlock returned %v, want ErrLost", err)
		}
	})
}
