package main

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptDescendants has the command die with guard, and its orphans come to
// guard. In a container nobody else may reap them, and the group would seem alive.
func adoptDescendants(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, the wait for them is only longer
}
