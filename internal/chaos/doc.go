// Package chaos has only tests. They run worker processes against real Redis
// servers, inject faults, and check the recorded history of every hold, store
// and Load. By default a few faults strike each deployment; chaos_test.go has
// the flags that ask for more.
package chaos
