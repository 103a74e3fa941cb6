package main

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
)

func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	for range 2 {
		if err := run(context.Background(), "redis://"+server.Addr()); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// inside
	// inside
	// march.pdf shared: false
	// inside
	// inside
	// march.pdf shared: true
}
