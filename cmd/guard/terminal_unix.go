//go:build unix

package main

import (
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// terminal is guard's controlling terminal, which only one process group at a
// time may read.
type terminal struct {
	fd   int // negative if there is none
	home int // guard's process group
	lent bool
}

func openTerminal(home int) *terminal {
	fd, _ := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	return &terminal{fd: fd, home: home}
}

// lendAtStart reports whether the command should start in the foreground. In a
// pipeline it gets there only if it asks, since a pager may need the terminal.
func (t *terminal) lendAtStart() bool {
	t.lent = t.isHome(0) && t.isHome(1)
	return t.lent
}

func (t *terminal) isHome(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && group == t.home
}

// lend puts a group in the foreground, if guard is there.
func (t *terminal) lend(group int) bool {
	lent := t.isHome(t.fd) && unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) == nil
	t.lent = t.lent || lent
	return lent
}

// takeBack leaves the terminal to a shell that took it when guard was stopped or killed.
func (t *terminal) takeBack(from int) {
	group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	if err == nil && (group == from || t.lent && syscall.Kill(-group, 0) != nil) {
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, t.home) // it may have hung up
	}
}

// passOnInterrupt makes Ctrl-C stop a script that called guard. A shell goes on
// unless it got the signal itself, and its child died of it.
func passOnInterrupt(toOwnGroup bool) {
	if openTerminal(syscall.Getpgrp()).fd < 0 {
		return
	}
	target := syscall.Getpid()
	if toOwnGroup {
		target = -syscall.Getpgrp()
	}
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(target, syscall.SIGINT)
	time.Sleep(100 * time.Millisecond) // for it to arrive
}
