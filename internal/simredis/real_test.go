package simredis_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/simredis"
)

func realServer(s *stage) {
	server := redistest.Start(s.t)
	s.addrs["master"] = server.Addr
	s.actions["fill"] = func() { server.Do("config", "set", "maxmemory", 1) }
}

func modelServer(s *stage, w *simredis.World) {
	server := w.NewShard("master", 0, 0).Master
	s.addrs["master"] = server.Addr()
	s.actions["fill"] = func() { server.Full = true }
}

func TestCommandsAnswerAsOnRedis(t *testing.T) {
	t.Parallel()
	commands := `hset h a 1 b 2; hset h b 3 c 4; hset h a; hget h b; hget h z; hmget h a z; hgetall h; hgetall z; hkeys h; hvals h; hlen h; hstrlen h a; hstrlen h z;
		hexists h a; hsetnx h a 9; hincrby h a 5; hscan h 0 match b*; type h; type z; exists h z h; pttl h; pttl z;
		expire h 1000; persist h; persist h; pexpire h 1.5; pexpire z 10; set s x; set s y nx; get s; get h; hget s a; scan 0 match h*;
		scan 0 type string; dbsize; hdel h a z; hdel h b c; exists h; pexpire s 0; del s; nonsense; role; cluster nodes; wait 1 1;
		pubsub numsub news other; pubsub channels news*; publish news hello; ping`
	compare(t, realServer, modelServer, func(s *stage) {
		for _, s.protocol = range []int{2, 3} {
			s.disconnect()
			s.show("master", "role", "connected_slaves", "master_replid2", "master_repl_offset", "second_repl_offset", "maxmemory_policy", "cluster_enabled")
			channel := fmt.Sprint("news", s.protocol)
			next := s.listen("master", channel)
			for command := range strings.SplitSeq(strings.ReplaceAll(commands, "news", channel), ";") {
				var args []any
				for _, word := range strings.Fields(command) {
					args = append(args, word)
				}
				s.do("master", args...)
			}
			s.record("%s", next())
		}
	})
}

func TestScriptsAnswerAsOnRedis(t *testing.T) {
	t.Parallel()
	scripts := []string{
		`return {1, 2.9, 'x', true, false, {ok = 'fine'}, {3}, nil, 4}`,
		`return redis.error_reply('WRONGTYPE of ours')`,
		`return {redis.call('hset', KEYS[1], 'n', 1893456000123456), redis.call('hget', KEYS[1], 'n'), redis.call('type', KEYS[1]).ok}`,
		`return {redis.call('hgetall', KEYS[1]), redis.call('hmget', KEYS[1], 'none')[1] == false}`,
		`return type(redis.pcall('get', KEYS[1]).err)`,
		`return redis.call('wait', 0, 0, 0)`,
		`return string.format('%d %s %d%% %s', 1893456000123456, 12, '7', ARGV[1])`,
		`return {string.match('1 lone 22 a-b  rest of it', '^1 lone (%d+) (%S+) (%S*) (.*)$')}`,
		`return {string.match('a,b.c', '^[^,]+'), string.match('a,b.c', '(.-)%.'), string.match('x9', '[%a,]+'), tonumber(string.match('x', '%d+$')) or 0}`,
		`return {string.find(redis.call('info', 'replication'), 'role:master', 1, true), #redis.call('time')}`,
		`return nothing.there`,
	}
	compare(t, realServer, modelServer, func(s *stage) {
		for _, script := range scripts {
			s.do("master", "eval", script, 1, "key", "argument")
		}
		sha := s.client("master").ScriptLoad(context.Background(), "return 7").Val()
		s.do("master", "evalsha", sha, 0)
		s.do("master", "script", "flush")
		s.do("master", "evalsha", sha, 0)

		s.act("fill")
		s.do("master", "hset", "key", "a", 1)
		s.do("master", "eval", `return type(redis.pcall('hset', KEYS[1], 'a', 1))`, 1, "key")
		s.do("master", "eval", `redis.call('hdel', KEYS[1], 'none') return redis.call('hset', KEYS[1], 'a', 1)`, 1, "key")
	})
}

