package hostedtest

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
)

var (
	serverless = service{
		"info": serverlessInfo, "cluster": oneShard, "wait": unknown, "role": unknown, "psubscribe": unknown,
		"eval": needsKey, "evalsha": needsKey,
	}
	redisCloud = service{
		"info": editInfo(`(?m)^slave0:.*\r`, "slave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0\r"),
		"role": unknown,
	}
	dragonfly = service{
		"info": editInfo(`(?m)^(run_id|master_replid2|\w+_repl_offset):.*\n|,offset=\d+`, "", `redis_version:.*\r`, "redis_version:7.4.0\r"),
		"role": roleWithoutOffsets,
	}
	envoy = service{
		"info": editInfo(section("Replication"), ""), "eval": needsKey, "evalsha": needsKey,
		"subscribe": unknown, "psubscribe": unknown, "pubsub": unknown,
	}
	envoyOverShards = envoy.with("scan", twoShards).with("role", twoShards)
	kvrocks         = service{
		"info": editInfo(`(?m)^(run_id|master_replid2?|second_repl_offset|maxmemory\w*|used_memory):.*\n|,state=online`, ""),
	}
	twemproxy = service{"hello": hangUp}
	upstash   = service{"info": editInfo(section("Replication"), ""), "role": unknown}
)

func hangUp(request) string { return "" }

func hangUpWhile(down *atomic.Bool) rule {
	return func(r request) string {
		if down.Load() {
			return ""
		}
		return r.forward()
	}
}

func unknown(r request) string { return fmt.Sprintf("-ERR unknown command '%s'\r\n", r.args[0]) }

func says(text string) rule { return func(request) string { return "-" + text + "\r\n" } }

func needsKey(r request) string {
	if r.args[2] == "0" {
		return "-ERR Lua scripts without any input keys are not supported.\r\n"
	}
	return r.forward()
}

func twoShards(r request) string {
	reply := r.forward()
	if reply == "" { // the server has gone
		return reply
	}
	return array(reply, reply)
}

func section(title string) string { return `# ` + title + `\r\n(\w.*\n)*` }

// editInfo takes pairs of a pattern and its replacement.
func editInfo(edits ...string) rule {
	return func(r request) string {
		reply := r.forward()
		texts := textsOf(reply)
		if len(texts) != 1 {
			return reply
		}
		text := strings.TrimPrefix(texts[0], "txt:")
		for edit := range slices.Chunk(edits, 2) {
			text = regexp.MustCompile(edit[0]).ReplaceAllString(text, edit[1])
		}
		return bulk(text)
	}
}

func serverlessInfo(r request) string {
	text := "# Server\r\nredis_version:7.1\r\nredis_mode:cluster\r\nrun_id:0\r\n" +
		"# Replication\r\nrole:master\r\nconnected_slaves:1\r\nslave0:ip=127.0.0.1,port=1,state=online,offset=0,lag=0\r\n" +
		"# Cluster\r\ncluster_enabled:1\r\n"
	if len(r.args) > 1 {
		text = regexp.MustCompile("(?i)" + section(r.args[1])).FindString(text)
	}
	return bulk(text)
}

// oneShard answers as a cluster whose only master is the proxy.
func oneShard(r request) string {
	host, port, _ := net.SplitHostPort(r.front)
	switch strings.ToLower(r.args[1]) {
	case "slots":
		return array(array(":0\r\n", ":16383\r\n", array(bulk(host), ":"+port+"\r\n", bulk("a"))))
	case "nodes":
		return bulk("a " + r.front + "@0 myself,master - 0 0 0 connected 0-16383\nb 127.0.0.1:1@0 slave a 0 0 0 connected\n")
	}
	return unknown(r)
}

func roleWithoutOffsets(r request) string {
	reply := r.forward()
	texts := textsOf(reply)
	if len(texts) == 0 || texts[0] != "master" { // the server has gone, has refused, or is a replica
		return reply
	}
	var replicas []string
	for replica := range slices.Chunk(texts[1:], 3) {
		replicas = append(replicas, array(bulk(replica[0]), bulk(replica[1]), bulk("online")))
	}
	return array(bulk("master"), array(replicas...))
}
