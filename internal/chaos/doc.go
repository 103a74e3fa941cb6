// Package chaos has only tests. They run worker processes against real Redis
// servers, inject faults, and check the recorded history of every hold.
package chaos
