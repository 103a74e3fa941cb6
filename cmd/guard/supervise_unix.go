//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// How long the rest of a group may clean up after a signal has ended its leader.
const cleanUpWithin = 10 * time.Second

var passedOn = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// supervise runs command in a process group of its own. When lost closes, the
// group gets TERM, and KILL after grace.
func supervise(command *exec.Cmd, signals <-chan os.Signal, lost <-chan struct{}, grace time.Duration) error {
	runtime.LockOSThread() // the parent-death signal follows the thread
	defer runtime.UnlockOSThread()
	reaper, err := startReaper()
	if err != nil {
		return cannotStart(err)
	}
	defer reaper.dismiss()

	// A suspended guard would stop renewing. The command inherits this.
	signal.Ignore(syscall.SIGTSTP)
	tty := openTerminal()
	defer tty.takeBack()
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: tty.lendAtStart()}
	adoptDescendants(command.SysProcAttr)
	err = command.Start()
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU) // guard may now be in the background
	if err != nil {
		return cannotStart(err)
	}
	g := group{leader: command.Process.Pid, tty: tty}
	_, _ = fmt.Fprintln(reaper.orders, -g.leader) // if it is dead, there is still the parent-death signal

	status := g.wait(signals, lost, grace)
	if !status.Signaled() {
		return exitError{status: status.ExitStatus()}
	}
	exit := killedBy(status.Signal())
	exit.unseen = tty.lent && !g.ending
	return exit
}

// group is the command's process group.
type group struct {
	leader int
	tty    *terminal
	ending bool // guard has told it to end
}

// wait returns when the leader has exited. If that was not of its own accord
// it also waits for the rest, which may still be at the work that the lock protects.
func (g *group) wait(signals <-chan os.Signal, lost <-chan struct{}, grace time.Duration) (status syscall.WaitStatus) {
	changes := g.watch()
	var kill, poll <-chan time.Time
	exited, killed := false, false
	for {
		select {
		case status = <-changes:
			if exited = !status.Stopped(); exited && kill == nil {
				kill = time.After(cleanUpWithin)
			}
		case s := <-signals:
			g.ending = g.ending || s != syscall.SIGUSR1 && s != syscall.SIGUSR2
			g.signal(s.(syscall.Signal))
		case <-lost:
			g.ending, lost, kill = true, nil, time.After(grace)
			g.signal(syscall.SIGTERM)
		case <-kill:
			killed = true
			g.signal(syscall.SIGKILL)
		case <-poll:
		}

		wantsTerminal := status.Stopped() && (status.StopSignal() == syscall.SIGTTIN || status.StopSignal() == syscall.SIGTTOU)
		switch {
		case exited && (killed || !g.ending && !status.Signaled() || syscall.Kill(-g.leader, 0) != nil):
			return status
		case wantsTerminal && g.tty.lend(g.leader):
			status = 0
			g.signal(syscall.SIGCONT)
		case exited || wantsTerminal:
			poll = time.After(20 * time.Millisecond)
		}
	}
}

// watch reaps every child, and reports when the leader stops or exits.
func (g *group) watch() <-chan syscall.WaitStatus {
	changes := make(chan syscall.WaitStatus, 1)
	go func() {
		for {
			var status syscall.WaitStatus
			switch pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil); {
			case pid == g.leader:
				changes <- status
			case err == syscall.ECHILD:
				return
			}
		}
	}()
	return changes
}

func (g *group) signal(s syscall.Signal) {
	_ = syscall.Kill(-g.leader, s)               // it may have just exited
	_ = syscall.Kill(-g.leader, syscall.SIGCONT) // or a stopped process would not act on it
}
