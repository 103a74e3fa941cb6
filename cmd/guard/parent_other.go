//go:build unix && !linux

package main

import "syscall"

func adoptDescendants(*syscall.SysProcAttr) {}
