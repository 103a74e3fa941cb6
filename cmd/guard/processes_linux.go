package main

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const sharedClock = unix.CLOCK_BOOTTIME // it runs on while the machine is suspended

// ownProgram works even if an upgrade has replaced the file during the wait.
func ownProgram() (string, error) {
	if path, err := exec.LookPath("/proc/self/exe"); err == nil {
		return path, nil
	}
	return os.Executable()
}

func nameProcess(name string) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // without it, a nested command gets signals twice
}

// adoptOrphans keeps a process a descendant when its parent dies.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) } // only emulators lack it

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// canListProcesses is false where /proc belongs to another namespace, whose ids mean other processes.
var canListProcesses = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

// descendants lists this process's, without those that skip picks and theirs.
func descendants(skip func(process) bool) []process {
	if !canListProcesses() || !hasChildren() {
		return nil
	}
	entries, _ := os.ReadDir("/proc") // whoever kills tries again
	children := map[int][]process{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := readProcess(pid); ok && (skip == nil || !skip(p)) {
				children[p.parent] = append(children[p.parent], p)
			}
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		// The parent's id may have been reused while the table was being read.
		if parent := found[i]; parent.notReplaced() {
			found = append(found, children[parent.pid]...)
			delete(children, parent.pid)
		}
	}
	return found
}

// hasChildren spares most runs a read of the whole process table.
func hasChildren() bool {
	return !errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD)
}

func readProcess(pid int) (p process, ok bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")           // empty if it has gone
	start, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')') // the name may contain anything
	fields := strings.Fields(string(stat[end+1:]))
	if start < 0 || end < start || len(fields) < 20 {
		return p, false
	}
	p = process{pid: pid, name: string(stat[start+1 : end]), born: fields[19]}
	p.parent, _ = strconv.Atoi(fields[1])
	p.group, _ = strconv.Atoi(fields[2])
	return p, true
}

func (p process) notReplaced() bool {
	current, exists := readProcess(p.pid)
	return !exists || current.is(p)
}

// signal reaches p or nobody: the handle is taken first, and then checked.
func (p process) signal(s syscall.Signal) {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return
	}
	defer func() { _ = handle.Release() }()
	if current, _ := readProcess(p.pid); current.is(p) {
		_ = handle.Signal(s)               // it may have just exited
		_ = handle.Signal(syscall.SIGCONT) // or a stopped process would not act on it
	}
}
