package probe_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/probe"
)

var now = time.Unix(1_800_000_000, 0)

// info puts each word on a line, as INFO does.
func info(fields string) probe.Info {
	return probe.Info("# Server\r\n" + strings.ReplaceAll(fields, " ", "\r\n") + "\r\n")
}

func TestServerIsKnownByItsRun(t *testing.T) {
	for fields, want := range map[string][3]string{
		"run_id:r master_replid:h":    {"r", "server", "run_id"},
		"master_replid:h":             {"h", "replication", "master_replid"},
		"run_id:0000 master_replid:h": {},
		"my_run_id:r":                 {},
	} {
		s := info(fields).Server(now)
		assert.Equal(t, want, [3]string{s.RunID, s.IDSection, s.IDField}, fields)
	}
}

func TestServerTellsItsPast(t *testing.T) {
	for fields, want := range map[string]probe.Server{
		"": {},
		"role:slave master_link_status:up master_host:h master_port:1":       {Replica: true, Following: "h:1"},
		"role:master master_replid2:0000 second_repl_offset:-1":              {Promoted: probe.No, FormerOffset: -1},
		"master_replid2:h second_repl_offset:1":                              {Promoted: probe.No, FormerID: "h", FormerOffset: 1},
		"master_replid2:h second_repl_offset:1 repl_backlog_active:1":        {Promoted: probe.Yes, FormerID: "h", FormerOffset: 1, HasBacklog: true},
		"master_replid2:h second_repl_offset:2 repl_backlog_active:0":        {Promoted: probe.No, FormerID: "h", FormerOffset: 2, LoadedData: true},
		"master_replid2:h second_repl_offset:2":                              {Promoted: probe.Yes, FormerID: "h", FormerOffset: 2, LoadedData: true},
		"master_replid2:0000 total_net_repl_input_bytes:9":                   {Promoted: probe.Yes},
		"master_replid2:h second_repl_offset:2 total_net_repl_input_bytes:0": {Promoted: probe.No, FormerID: "h", FormerOffset: 2, LoadedData: true},
		"master_replid2:0000 second_repl_offset:2":                           {Promoted: probe.No, FormerOffset: 2, LoadedData: true},
		"rdb_last_load_keys_loaded:1":                                        {LoadedData: true},
		"sync_partial_err:1":                                                 {DeniedResyncs: true},
		"redis_version:6.2.1 cluster_enabled:1":                              {KeepsScripts: true, InCluster: probe.Yes},
		"role:master cluster_enabled:0":                                      {InCluster: probe.No},
	} {
		want.Started = now
		assert.Equal(t, want, info(fields).Server(now), fields)
	}
	assert.Equal(t, now.Add(-9*time.Second), info("uptime_in_seconds:10").Server(now).Started, "it errs late")
}

func TestSoftwareIsKnownByItsOwnVersion(t *testing.T) {
	for fields, want := range map[string]string{
		"": "", "redis_version:7.2.4": "redis 7.2.4", "redis_version:7.2.4 valkey_version:8.0.1": "valkey 8.0.1",
	} {
		assert.Equal(t, want, read(t, probe.Survey{Ask: probe.AskInfo}, answers{"info": info(fields)}).Software(), fields)
	}
}

func TestOnlyAWholeServerIsStandalone(t *testing.T) {
	for fields, want := range map[string]bool{
		"run_id:r role:master cluster_enabled:0": true, "run_id:r role:master cluster_enabled:1": false,
		"run_id:r role:master": false, "run_id:r cluster_enabled:0": false,
	} {
		assert.Equal(t, want, info(fields).Server(now).Standalone, fields)
	}
}

func TestInfoOfAnotherServer(t *testing.T) {
	master := probe.Server{ReplID: "h"}
	assert.True(t, info("role:master master_replid:h").IsOf(master))
	assert.False(t, info("role:slave master_replid:h").IsOf(master))
	assert.False(t, info("role:master master_replid:i").IsOf(master))

	assert.True(t, info("cmdstat_replicaof:calls=1").WasToldToFollow())
	assert.True(t, info("cmdstat_slaveof:calls=1").WasToldToFollow())
	assert.False(t, info("cmdstat_info:calls=1").WasToldToFollow())

	for fields, want := range map[string]probe.Maybe{"": probe.Unknown, "slave_priority:0": probe.No, "slave_priority:100": probe.Yes} {
		assert.Equal(t, want, info(fields).Priority(), fields)
	}
}

func memory(t *testing.T, fields string) probe.Memory {
	m := read(t, probe.Survey{Ask: probe.AskMemory}, answers{"info memory": info(fields)}).Memory
	assert.Equal(t, info(fields).Text("maxmemory_policy"), m.Policy)
	m.Policy = ""
	return m
}

