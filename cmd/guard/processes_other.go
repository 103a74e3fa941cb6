//go:build unix && !linux

package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// These systems cannot adopt orphans, so guard goes by the command's process group.

const sharedClock = unix.CLOCK_MONOTONIC

func ownProgram() (string, error)              { return os.Executable() }
func nameProcess(string)                       {}
func adoptOrphans()                            {}
func dieWithParent(*syscall.SysProcAttr)       {}
func canListProcesses() bool                   { return false }
func descendants(func(process) bool) []process { return nil }
func (process) signal(syscall.Signal)          {}
