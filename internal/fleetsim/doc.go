// Package fleetsim searches the whole client for broken promises. For each seed
// it makes a deployment in the model of package simredis, runs real Clients on it
// through guard's public API, strikes faults, and checks what the callers saw.
//
//	go test ./internal/fleetsim -v -run TestSeeds -timeout 0 -seeds 20000
//	go test ./internal/fleetsim -v -run TestSeeds -replay 17
//
// The faults are in the table in faults.go, and the excuses in excuses.go.
package fleetsim
