package probe_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/slot"
)

func TestClusterMapGivesOwnLiveReplicasAndServingMasters(t *testing.T) {
	f := settle(t, protected, node.with(answers{"time": list{"10", "0"}, "cluster info": "cluster_current_epoch:7\r\n", "cluster nodes": `
a h:1@2 myself,master - 0 0 1 connected 0-10 [3->-b] [4->-b] [15-<-b]
b h:2@2 master,fail? - 5000 7000 2 connected 11-20
c h:3@2 master - 0 9000 3 connected
d h:4@2 slave a 0 9000 1 connected
e h:5@2 slave,fail? a 0 9000 1 connected
f h:6@2 slave,fail a 0 9000 1 disconnected
g :0@0 slave,noaddr a 0 9000 1 disconnected
h h:8@2 slave b 0 9000 2 connected
i h:9@2 master,fail - 0 1000 4 disconnected 21
j h:10@2 master - 0 9000 5 disconnected
k h:11@2 master - 9799 9000 6 connected
l h:12@2 master - 9800 9000 7 connected
n h:14@2 slave b 0 9000 2 disconnected
o h:15@2 slave,fail b 0 9000 2 connected
m h:13@2 master - 0 9000 8
`}))
	c := f.Cluster
	assert.EqualValues(t, 7, f.ClusterEpoch)
	assert.Equal(t, probe.Node{ID: "a", Addr: "h:1", Epoch: 1, Slots: slot.Parse("0-10")}, c.Node)
	assert.Equal(t, []string{"d", "e", "f", "g"}, c.ReplicaIDs)
	assert.Equal(t, 2, c.LiveReplicas)
	assert.Equal(t, []time.Time{now, now.Add(-3 * time.Second), now.Add(-9 * time.Second)}, c.Pongs)
	assert.Equal(t, []probe.Node{
		{ID: "b", Addr: "h:2", Epoch: 2, Slots: slot.Parse("11-20")}, {ID: "c", Addr: "h:3", Epoch: 3}, {ID: "l", Addr: "h:12", Epoch: 7},
	}, c.Peers)
	assert.Equal(t, []string{"3-4", "15-15", "22-16383"}, []string{c.Migrating.String(), c.Importing.String(), c.Unserved.String()})
	assert.Equal(t, []probe.Node{{ID: "d", Addr: "h:4"}, {ID: "e", Addr: "h:5"}, {ID: "h", Addr: "h:8"}}, c.Followers)
	assert.True(t, c.Serves("b"))
	assert.False(t, c.Serves("i"))
}

func TestAnHeirFollowsAFailedMasterThatStillHasSlots(t *testing.T) {
	c := settle(t, protected, node.with(answers{"cluster nodes": `
a h:1@2 myself,master - 0 0 1 connected 0-10
b h:2@2 master,fail - 0 0 2 disconnected 11
c h:3@2 master,fail - 0 0 3 disconnected
d h:4@2 slave b 0 0 2 connected
e h:5@2 slave c 0 0 3 connected
`})).Cluster
	assert.Equal(t, []probe.Node{{ID: "d", Addr: "h:4", Heir: true}, {ID: "e", Addr: "h:5"}}, c.Followers)
	assert.Zero(t, c.LiveReplicas, "neither is its own")
}

func TestHowAMasterCameByItsSlots(t *testing.T) {
	const (
		alone   = "cluster_stats_messages_sent:9"
		met     = alone + " cluster_stats_messages_meet_received:1"
		counted = "cmdstat_cluster|nodes:calls=1,usec=5 cmdstat_cluster|"
	)
	const unknown, no, yes = probe.Unknown, probe.No, probe.Yes
	for _, c := range []struct {
		messages, stats            string
		joined, assigned, imported probe.Maybe
	}{
		{"", "", unknown, unknown, unknown},
		{alone, "", no, unknown, unknown},
		{met, "", yes, unknown, unknown},
		{alone + " cluster_stats_messages_meet_sent:1", "", yes, unknown, unknown},
		{met, counted, no, no, no},
		{alone, counted + "addslots:calls=1", yes, yes, no},
		{alone, counted + "addslotsrange:calls=1", yes, yes, no},
		{met, counted + "setslot:calls=1", no, no, yes},
		{met, counted + "setslot:calls=3", no, no, yes},
		{met, counted + "setslot:calls=4", yes, no, yes},
		{"", counted + "setslot:calls=4", yes, no, yes},
		{alone, counted + "setslot:calls=4", no, no, yes},
		{met, counted + "syncslots:calls=1", yes, no, yes},
		{met, counted + "migration:calls=1", yes, no, yes},
	} {
		f := settle(t, probe.Survey{}, node.with(answers{
			"cluster nodes": "a h:1@2 myself,master - 0 0 1 connected 0-1", "cluster info": info(c.messages), "info commandstats": info(c.stats),
		}))
		assert.Equal(t, probe.Arrival{Joined: c.joined, Assigned: c.assigned, Imported: c.imported}, f.Arrival, c)
	}
}
