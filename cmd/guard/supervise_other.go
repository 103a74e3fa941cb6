//go:build !unix

package main

import (
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"
)

var passedOn = []os.Signal{os.Interrupt} // the console sends it to the command too

// supervise runs command, and kills it when lost closes.
func supervise(command *exec.Cmd, _ <-chan os.Signal, lost <-chan struct{}, _ time.Duration) error {
	if err := command.Start(); err != nil {
		return cannotStart(err)
	}
	go func() {
		<-lost
		_ = command.Process.Kill() // it has usually exited
	}()
	_ = command.Wait() // the status says it all
	return exitError{status: command.ProcessState.ExitCode()}
}

func passOnInterrupt(bool) {}

func newReaper() *cobra.Command { return &cobra.Command{Use: "reap", Hidden: true} }
