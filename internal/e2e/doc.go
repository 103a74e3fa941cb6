// Package e2e tests the public API against servers: miniredis in simulated
// time, and redis-server processes that the tests start on loopback. It has
// only tests, in files named for the promise that they test. env_test.go has
// the helpers that they share.
package e2e
