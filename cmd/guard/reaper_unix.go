//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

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

func (r *reaper) dismiss() { _ = r.process.Process.Kill() }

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
