//go:build unix

package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// family is the command and its descendants. One goroutine both reaps and
// signals them, so the leader's id is its own until exited is set.
type family struct {
	leader int // the command's id, and its process group's
	status syscall.WaitStatus
	exited bool
	named  bool // by nameSurvivors
}

// process is an entry in the system's process table.
type process struct {
	pid, parent, group int
	name               string
	born               string // tells it from a later process with the same id
}

func (p process) is(other process) bool { return p.pid == other.pid && p.born == other.born }

func (f *family) start(words []string, foreground bool) error {
	command := exec.Command(words[0], words[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: foreground}
	dieWithParent(command.SysProcAttr)
	if err := command.Start(); err != nil {
		return err
	}
	f.leader = command.Process.Pid
	return nil
}

// reap notes what has become of the leader, and reports whether anyone is left.
func (f *family) reap() (anyLeft bool) {
	anyLeft = reap(func(pid int, status syscall.WaitStatus) {
		if pid == f.leader && !f.exited {
			f.status, f.exited = status, !status.Stopped()
		}
	})
	return anyLeft || !canListProcesses() && syscall.Kill(-f.leader, 0) == nil
}

func (f *family) wantsTerminal() bool {
	return f.status.Stopped() && (f.status.StopSignal() == syscall.SIGTTIN || f.status.StopSignal() == syscall.SIGTTOU)
}

func (f *family) resume() {
	f.status = 0
	_ = syscall.Kill(-f.leader, syscall.SIGCONT)
}

func (f *family) signalLeader(s syscall.Signal) {
	if !f.exited {
		_ = syscall.Kill(f.leader, s) // it may belong to another user
	}
}

// signalAll sends s once to each descendant, or to the command's group where they cannot be listed.
func (f *family) signalAll(s syscall.Signal) {
	// A signal to the group misses no fork, but once the leader is reaped its id may be reused.
	byGroup := !f.exited || !canListProcesses()
	targets := recipients(s) // first, as parents are about to die
	if byGroup {
		_ = syscall.Kill(-f.leader, s)               // it may be empty
		_ = syscall.Kill(-f.leader, syscall.SIGCONT) // or a stopped process would not act on it
	}
	for _, p := range targets {
		if !byGroup || p.group != f.leader {
			p.signal(s)
		}
	}
}

func (f *family) signalOtherGroups(s syscall.Signal) {
	for _, p := range recipients(s) {
		if p.group != f.leader {
			p.signal(s)
		}
	}
}

// recipients leaves a nested run to pass a signal on, since many programs take a second one for "quit now".
func recipients(s syscall.Signal) []process {
	return descendants(func(p process) bool { return s != syscall.SIGKILL && p.name == helperName })
}

func (f *family) nameSurvivors() {
	if f.named {
		return
	}
	f.named = true
	var names []string
	for _, p := range descendants(nil) {
		names = append(names, fmt.Sprintf("pid %d %s", p.pid, printable(p.name)))
	}
	go say("KILL has not ended %s", cmp.Or(strings.Join(names, ", "), "the command")) // stderr may be full
}