func realPair(s *stage) {
	master := redistest.Start(s.t)
	replica := redistest.StartReplica(s.t, master)
	s.addrs["master"], s.addrs["replica"] = master.Addr, replica.Addr
	s.actions["promote"] = func() { replica.Do("replicaof", "no", "one") }
	s.actions["demote"] = func() { master.Do("replicaof", replica.Host(), replica.Port()) }
	s.actions["restart from a snapshot"] = func() { master.Do("save"); master.Restart() }
	s.actions["restart empty"] = func() { master.Wipe(); master.Restart() }
	s.actions["kill the replica"] = replica.Kill
	s.actions["add a Sentinel"] = func() {
		sentinel := redistest.StartSentinel(s.t, master)
		s.addrs["sentinel"] = sentinel.Addr
		s.actions["fail over"] = func() { redistest.FailOver(s.t, sentinel, replica) }
	}
}

func modelPair(s *stage, w *simredis.World) {
	shard := w.NewShard("master", 1, 0)
	master, replica := shard.Servers[0], shard.Servers[1]
	s.addrs["master"], s.addrs["replica"] = master.Addr(), replica.Addr()
	s.actions["promote"] = replica.Promote
	s.actions["demote"] = func() { master.Follow(replica) }
	s.actions["restart from a snapshot"] = func() { master.Save(); master.Kill(); master.Boot(simredis.Snapshot, 0) }
	s.actions["restart empty"] = func() { master.Kill(); master.Boot(simredis.Empty, 0) }
	s.actions["kill the replica"] = replica.Kill
	s.actions["fail over"] = shard.FailOver
	s.actions["add a Sentinel"] = func() {
		shard.AddSentinels(1, 2*time.Second, 0)
		s.addrs["sentinel"] = shard.Sentinels[0].Addr()
	}
}

func (s *stage) writeAndWait() {
	s.do("master", "hset", "key", "field", "value")
	s.do("master", "wait", 1, redistest.Patience.Milliseconds())
}

func TestPromotionLooksAsOnRedis(t *testing.T) {
	t.Parallel()
	compare(t, realPair, modelPair, func(s *stage) {
		s.writeAndWait()
		s.show("master", "run_id", "role", "connected_slaves", "slave0", "master_replid", "master_replid2")
		s.show("replica", "role", "master_link_status", "slave_priority", "master_replid")
		s.do("replica", "hset", "key", "field", "other")
		s.do("replica", "wait", 1, 1)

		s.act("promote")
		s.await("master", "connected_slaves", "0")
		s.show("replica", "role", "master_replid", "master_replid2")
		s.record("it has streamed: %t", s.info("replica", "total_net_repl_input_bytes") != "0")
		s.do("replica", "hgetall", "key")
		s.do("master", "hset", "key", "late", "write")
		s.do("master", "wait", 1, 10)

		s.act("demote")
		s.await("master", "master_link_status", "up")
		s.show("master", "run_id", "role", "master_replid", "master_replid2")
		s.do("master", "hgetall", "key")
	})
}

func TestRestartLooksAsOnRedis(t *testing.T) {
	t.Parallel()
	compare(t, realPair, modelPair, func(s *stage) {
		s.writeAndWait()
		s.show("master", "run_id", "master_replid")
		s.act("kill the replica")
		for _, restart := range []string{"restart from a snapshot", "restart empty"} {
			s.act(restart)
			s.show("master", "run_id", "role", "connected_slaves", "master_replid", "master_replid2", "total_net_repl_input_bytes")
			s.do("master", "hgetall", "key")
		}
	})
}

func TestSentinelFailoverLooksAsOnRedis(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	compare(t, realPair, modelPair, func(s *stage) {
		const hello = "__sentinel__:hello"
		s.act("add a Sentinel")
		s.do("master", "pubsub", "numsub", hello)
		s.do("sentinel", "sentinel", "get-master-addr-by-name", simredis.MasterName)
		s.do("sentinel", "sentinel", "sentinels", simredis.MasterName)
		s.do("sentinel", "hget", "key", "field")
		nextHello, nextSwitch := s.listen("master", hello), s.listen("sentinel", "+switch-master")
		s.record("%s", nextHello())

		s.actions["fail over"]()
		s.record("%s", nextSwitch())
		text := nextHello()
		for strings.HasSuffix(text, ",0>") { // the epoch of the old master
			text = nextHello()
		}
		s.record("%s", text)
		s.do("sentinel", "sentinel", "get-master-addr-by-name", simredis.MasterName)
	})
}
