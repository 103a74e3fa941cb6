// Package simulation holds only tests. They run several clients' leases against
// the real Lua, on one goroutine and a virtual clock, over a network that delays,
// reorders, repeats and loses. Holds are re-entered, passed on, downgraded and
// broken by token. A seed decides everything, so a failure replays.
//
//	go test ./internal/simulation -run TestSeeds -seeds 1000000 -timeout 0
//	go test ./internal/simulation -run TestSeeds -first-seed 42 -seeds 1 -v
//
// The second prints every event. A single Redis never fails here: it keeps its data
// and its clock. Package chaos covers its restarts and failovers.
//
// TestQuorumSeeds takes the same flags, and runs a quarter of the seeds. It has
// package majority's claims on three to five servers, whose clocks differ. They
// go down, slow down, freeze, restart empty, and are cut off from some clients.
// One may have a stray key, or a clock that is far ahead. Calls may have a MinHold,
// which clients copy back.
package simulation
