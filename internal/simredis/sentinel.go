package simredis

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// MasterName is what the Sentinels call their master.
const MasterName = "main"

const (
	helloChannel = "__sentinel__:hello"
	helloEvery   = 2050 * time.Millisecond
	// strayFor is how long a server has the wrong role or master before a Sentinel corrects it.
	strayFor = 9 * time.Second
	// failoverTimeout is how long a Sentinel that has voted waits before it tries again.
	failoverTimeout = 6 * time.Second
	sentinelQuorum  = 2
)

// sentinel is one Sentinel's view. Like its configuration file, it outlasts a restart.
type sentinel struct {
	*Server
	shard     *Shard
	id        string
	downAfter time.Duration

	master                    *Server
	configEpoch, currentEpoch int
	nextTry                   time.Duration
	watches                   map[*Server]*watch
}

// watch is what a Sentinel knows of one server.
type watch struct {
	answered time.Duration
	proper   time.Duration // when it last had the role and the master that it should
	hellos   *stream
}

// AddSentinels starts n Sentinels, which take a server for dead after downAfter.
func (sh *Shard) AddSentinels(n int, downAfter, age time.Duration) {
	w := sh.world
	for i := range n {
		s := w.newServer(fmt.Sprint("sentinel", i+1), age)
		s.sentinel = &sentinel{Server: s, shard: sh, id: w.newID(), downAfter: downAfter, master: sh.Master, watches: map[*Server]*watch{}}
		sh.Sentinels = append(sh.Sentinels, s)
		s.sentinel.ping()
		w.every(time.Second, s.sentinel.tick)
		w.every(helloEvery, s.sentinel.sayHello)
	}
}

func (s *sentinel) watch(server *Server) *watch {
	if s.watches[server] == nil {
		s.watches[server] = &watch{s.world.Now(), s.world.Now(), s.world.newStream(s.Host, server.Host)}
	}
	return s.watches[server]
}

func (s *sentinel) ping() {
	for _, server := range s.shard.Servers {
		watch := s.watch(server)
		if !s.talksTo(server) {
			watch.proper = s.world.Now() // its time as a stray starts when it is seen
			continue
		}
		watch.answered = s.world.Now()
		if server.following == s.master || server == s.master && server.IsMaster() {
			watch.proper = s.world.Now()
		}
		if !slices.Contains(server.watchers, s.Server) {
			server.watchers = append(server.watchers, s.Server)
		}
	}
}

func (s *sentinel) disconnect() {
	for _, server := range s.shard.Servers {
		if s.world.reaches(s.Host, server.Host) {
			server.watchers = slices.DeleteFunc(server.watchers, func(other *Server) bool { return other == s.Server })
		}
	}
}

func (s *sentinel) isDown(server *Server) bool {
	watch, now := s.watch(server), s.world.Now()
	silent := now-max(watch.answered, s.run.Started) > s.downAfter+time.Second/2
	demoted := server == s.master && now-watch.proper > s.downAfter+20*time.Second
	return silent || demoted
}

func (s *sentinel) tick() {
	s.ping()
	switch {
	case !s.Running():
	case s.isDown(s.master):
		s.considerFailover()
	case s.talksTo(s.master) && s.master.IsMaster():
		for _, server := range s.shard.Servers {
			if server != s.master && s.world.Now()-s.watch(server).proper > strayFor {
				s.reconfigure(server)
			}
		}
	}
}

func (s *sentinel) reconfigure(server *Server) {
	if s.talksTo(server) && server.following != s.master {
		server.Follow(s.master)
		server.KillClients()
	}
}

// sayHello publishes on every server. Hellos to one that is frozen or cut off arrive late, all together.
func (s *sentinel) sayHello() {
	if !s.Running() {
		return
	}
	text := fmt.Sprintf("%s,%s,%s,%d,%s,%s,%s,%d", s.ip, port, s.id, s.currentEpoch, MasterName, s.master.ip, port, s.configEpoch)
	for _, server := range s.shard.Servers {
		run := server.run
		if slices.Contains(server.watchers, s.Server) {
			s.watch(server).hellos.send(func() {
				server.whenRunning(func() {
					if server.up && server.run == run {
						server.publish(helloChannel, text)
					}
				})
			})
		}
	}
	for _, other := range s.shard.Sentinels {
		if s.talksTo(other) && other.sentinel.configEpoch < s.configEpoch {
			other.sentinel.adopt(s.master, s.configEpoch, 0)
		}
	}
}

// adopt takes master for the master, and tells subscribers after a while.
func (s *sentinel) adopt(master *Server, epoch int, after time.Duration) {
	former := s.master
	s.master, s.configEpoch, s.currentEpoch = master, epoch, max(s.currentEpoch, epoch)
	for _, watch := range s.watches {
		watch.proper = s.world.Now()
	}
	if former == master {
		return
	}
	s.world.log("%s names %s", s, master)
	s.world.After(after, func() {
		s.whenRunning(func() {
			s.deliver("+switch-master", strings.Join([]string{MasterName, former.ip, port, master.ip, port}, " "))
		})
	})
}

func askSentinel(c *session, args []string) reply {
	s := c.server.sentinel
	switch {
	case s == nil:
		return unknownCommand("sentinel")
	case len(args) < 2:
		return unknownSubcommand(args[0])
	case args[1] != MasterName:
		return failure("ERR No such master with that name")
	}
	switch strings.ToLower(args[0]) {
	case "get-master-addr-by-name":
		return bulks(s.master.ip, port)
	case "master":
		return s.describe(s.master, "master")
	case "replicas", "slaves":
		return s.describeAll(s.shard.Servers, s.master, "slave")
	case "sentinels":
		return s.describeAll(s.shard.Sentinels, s.Server, "sentinel")
	}
	return unknownSubcommand(args[0])
}

func (s *sentinel) describeAll(servers []*Server, except *Server, kind string) (list array) {
	for _, server := range servers {
		if server != except {
			list = append(list, s.describe(server, kind))
		}
	}
	return list
}

func (s *sentinel) describe(server *Server, kind string) pairs {
	flags := kind
	if server.sentinel == nil && s.isDown(server) {
		flags = "s_down," + kind
	}
	fields := []string{"name", server.Addr(), "ip", server.ip, "port", port, "runid", server.run.id, "flags", flags}
	switch kind {
	case "master":
		fields[1] = MasterName
		fields = append(fields, "config-epoch", fmt.Sprint(s.configEpoch), "num-slaves", fmt.Sprint(len(s.shard.Servers)-1),
			"num-other-sentinels", fmt.Sprint(len(s.shard.Sentinels)-1), "quorum", fmt.Sprint(sentinelQuorum))
	case "slave":
		linked := "err"
		if server.linked() {
			linked = "ok"
		}
		fields = append(fields, "master-link-status", linked, "slave-priority", fmt.Sprint(server.Priority),
			"slave-repl-offset", fmt.Sprint(server.offset))
	}
	return pairs(bulks(fields...))
}
