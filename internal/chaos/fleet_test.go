//go:build unix

package chaos

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// fleet is the worker processes of one test, and everything that they report.
type fleet struct {
	t *testing.T
	config
	workers []*process

	mu        sync.Mutex
	history   map[lock][]*hold
	loads     map[lock][]load
	lastEntry map[lock]time.Duration
	pause     time.Duration // the longest that a fast lock went without an entry
	excused   time.Duration // a pause counts from here at the earliest
	answers   []event
}

// process is a running worker. The fleet's mutex guards its fields.
type process struct {
	*fate
	fleet     *fleet
	cmd       *exec.Cmd
	stdin     io.Writer
	obeyed    chan struct{}
	drained   chan struct{}
	open      map[int64]*hold
	entered   map[lock]time.Duration // last
	lastEntry time.Duration
}

// longLived is the roles of n workers that keep their Client.
func longLived(n int) []role { return make([]role, n) }

func newFleet(t *testing.T, c config, roles []role) *fleet {
	f := &fleet{t: t, config: c, history: map[lock][]*hold{}, loads: map[lock][]load{}, lastEntry: map[lock]time.Duration{}}
	t.Cleanup(f.stop)
	for _, r := range roles {
		f.workers = append(f.workers, f.spawn(r))
	}
	return f
}

func (f *fleet) spawn(r role) *process {
	f.Seed++
	c, binary := f.config, os.Args[0]
	c.role = r
	if r.Release != "" {
		binary = releasedWorker(f.t, r.Release)
	}
	settings, err := json.Marshal(c)
	require.NoError(f.t, err)
	p := &process{
		fate: &fate{role: r, killedAt: forever}, fleet: f, cmd: politely(binary, "-test.run=^TestWorker$"),
		obeyed: make(chan struct{}, 1), drained: make(chan struct{}), open: map[int64]*hold{}, entered: map[lock]time.Duration{},
	}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), workerEnv+"="+string(settings), "GORACE=halt_on_error=1"), os.Stderr
	if !soaking() {
		p.cmd.Env = append(p.cmd.Env, "GOMAXPROCS=1") // saves the time that idle threads spin for
	}
	redistest.DieWithParent(p.cmd)
	p.stdin, err = p.cmd.StdinPipe()
	require.NoError(f.t, err)
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(f.t, err)
	require.NoError(f.t, p.cmd.Start())
	go p.read(stdout)
	p.awaitObedience()
	return p
}

// politely puts a command behind the servers and their network. If those fall
// behind on a busy machine everyone redials, which keeps them behind.
func politely(command ...string) *exec.Cmd {
	return exec.Command("nice", append([]string{"-n", "5"}, command...)...)
}

func (p *process) read(stdout io.Reader) {
	defer close(p.drained)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		var e event
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil {
			p.fleet.t.Errorf("a worker said: %s", lines.Bytes())
			continue
		}
		p.record(e)
	}
}

func (p *process) record(e event) {
	f := p.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	if e.Failure != "" {
		f.t.Errorf("a call failed: %s", e.Failure)
		return
	}
	switch h := p.open[e.Hold]; e.Step {
	case obeyed:
		p.obeyed <- struct{}{}
	case answered:
		f.answers = append(f.answers, e)
	case loaded:
		f.loads[e.Lock] = append(f.loads[e.Lock], load{began: e.Began, read: e.Read})
	case enter:
		h = &hold{weight: e.Weight, token: e.Token, from: e.At, to: forever, returnedAt: forever, read: e.Read, wrote: e.Wrote, process: p.fate}
		if e.Dead {
			h.to = h.from
		}
		if last := f.lastEntry[e.Lock]; e.Lock.Pace == "fast" && last > 0 {
			f.pause = max(f.pause, e.At-max(last, f.excused))
		}
		p.open[e.Hold], f.history[e.Lock] = h, append(f.history[e.Lock], h)
		p.lastEntry, p.entered[e.Lock], f.lastEntry[e.Lock] = e.At, e.At, max(e.At, f.lastEntry[e.Lock])
	case cancel, exit:
		h.to = min(h.to, e.At)
	case returned:
		h.returnedAt, h.lost, h.unknown = e.At, e.Lost, e.Unknown
		delete(p.open, e.Hold)
	}
}

func (p *process) tell(command string) {
	_, err := fmt.Fprintln(p.stdin, command)
	require.NoError(p.fleet.t, err)
	p.awaitObedience()
}

