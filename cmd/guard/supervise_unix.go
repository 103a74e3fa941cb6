//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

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
	ownGroup := syscall.Getpgrp()
	terminalGroup, err := unix.IoctlGetInt(0, unix.TIOCGPGRP)
	foreground := err == nil && terminalGroup == ownGroup
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: foreground}
	dieWithParent(command.SysProcAttr)
	err = command.Start()
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU) // guard may now be in the background
	if foreground {
		defer func() { _ = unix.IoctlSetPointerInt(0, unix.TIOCSPGRP, ownGroup) }()
	}
	if err != nil {
		return cannotStart(err)
	}
	group := -command.Process.Pid
	_, _ = fmt.Fprintln(reaper.orders, group) // if it is dead, there is still the parent-death signal

	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()
	for {
		select {
		case err := <-exited:
			return exitStatus(err)
		case s := <-signals:
			_ = syscall.Kill(group, s.(syscall.Signal)) // it may have just exited
		case <-lost:
			terminate(group, grace)
			return exitStatus(<-exited)
		}
	}
}

func terminate(group int, grace time.Duration) {
	deadline := time.Now().Add(grace)
	for err := syscall.Kill(group, syscall.SIGTERM); err == nil; err = syscall.Kill(group, 0) {
		if time.Now().After(deadline) {
			_ = syscall.Kill(group, syscall.SIGKILL)
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// reaper is a second process that kills the command's group if guard dies. The
// parent-death signal alone would miss the command's children.
type reaper struct {
	process *exec.Cmd
	orders  io.Writer
}

func startReaper() (*reaper, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	r := &reaper{process: exec.Command(self, "reap")}
	r.process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of what kills guard's group
	if r.orders, err = r.process.StdinPipe(); err != nil {
		return nil, err
	}
	return r, r.process.Start()
}

func (r *reaper) dismiss() {
	_ = r.process.Process.Kill()
	_ = r.process.Wait()
}

func newReaper() *cobra.Command {
	return &cobra.Command{Use: "reap", Hidden: true, Run: func(*cobra.Command, []string) {
		signal.Ignore(passedOn...)
		var group int
		if _, err := fmt.Scanln(&group); err == nil && group < -1 {
			_, _ = io.Copy(io.Discard, os.Stdin) // ends when guard does
			_ = syscall.Kill(group, syscall.SIGKILL)
		}
	}}
}
