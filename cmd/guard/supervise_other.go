//go:build !unix

package main

import (
	"os"
	"os/exec"
	"os/signal"
)

func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt) // the console sends it to the command too
	return signals
}

// supervise runs the command, and kills it on a loss or after --max-hold.
func supervise(w work) (result outcome) {
	command := exec.Command(w.command[0], w.command[1:]...)
	command.Stdin, command.Stdout, command.Stderr, command.Env = os.Stdin, os.Stdout, os.Stderr, w.env
	if err := command.Start(); err != nil {
		return outcome{exit: cannotStart(w.command[0], err)}
	}
	w.started()
	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()
	for timeout := after(w.maxHold); ; {
		select {
		case <-w.expiries:
			continue
		case <-exited:
			result.exit.status = command.ProcessState.ExitCode()
			return result
		case <-w.lost:
			result.lost, w.lost = true, nil
		case <-timeout:
			result.timedOut = true
		}
		_ = command.Process.Kill() // it may have just exited
	}
}

func passOnInterrupt(bool) {}

func serveIfHelper() {}