func (p *process) awaitObedience() {
	select {
	case <-p.obeyed:
	case <-p.drained:
		p.fleet.t.Fatal("a worker has exited")
	case <-time.After(redistest.Patience):
		p.fleet.t.Fatal("a worker does not answer")
	}
}

func (p *process) kill() {
	p.fleet.locked(func() { p.killedAt = min(p.killedAt, now()) })
	_ = p.cmd.Process.Kill() // it may have been killed before
	<-p.drained
	_ = p.cmd.Wait()
}

func (p *process) freeze(d time.Duration) {
	from := now()
	require.NoError(p.fleet.t, p.cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(d)
	require.NoError(p.fleet.t, p.cmd.Process.Signal(syscall.SIGCONT))
	p.fleet.locked(func() { p.freezes = append(p.freezes, [2]time.Duration{from, now()}) })
}

func (f *fleet) tell(command string) {
	for _, p := range f.workers {
		p.tell(command)
	}
}

// replace kills a worker, and puts another to work in its role.
func (f *fleet) replace(i int) {
	f.workers[i].kill()
	f.workers[i] = f.spawn(f.workers[i].role)
	f.workers[i].tell("work")
}

func (f *fleet) stop() {
	for _, p := range f.workers {
		p.kill()
	}
}

func (f *fleet) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fleet) until(what string, done func() bool) {
	f.t.Helper()
	redistest.Eventually(f.t, what, func() (ok bool) {
		f.locked(func() { ok = done() })
		return ok
	})
}

// awaitProgress waits until every lock has been entered again, and every worker
// has entered one. It returns the longest pause since it was last called.
func (f *fleet) awaitProgress() (pause time.Duration) {
	f.t.Helper()
	since := now()
	f.awaitEntries(since, f.locks()...)
	for _, p := range f.workers {
		f.until("every worker enters a lock", func() bool { return p.lastEntry > since })
	}
	f.locked(func() { pause, f.pause = f.pause, 0 })
	return pause
}

func (f *fleet) awaitEntries(since time.Duration, locks ...lock) {
	f.t.Helper()
	for _, l := range locks {
		entered := false
		defer func() {
			if !entered && !f.Quorum {
				f.explainWait(l)
			}
		}()
		f.until(l.name()+" is entered", func() bool { return f.lastEntry[l] > since })
		entered = true
	}
}

// explainWait logs what a new Client finds in the way of a lock.
func (f *fleet) explainWait(l lock) {
	rdb := f.connect(nil)
	defer func() { _ = rdb.Close() }()
	client := guard.NewClient(rdb, guard.TTL(f.TTL), guard.Logger(slog.New(slog.NewTextHandler(f.t.Output(), nil))))
	defer client.Close()
	ctx, stop := context.WithTimeout(context.Background(), f.TTL)
	defer stop()
	state, err := client.Inspect(ctx, l.name())
	f.t.Logf("%s: %+v; error: %v; health: %v", l.name(), state, err, client.Health(ctx))
}

// awaitEveryWorker keeps one kind of worker from concealing that the other is stuck.
func (f *fleet) awaitEveryWorker(since time.Duration, l lock) {
	f.t.Helper()
	for _, p := range f.workers {
		f.until(fmt.Sprintf("the worker %+v enters %s", p.role, l.name()), func() bool { return p.entered[l] > since })
	}
}

func (f *fleet) holds() (n int) {
	f.locked(func() {
		for _, holds := range f.history {
			n += len(holds)
		}
	})
	return n
}

// violations stops the fleet, and checks its history.
func (f *fleet) violations() []string {
	f.stop()
	var found []violation
	for l, holds := range f.history {
		found = append(found, violations(l, holds)...)
		if l.Kind == "value" {
			found = append(found, storeViolations(l, holds, f.loads[l], f.finalVersion(l))...)
		}
	}
	return summarize(found)
}

func (f *fleet) finalVersion(l lock) version {
	rdb := f.connect(nil)
	defer func() { require.NoError(f.t, rdb.Close()) }()
	client := guard.NewClient(rdb, guard.Logger(slog.New(slog.DiscardHandler)))
	defer client.Close()
	ctx, stop := context.WithTimeout(f.t.Context(), redistest.Patience)
	defer stop()
	final, err := guard.NewValue[version](client, l.name()).Load(ctx)
	require.NoError(f.t, err)
	return final
}
