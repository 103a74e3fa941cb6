//go:build unix

package chaos

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// now reads a clock that all processes on the machine share.
func now() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return time.Duration(t.Nano())
}

type lock struct{ Kind, Pace string }

func (l lock) name() string { return l.Kind + "-" + l.Pace }

func (l lock) key() string { return "guard:{" + l.name() + "}" }

func (l lock) limit() int { return slices.Max(l.weights()) }

func (l lock) weights() []int {
	switch l.Kind {
	case "semaphore":
		return []int{1, 1, 2, 3, 5}
	case "rwlock":
		return []int{1, 1, 1, 1000}
	}
	return []int{1}
}

func (c config) locks() (locks []lock) {
	kinds := []string{"mutex", "semaphore", "rwlock", "flight", "value"}
	if c.Quorum {
		kinds = []string{"mutex", "rwlock"}
	}
	for _, kind := range kinds {
		if kind != "value" || c.KeepsData {
			locks = append(locks, lock{kind, "fast"}, lock{kind, "slow"})
		}
	}
	return locks
}

// version is what a Value holds: a random number that names one store, or 0 before the first.
type version int64

type step int

const (
	obeyed step = iota + 1
	enter
	cancel
	exit
	returned
	answered
	loaded
)

type event struct {
	Step step
	At   time.Duration
	Hold int64 `json:",omitzero"`

	Lock   lock  `json:",omitzero"`
	Weight int   `json:",omitzero"`
	Token  int64 `json:",omitzero"`
	Dead   bool  `json:",omitzero"` // the context had already ended

	Read  version       `json:",omitzero"`
	Wrote version       `json:",omitzero"`
	Began time.Duration `json:",omitzero"` // of a Load

	Revision int `json:",omitzero"` // of the document

	Lost        bool   `json:",omitzero"`
	Unknown     bool   `json:",omitzero"`
	Unavailable bool   `json:",omitzero"`
	Failure     string `json:",omitzero"`
}
