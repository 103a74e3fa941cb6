//go:build unix

package main

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// supervisor is guard's side of the helper process, which runs the command.
// Each of the two ends the work if the other dies or stalls.
type supervisor struct {
	work
	helper     int // its process id, or 0 once it is reaped
	orders     *gob.Encoder
	reports    <-chan report
	bystanders []process // children that guard was started with
	leader     int
}

// supervise returns when the work has ended.
func supervise(w work) outcome {
	// A suspended guard would stop renewing. The command inherits this.
	signal.Ignore(syscall.SIGTSTP)
	s := supervisor{work: w, bystanders: descendants(nil)}
	adoptOrphans()
	children := watchChildren()
	if err := s.startHelper(); err != nil {
		return outcome{exit: exitError{status: 126, err: fmt.Errorf("starting guard's helper process: %w", err)}}
	}
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU) // guard may now be in the background
	s.send(plan{Command: w.command, Stop: w.stop, Expiry: instantOf(<-w.expiries), Group: syscall.Getpgrp()})
	return s.wait(children)
}

func (s *supervisor) startHelper() error {
	self, err := ownProgram()
	if err != nil {
		return err
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	// The helper inherits its end where it is. ExtraFiles would replace a file that is meant for the command.
	syscall.CloseOnExec(ends[0])
	defer func() { _ = syscall.Close(ends[1]) }()
	helper := &exec.Cmd{
		Path: self, Args: []string{helperName, strconv.Itoa(ends[1])}, Env: s.env,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true}, // out of reach of what stops or kills guard's group
	}
	socket := os.NewFile(uintptr(ends[0]), "helper")
	if err := helper.Start(); err != nil {
		return err
	}
	s.helper, s.orders, s.reports = helper.Process.Pid, gob.NewEncoder(socket), receive[report](gob.NewDecoder(socket))
	return nil
}

func (s *supervisor) send(message any) { _ = s.orders.Encode(message) } // if the helper is dead, its reports end

func (s *supervisor) wait(children <-chan os.Signal) (result outcome) {
	var timeout, overdue <-chan time.Time
	for {
		select {
		case expiry := <-s.expiries:
			s.send(order{Expiry: instantOf(expiry), Sent: now()})
		case received := <-s.signals:
			s.send(order{Signal: received.(syscall.Signal)})
		case <-timeout:
			result.timedOut = true
			s.send(order{End: true})
		case <-s.lost:
			result.lost, s.lost = true, nil
			overdue = time.After(s.stop.KillAfter + s.stop.Margin/2)
			s.send(order{End: true, Lost: true})
		case <-overdue:
			s.killAll()
			return result
		case <-children:
			s.reap()
		case r, open := <-s.reports:
			switch {
			case !open:
				s.killAll()
				result.exit = killedBy(syscall.SIGKILL)
				result.exit.err = errors.New("guard's helper process died, so the command was killed")
				return result
			case r.Ended:
				s.dismissHelper()
				result.exit, result.lost = s.exitOf(r), result.lost || r.Lapsed
				return result
			}
			s.leader, timeout = r.Leader, after(s.maxHold)
			s.started()
		}
	}
}

func (s *supervisor) exitOf(r report) exitError {
	switch {
	case r.Errno != 0:
		return cannotStart(s.command[0], &fs.PathError{Op: "running", Path: s.command[0], Err: r.Errno})
	case !r.Status.Signaled():
		return exitError{status: r.Status.ExitStatus()}
	}
	exit := killedBy(r.Status.Signal())
	exit.unseen = r.HadKeys
	return exit
}

func (s *supervisor) reap() {
	reap(func(pid int, status syscall.WaitStatus) {
		switch {
		case pid != s.helper:
		case status.Stopped():
			_ = syscall.Kill(pid, syscall.SIGCONT) // it keeps the deadline
		default:
			s.helper = 0
		}
	})
}

// dismissHelper also reaps it, since in a container nobody else may.
func (s *supervisor) dismissHelper() {
	if s.helper != 0 && syscall.Kill(s.helper, syscall.SIGKILL) == nil {
		_, _ = syscall.Wait4(s.helper, nil, 0, nil) // at worst it stays a zombie
	}
	s.helper = 0
}

// killAll does the job of a helper that is dead or late. Its orphans have come to guard.
func (s *supervisor) killAll() {
	s.dismissHelper()
	if s.leader != 0 && !canListProcesses() {
		_ = syscall.Kill(-s.leader, syscall.SIGKILL)
	}
	bystander := func(p process) bool { return slices.ContainsFunc(s.bystanders, p.is) }
	// A listing can miss a process whose parent dies meanwhile, so it takes two empty ones.
	for deadline, empty := time.Now().Add(cleanUpWithin), 0; empty < 2; time.Sleep(pollEvery) {
		left := descendants(bystander)
		for _, p := range left {
			p.signal(syscall.SIGKILL)
		}
		if empty++; len(left) > 0 && time.Now().Before(deadline) {
			empty = 0
		}
		s.reap()
	}
	openTerminal(syscall.Getpgrp()).takeBack(s.leader)
}
