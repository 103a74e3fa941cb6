package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/guard/guard"
)

// How long a wait lasts before guard says so, and how long it may spend on naming a holder.
const (
	quietOnTerminal = 300 * time.Millisecond
	quietInLog      = 3 * time.Second
	inspectWithin   = 5 * time.Second
)

// watchWait ends the wait on a signal, and says whom a long one is for.
func (j *job) watchWait(ctx context.Context, client *guard.Client, signals <-chan os.Signal, interrupt context.CancelCauseFunc) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	began := time.Now()
	var announced atomic.Bool
	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case s := <-signals:
			interrupt(killedBy(s.(syscall.Signal)))
		case <-ctx.Done():
		}
	})
	go func() {
		if j.quiet {
			return
		}
		if obstacle := j.awaitObstacle(ctx, client); ctx.Err() == nil {
			announced.Store(true)
			say("waiting for %s, %s", printable(j.name), obstacle)
		}
	}()
	return func() {
		cancel()
		watching.Wait()
		if announced.Load() {
			say("got %s after %s", printable(j.name), brief(time.Since(began)))
		}
	}
}

// awaitObstacle returns what is in the way, once the wait is long enough to mention.
func (j *job) awaitObstacle(ctx context.Context, client *guard.Client) string {
	quiet := quietInLog
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&fs.ModeCharDevice != 0 {
		quiet = quietOnTerminal
	}
	for began := time.Now(); ; quiet = time.Second {
		select {
		case <-time.After(quiet):
		case <-ctx.Done():
			return ""
		}
		switch state, err := j.inspect(ctx, client); {
		case len(state.Holders) > 0:
			return heldBy(state)
		case time.Since(began) < quietInLog:
		case err != nil:
			return "and Redis does not answer"
		default:
			return "which is free, but Redis does not grant it yet (see guard status)"
		}
	}
}

// inspect leaves out a grant of this process's own, which replicas have yet to confirm.
func (j *job) inspect(ctx context.Context, client *guard.Client) (guard.State, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectWithin)
	defer cancel()
	state, err := client.Inspect(ctx, j.name)
	host, _ := os.Hostname() // as the library finds it
	state.Holders = slices.DeleteFunc(state.Holders, func(h guard.Entry) bool { return h.Host == host && h.PID == os.Getpid() })
	return state, err
}

// nameHolders adds the holders to a busy error, unless they have left since.
func (j *job) nameHolders(client *guard.Client, busy error) error {
	if state, _ := j.inspect(context.Background(), client); len(state.Holders) > 0 {
		return fmt.Errorf("%s is busy, %s", printable(j.name), heldBy(state))
	}
	return busy
}

func heldBy(state guard.State) string {
	text := "held by " + describeHolders(state)
	if state.Kind != guard.KindForeign {
		text += " for " + brief(state.Holders[0].Age)
	}
	return text
}

func describeHolders(state guard.State) string {
	if state.Kind == guard.KindForeign {
		return "another library"
	}
	first := state.Holders[0]
	text := strings.TrimSpace(fmt.Sprintf("%s pid %d %s", printable(first.Host), first.PID, printable(first.Label)))
	if others := len(state.Holders) - 1; others > 0 {
		text += fmt.Sprintf(" and %d more", others)
	}
	return text
}
