//go:build linux

package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// clock sleeps on a kernel timer. Go's own round up to a millisecond, and a
// plain nanosleep would keep one of the scheduler's few processors.
type clock struct {
	fd   int
	file *os.File
}

func newClock() clock {
	fd := must(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC))
	return clock{fd, os.NewFile(uintptr(fd), "timer")}
}

func (c clock) sleep(d time.Duration) {
	if d > 0 {
		var expirations [8]byte
		check(unix.TimerfdSettime(c.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil))
		must(c.file.Read(expirations[:]))
	}
}

func (c clock) close() { check(c.file.Close()) }
