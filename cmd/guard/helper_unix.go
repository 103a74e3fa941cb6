//go:build unix

package main

import (
	"cmp"
	"encoding/gob"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

const (
	// helperName lacks "guard", so that killall guard leaves the helper to end the work.
	helperName = "lock-helper"

	// How long descendants may clean up after a signal has ended the command.
	cleanUpWithin = 10 * time.Second
	pollEvery     = 20 * time.Millisecond
)

// helper is the process between guard and the command. As their ancestor it
// can find all of the command's descendants, and it needs nothing more from
// guard to end them before the lease expires.
type helper struct {
	plan
	family
	tty *terminal

	ending bool    // the work has been told to end, so none of it may stay
	told   bool    // guard or the lease was the cause
	lost   bool    // the lock is, or soon will be
	lapsed bool    // and guard did not say so
	killAt instant // 0 for never
}

// serveIfHelper does not return in a process that guard started as its helper.
func serveIfHelper() {
	if len(os.Args) != 2 || os.Args[0] != helperName {
		return
	}
	fd, err := strconv.Atoi(os.Args[1])
	if err != nil {
		os.Exit(exitUsage)
	}
	syscall.CloseOnExec(fd)
	runtime.LockOSThread() // the parent-death signal follows the thread
	nameProcess(helperName)
	adoptOrphans()
	socket := os.NewFile(uintptr(fd), "guard")
	from, to := gob.NewDecoder(socket), gob.NewEncoder(socket)
	if h := new(helper); from.Decode(&h.plan) == nil {
		send := func(r report) { _ = to.Encode(r) } // if guard is dead, its orders end
		last := h.run(receive[order](from), send)
		last.Ended = true
		send(last)
	}
	os.Exit(0)
}

func (h *helper) run(orders <-chan order, send func(report)) report {
	signals, children := catchSignals(), watchChildren()
	if h.Expiry.left() < h.Stop.Margin { // guard stalled on the way here
		return report{Lapsed: true}
	}
	h.tty = openTerminal(h.Group)
	defer func() { h.tty.takeBack(h.leader) }()
	err := h.start(h.Command, h.tty.lendAtStart())
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU) // the helper is in the background
	if err != nil {
		errno, _ := as[syscall.Errno](err)
		return report{Errno: cmp.Or(errno, syscall.ENOENT)}
	}
	send(report{Leader: h.leader})

	for !h.advance() {
		select {
		case o, open := <-orders:
			if !open {
				orders, o = nil, order{End: true, Lost: true}
			}
			h.obey(o)
		case s := <-signals:
			h.obey(order{Signal: s.(syscall.Signal)})
		case <-children:
		case <-time.After(h.sleep()):
		}
		for len(orders) > 0 { // it may be the helper that stalled
			h.obey(<-orders)
		}
	}
	return report{Status: h.status, Lapsed: h.lapsed, HadKeys: h.tty.lent && !h.told}
}

func (h *helper) obey(o order) {
	if o.Sent < h.lapseAt() { // a guard that has just woken up may not know of its loss yet
		h.Expiry = max(h.Expiry, o.Expiry)
	}
	h.lost = h.lost || o.Lost
	switch {
	case o.End:
		h.end()
	case o.Signal == syscall.SIGUSR1, o.Signal == syscall.SIGUSR2:
		h.signalLeader(o.Signal)
	case o.Signal != 0:
		h.ending, h.told = true, true
		h.signalAll(o.Signal)
	}
}

// end sends TERM, and plans KILL for no later than the lease allows.
func (h *helper) end() {
	if h.killAt == 0 {
		h.signalAll(syscall.SIGTERM)
	}
	h.ending, h.told = true, true
	h.killBy(now() + instant(h.Stop.KillAfter))
	if h.lost {
		h.killBy(h.Expiry - instant(h.Stop.Margin/2))
	}
}

func (h *helper) killBy(at instant) { h.killAt = min(cmp.Or(h.killAt, at), at) }

// lapseAt is when guard is overdue. A running guard reports a loss half a margin sooner.
func (h *helper) lapseAt() instant { return h.Expiry - instant(h.Stop.notice()-h.Stop.Margin/2) }

// advance does what is due, and reports whether the work is over.
func (h *helper) advance() (over bool) {
	anyLeft := h.reap()
	if h.exited && (!anyLeft || !h.ending && !h.status.Signaled()) {
		return true // what a normal exit leaves behind is meant to stay
	}
	if h.exited && !h.ending {
		h.ending = true
		h.signalOtherGroups(syscall.SIGTERM) // Ctrl-C, for one, has not reached them
	}
	if h.exited {
		h.killBy(now() + instant(max(cleanUpWithin, h.Stop.KillAfter)))
	}
	if !h.lost && h.lapseAt().left() <= 0 {
		h.lost, h.lapsed = true, true
		h.end()
	}
	if h.wantsTerminal() && h.tty.lend(h.leader) {
		h.resume()
	}
	if h.killAt == 0 || h.killAt.left() > 0 {
		return false
	}
	h.signalAll(syscall.SIGKILL) // again and again, for what was forked meanwhile
	stuck := h.killAt.left() < -cleanUpWithin
	if stuck {
		h.nameSurvivors()
	}
	return stuck && h.lost // until then, the lock keeps others away from them
}

func (h *helper) sleep() time.Duration {
	longest := time.Second // timers stand still while the machine is suspended
	if h.exited || h.wantsTerminal() {
		longest = pollEvery
	}
	if !h.lost {
		longest = min(longest, h.lapseAt().left())
	}
	switch left := h.killAt.left(); {
	case h.killAt == 0:
		return longest
	case left > 0:
		return min(longest, left)
	}
	return pollEvery
}
