// Package loadtest has the tests with so many holds that they need a process of
// their own. Their goroutines would keep any other test from running for seconds.
package loadtest