func TestWhatAFullServerEvicts(t *testing.T) {
	const strict = "maxmemory_policy:noeviction used_memory:10 "
	for fields, want := range map[string]probe.Memory{
		"":                     {},
		strict + "maxmemory:0": {EvictsVolatile: probe.No},
		strict + "maxmemory:9": {EvictsVolatile: probe.No, Full: true},
		strict + "maxmemory:9 mem_not_counted_for_evict:1": {EvictsVolatile: probe.No},
		"maxmemory_policy:volatile-lru maxmemory:9":        {EvictsVolatile: probe.Yes},
		"maxmemory_policy:volatile-lru":                    {EvictsVolatile: probe.Yes},
		"maxmemory_policy:volatile-lru maxmemory:0":        {EvictsVolatile: probe.No},
		"maxmemory_policy:allkeys-lru maxmemory:9":         {EvictsVolatile: probe.No, EvictsAny: true},
		"maxmemory_policy:allkeys-lru maxmemory:0":         {EvictsVolatile: probe.No},
		"connected_clients:1":                              {EvictsVolatile: probe.No},
		"connected_clients:1 redis_version:7.2.4":          {},
	} {
		assert.Equal(t, want, memory(t, fields), fields)
	}
}

func TestAHiddenLimitIsNotAFullServer(t *testing.T) {
	assert.False(t, memory(t, "maxmemory_policy:noeviction used_memory:10").Full)
}

func TestReplicasOfEachKindOfServer(t *testing.T) {
	for line, want := range map[string]probe.Replica{
		"ip=a,port=1,state=online,offset=9,lag=2":       {Addr: "a:1", Online: true, Offset: 9, Lag: 2 * time.Second},
		"ip=a,port=1,state=wait_bgsave,offset=0,lag=0":  {Addr: "a:1"},
		"ip=a,port=1,state=stable_sync,lag=70":          {Addr: "a:1", Online: true, Offset: 100},
		"ip=a,port=1,offset=9,lag=70":                   {Addr: "a:1", Online: true, Offset: 9},
		"ip=0.0.0.0,port=0,state=online,offset=0,lag=0": {Addr: probe.Hidden, Online: true, Offset: 100},
		"ip=a,port=1,state=online,offset=9,lag=0,io=4":  {Addr: "a:1", Online: true, Offset: 9},
	} {
		assert.Equal(t, probe.List{Offset: 100, Replicas: []probe.Replica{want}, NoOffsets: want.Offset == 100}, info("slave0:"+line+" master_repl_offset:100").Replicas(), line)
	}
}

func TestReplicasAtOneAddressAreNumberedFromTheMostUpToDate(t *testing.T) {
	got := info("slave0:ip=a,port=1,state=online,offset=1,lag=0 slave1:ip=a,port=1,state=online,offset=2,lag=1 " +
		"slave2:ip=a,port=1,state=online,offset=2,lag=0 slave3:ip=a,port=1,state=wait_bgsave,offset=1,lag=0").Replicas()
	assert.Equal(t, []probe.Replica{
		{Addr: "a:1", Online: true, Offset: 2}, {Addr: "a:1#2", Online: true, Offset: 2, Lag: time.Second},
		{Addr: "a:1#3", Online: true, Offset: 1}, {Addr: "a:1#4", Offset: 1},
	}, got.Replicas)
	assert.True(t, got.Find("a:1").Online)
	assert.True(t, info("slave0:ip=a,port=1 slave1:ip=b,port=1,offset=9").Replicas().NoOffsets, "one without is enough")
	assert.Zero(t, got.Find("b:1"))
	assert.Equal(t, "[::1]:7", probe.Dialable("::1:7#2"))
}

func TestRoleOfEachKindOfServer(t *testing.T) {
	sharded, replica := probe.Role{Sharded: true}, probe.Role{Replica: true}
	for _, c := range []struct {
		reply list
		want  probe.Role
	}{
		{list{"master", int64(9), list{list{"a", "1", "7"}, list{"b"}}}, probe.Role{List: probe.List{Offset: 9, Replicas: []probe.Replica{{Addr: "a:1", Online: true, Offset: 7}}}}},
		{list{"master", list{list{"a", "1", "online"}, list{"b", "1", "full_sync"}}}, probe.Role{List: probe.List{NoOffsets: true, Replicas: []probe.Replica{{Addr: "a:1", Online: true}, {Addr: "b:1"}}}}},
		{list{"slave", "m", int64(1), "connected", int64(9)}, replica},
		{list{"replica", "m", "1", "online"}, replica},
		{list{"slave"}, sharded},
		{list{"slave", "m", int64(1), "connected", int64(9), "slave"}, sharded},
		{list{"master", int64(9)}, sharded},
		{list{"master", int64(9), list{}, list{}}, sharded},
		{list{list{"master"}, list{"master"}}, sharded},
	} {
		assert.Equal(t, c.want, probe.ParseRole(c.reply), "%v", c.reply)
	}
}
