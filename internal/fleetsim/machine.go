package fleetsim

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/simredis"
	"github.com/guard/guard/internal/timing"
)

// machine runs one process with a Client, or one after another.
type machine struct {
	sim  *sim
	host *simredis.Host
	ttl  time.Duration

	process *process
	client  *guard.Client
	rdbs    []redis.UniversalClient
}

type process struct {
	*simredis.Process
	watchesSince time.Duration // when its Client was made, or woke from idleness
}

// caller is one goroutine on a machine.
type caller struct {
	*machine
	rand  *rand.Rand
	began time.Duration // its present call
}

// startMachines returns when they get busy. Before that, one may use the locks and then fall idle.
func (s *sim) startMachines() (start time.Duration) {
	busy := s.busy
	s.newcomers = s.newHost("new")
	idle, wake := context.WithCancel(busy)
	s.wake = wake
	if !s.young && chance(s.Rand, 35) {
		start = s.Between(time.Minute, 3*time.Minute)
		s.spawn(s.newMachine("idle"), 0, func(c *caller) { c.wakeFromIdle(busy, idle.Done()) })
		for _, f := range s.draw(whileIdle, s.Rand.IntN(3)) {
			s.strikeAfter(s.Between(35*time.Second, start-15*time.Second), f)
			if f.name == "restart" { // no Client may have stayed to see the master confirmed, or its replicas come back
				s.After(start, func() { s.mayPause(nil, otherReplica) })
			}
			// If a failover hides when that was, the idle Client knows only that it was after it last watched.
			if left := 5*time.Second + timing.IdleAfter + timing.Watched - start; f.name == "restart" && s.is(withReplicas...) && left > 0 {
				s.After(start, func() { s.mayCostHolds(nil, left) })
			}
		}
	}
	for i := range pick(s.Rand, 1, 1, 1, 2, 3) {
		m := s.newMachine(fmt.Sprint("steady", i+1))
		m.connect()
		workers := pick(s.Rand, 1, 1, 2)
		if s.composed { // it takes two to make a cycle
			workers++
		}
		for range workers {
			s.spawn(m, start+s.Between(0, time.Second), func(c *caller) { c.work(busy) })
		}
		if i == 0 {
			s.startSideJob(busy, m, start)
		}
	}
	for i := range pick(s.Rand, 0, 1, 1, 2) {
		s.spawn(s.newMachine(fmt.Sprint("brief", i+1)), start+s.Between(0, 3*time.Second), func(c *caller) { c.runCommands(busy) })
	}
	return start
}

func (s *sim) newMachine(name string) *machine { return s.addMachine(s.newHost(name)) }

func (s *sim) newHost(name string) *simredis.Host {
	s.hosts = append(s.hosts, s.NewHost(name))
	return s.hosts[len(s.hosts)-1]
}

func (s *sim) addMachine(host *simredis.Host) *machine {
	m := &machine{sim: s, host: host, ttl: s.ttl}
	if s.unevenTTL && len(s.machines) > 0 {
		m.ttl = s.ttl / pick[time.Duration](s.Rand, 1, 2, 3)
	}
	s.machines = append(s.machines, m)
	return m
}

func (s *sim) spawn(m *machine, after time.Duration, job func(*caller)) {
	c := &caller{machine: m, rand: rand.New(rand.NewPCG(s.Rand.Uint64(), 0))}
	s.workers.Go(func() {
		time.Sleep(after)
		job(c)
	})
}

// connect starts a process. It needs the world's lock, and does not dial.
func (m *machine) connect() {
	s := m.sim
	m.process = &process{&simredis.Process{Name: fmt.Sprint(m.host, "#", len(s.processes)+1), Host: m.host, TLS: chance(s.Rand, 30)}, s.Now()}
	s.processes = append(s.processes, m.process)
	m.rdbs = s.redisClients(s.Dialer(m.process.Process), pick(s.Rand, 2, 3))
	logger := slog.New(slog.DiscardHandler)
	if s.Wire {
		logger = slog.New(slog.NewTextHandler(logWriter{s, m.process}, nil))
	}
	options := []guard.ClientOption{guard.TTL(m.ttl), guard.Logger(logger), guard.Observe(pauseObserver{s, m.process})}
	if s.unevenTTL { // as the option's documentation asks
		options = append(options, guard.RestartGrace(s.ttl))
	}
	if s.Unprotected {
		options = append(options, guard.Replicas(0), guard.RestartGrace(0))
	}
	if s.kind == quorum {
		m.client = guard.NewQuorumClient(m.rdbs, options...)
	} else {
		m.client = guard.NewClient(m.rdbs[0], options...)
	}
}

// disconnect ends the process, if there is one.
func (m *machine) disconnect() {
	if m.client == nil {
		return
	}
	m.client.Close()
	for _, rdb := range m.rdbs {
		_ = rdb.Close() // nothing depends on it
	}
	m.client = nil
}

// work is a service that keeps its Client.
func (c *caller) work(ctx context.Context) {
	longestRest := pick(c.rand, 300*time.Millisecond, 2*time.Second, 2*time.Second, 6*time.Second)
	for ctx.Err() == nil {
		_ = c.use(ctx, pick(c.rand, c.sim.locks...))
		sleep(ctx, between(c.rand, longestRest/4, longestRest))
	}
}

// runCommands makes a new Client for each call, and often gives up, as guard run does.
func (c *caller) runCommands(ctx context.Context) {
	for ctx.Err() == nil {
		c.runCommand(ctx)
		sleep(ctx, between(c.rand, 100*time.Millisecond, 2*time.Second))
	}
}

func (c *caller) runCommand(ctx context.Context) {
	c.sim.Do(c.connect)
	defer c.disconnect()
	if chance(c.rand, 15) {
		c.probe(ctx)
		return
	}
	_ = c.use(ctx, pick(c.rand, c.sim.locks...), guard.MaxWait(pick(c.rand, 0, time.Second/2, 2*time.Second, 5*time.Second)))
}

// sendNewcomer may have one more new Client make a call soon after d. The moments after a change are the telling ones.
func (s *sim) sendNewcomer(d time.Duration) {
	if chance(s.Rand, 60) {
		s.spawn(s.addMachine(s.newcomers), d+s.Between(0, pick(s.Rand, 200*time.Millisecond, 2*time.Second)), func(c *caller) { c.runCommand(s.busy) })
	}
}

// wakeFromIdle uses each lock, and then nothing until the faults have begun.
func (c *caller) wakeFromIdle(ctx context.Context, woken <-chan struct{}) {
	c.sim.Do(c.connect)
	for _, l := range c.sim.locks {
		first, cancel := context.WithTimeout(ctx, time.Second)
		_ = c.use(first, l)
		cancel()
	}
	<-woken
	c.sim.Do(func() { c.process.watchesSince = c.sim.Now() })
	if chance(c.rand, 40) {
		c.probe(ctx)
	}
	c.work(ctx)
}

// logWriter puts a Client's log into the history.
type logWriter struct {
	sim     *sim
	process *process
}

func (w logWriter) Write(line []byte) (int, error) {
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), " ") // without its time
	w.sim.Do(func() { w.sim.note("%s logs: %s", w.process.Name, text) })
	return len(line), nil
}
