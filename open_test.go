package guard_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func ExampleOpen() {
	server, err := miniredis.Run() // stands for your Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	client, err := guard.Open("redis://"+server.Addr(), guard.Replicas(0), guard.RestartGrace(0))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer client.Close()

	stock := guard.New(client, "stock:42", &Warehouse{Items: 5})
	fmt.Println(stock.WithLock(context.Background(), func(w *Warehouse) error { return w.Reserve(3) }))
	// Output: <nil>
}

func TestOpenRefusesABadURLOrOptionAtOnce(t *testing.T) {
	const one, three = "redis://:s3cret@127.0.0.1:1", "127.0.0.1:1 127.0.0.1:2 127.0.0.1:3"
	for _, c := range []struct {
		cause, url string
		option     guard.ClientOption
	}{
		{"empty", "", guard.Prefix("a")},
		{"percent-encoded", "redis://:s3cret#@127.0.0.1:1", guard.Prefix("a")},
		{"pool_size", one + "?pool_size=99999999999", guard.Prefix("a")},
		{"TTL", one, guard.TTL(0)},
		{"nil", one, nil},
		{"Interop", three, guard.Interop()},
	} {
		client, err := guard.Open(c.url, c.option)
		require.ErrorIs(t, err, guard.ErrInvalid)
		require.ErrorContains(t, err, c.cause)
		assert.NotContains(t, err.Error(), "s3cret")
		assert.Nil(t, client)
	}
}
