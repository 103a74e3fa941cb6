package trust_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/trust"
)

const (
	peerLine    = "peer h:2@2 master - 0 NOW 2 connected 9000-16383\n"
	replicaLine = "heir a:1@2 slave me 0 NOW 1 connected\n"
)

// asNode makes the server a node that has read its cluster and its slots from its file.
func asNode(id string) event {
	return both(serves(1, "0-8000"), sees(peerLine), says("cluster_enabled:1 cluster_stats_messages_sent:9 cmdstat_cluster|nodes:calls=1 node:"+id))
}

func serves(epoch int, slots string) event {
	return func(w *world) {
		w.server.myself = fmt.Sprint(epoch, " connected ", slots)
		w.server.set(fmt.Sprint("cluster_current_epoch:", epoch))
	}
}

func sees(lines string) event { return func(w *world) { w.server.others = lines } }

var (
	assigned  = says("cmdstat_cluster|addslots:calls=1")
	imported  = says("cmdstat_cluster|setslot:calls=2")
	greeted   = says("cluster_stats_messages_meet_received:1")
	redis6    = says("cmdstat_cluster|nodes:")
	inCluster = both(via(trust.Route{Cluster: true}), asNode("me"), assigned)
	takesOver = both(promotes("new"), asNode("heir"), serves(3, "0-8000"))
)

// movesOn has the Client watch the master's successor at another address.
func movesOn(w *world) {
	earlier := w.view.History
	newClient(w)
	w.others = []trust.History{{NodeID: "unknown"}, {NodeID: "empty", Slots: &slot.Set{}}, earlier}
}

func asksPeers(peers ...*trust.View) event {
	return func(w *world) { w.step(trust.PeersAsked{Term: w.view.Term, Slots: w.view.Slots, Peers: peers}) }
}

func peersFail(w *world) {
	w.step(trust.PeersAsked{Term: w.view.Term, Slots: w.view.Slots, Err: errors.New("h:2 is silent")})
}

func peer(epoch int64, slots, importing string) *trust.View {
	node := probe.Node{ID: "peer", Epoch: epoch, Slots: slot.Parse(slots)}
	return &trust.View{Slots: &trust.Slots{Cluster: &probe.Cluster{Node: node, Importing: slot.Parse(importing)}}}
}

func peerLost(loss probe.Loss) *trust.View {
	return &trust.View{History: trust.History{Losses: []probe.Loss{loss}}}
}

func inSlot(n int) event { return func(w *world) { w.entrant.Slot = n } }

// errorHas checks that there is an error with the given words, or else none.
func errorHas(w *world, err error, words string) {
	if words == "" {
		require.NoError(w, err)
	} else {
		require.ErrorContains(w, err, words)
	}
}

func unsettled(n int, words string) event {
	return func(w *world) { errorHas(w, w.view.Slots.Unsettled(n), words) }
}
func unverified(n int, words string) event {
	return func(w *world) { errorHas(w, w.view.Slots.Unverified(n), words) }
}
func settled(n int) event  { return unsettled(n, "") }
func verified(n int) event { return unverified(n, "") }

func TestAClusterMasterHasRestartedUnlessItHasJustJoined(t *testing.T) {
	tell(t, stories{
		"it has read its slots from its file": {polls, waitsUntil(30)},
		"at any age":                          {silence(100), polls, ttl(200), waitsUntil(200)},
		"a new cluster":                       {assigned, says("sync_partial_err:1"), polls, looksUntil(1.25), until(1.25), enters},
		"a new node":                          {greeted, serves(1, ""), polls, enters},
		"a new node of Redis 6":               {greeted, redis6, serves(1, ""), polls, enters},
		"one that has imported its slot":      {greeted, imported, serves(1, "5"), polls, enters},
		"with another master's note": {
			assigned, polls, reloads("third"), asNode("me"), assigned, newClient, until(2), enters,
		},
		"a promoted one must still wait for word": {takesOver, startedAt(0), greeted, serves(3, ""), polls, looksUntil(1.25)},
		"it will not say":                         {refuses("cluster"), polls, waitsUntil(30)},
		"and is old":                              {refuses("cluster"), silence(30), until(32), losses(0)},
		"it has given all its slots away since":   {demoted, imported, polls, losses(1), noRestart},
		"or may have, on Redis 6":                 {demoted, redis6, polls, losses(1)},
		"it was promoted with nothing copied":     {takesOver, startedAt(0), says("second_repl_offset:1"), silence(40), polls, ttl(200), waitsUntil(200)},
		"it has failed over and back":             {takesOver, startedAt(0), says("sync_partial_err:1"), polls, waitsUntil(30)},
		"but not in a new cluster":                {takesOver, startedAt(0), says("sync_partial_err:1"), assigned, polls, losses(0)},
		"a replica that never had any":            {demoted, polls, losses(0)},
		"one that was drained without a restart":  {demoted, assigned, imported, polls, losses(0)},
	}, inCluster, boots("new"), asNode("me"))
}

func TestAClusterMasterIsKnownAtAnyAddress(t *testing.T) {
	stranger := both(boots("new"), asNode("stranger"), assigned)
	tell(t, stories{
		"by its node id":                          {boots("new"), asNode("me"), greeted, redis6, serves(1, "0-10"), polls, waitsUntil(35)},
		"by its history":                          {takesOver, says("node:other"), behind, polls, waitsUntil(35)},
		"as a former replica":                     {takesOver, missedStep, noNote, polls, waitsUntil(35)},
		"by the slots it is given":                {stranger, polls, waitsUntil(35)},
		"not by some of them":                     {stranger, serves(1, "0-7999"), polls, losses(0)},
		"not if they moved to it":                 {stranger, imported, polls, losses(0)},
		"not while the other serves":              {stranger, sees("me h:3@2 master - 0 NOW 2 connected 9000\n"), polls, losses(0)},
		"not if it was given none":                {takesOver, says("node:other"), missedStep, noNote, polls, losses(0)},
		"a note under another key proves nothing": {silence(40), takesOver, missedStep, flushed, serves(3, "1-2"), polls, losses(0)},
		"the latest that fits": {func(w *world) {
			older := w.others[2]
			older.Heard = second(-20)
			w.others = append([]trust.History{older}, w.others...)
		}, boots("new"), startedAt(-100), asNode("me"), polls, waitsUntil(30)},
	}, inCluster, sees(peerLine+replicaLine), has("a"), knows, movesOn, silence(5))
}

func TestAClusterMasterMustHaveItsLiveReplicas(t *testing.T) {
	cutOff := both(has(""), sees("peer h:2@2 master - 0 5 2 connected 9000-16383\n"+replicaLine))
	tell(t, stories{
		"for a new Client":                          {cutOff, until(20), polls, lacksReplica, nextSurvey(20.2)},
		"for one that was idle":                     {has("a!"), knows, sleeps, cutOff, silence(100), polls, lacksReplica},
		"until the others answer":                   {cutOff, until(20), sees(peerLine + replicaLine), until(20.2), enters, until(25), enters},
		"not those that have failed since":          {has("a"), knows, sleeps, has(""), sees(peerLine), silence(30), polls, enters},
		"unless the gap was short":                  {has("a"), knows, has(""), sees(peerLine), silence(29), polls, lacksReplica},
		"a dropped one that is back":                {has("a"), knows, has(""), until(16), enters, has("a@90"), silence(20), polls, enters, needs(1)},
		"the map is read only while one is missing": {has("a"), knows, sends("cluster nodes", 0, until(5))},
		"the map is refused":                        {refuses("cluster nodes"), has("a b"), knows, has("a"), until(15), lacksReplica, until(16), enters},
		"a dropped one is not missed again":         {cutOff, until(20), sees(peerLine + replicaLine), until(21), suspects, surveys, enters},
		"a restarted one has lost its map":          {has("a"), knows, boots("new"), asNode("me"), polls, lacksReplica},
	}, inCluster, sees(peerLine+replicaLine))
}

func TestAPauseGoesWithItsSlots(t *testing.T) {
	gains := func(epoch int, slots string) event { return both(imported, serves(epoch, "0-8000 "+slots), polls) }
	restart := probe.Loss{At: second(-5), By: probe.Restart}
	restarted, only9001 := peerLost(restart), slot.Parse("9001")
	later := func(change func(*probe.Loss)) event {
		loss := restart
		change(&loss)
		return both(gains(3, "9000"), asksPeers(restarted), gains(4, "9000-9001"), asksPeers(peerLost(loss)))
	}
	tell(t, stories{
		"its first slots are its own": {settled(1), unsettled(9000, "has just moved")},
		"a new one waits for the others": {
			gains(3, "9000"), settled(1), unsettled(9000, "must be asked"), peersFail, polls, suspects, polls, unsettled(9000, "h:2 is silent"),
			asksPeers(), settled(9000), enters,
		},
		"only that slot is paused": {gains(3, "9000"), asksPeers(restarted), inSlot(1), enters, inSlot(-1), enters, inSlot(9000), waitsUntil(25), gives(), func(w *world) {
			require.Contains(w, w.pause().Text, "slot has moved")
		}},
		"for a new Client too":   {gains(3, "9000"), asksPeers(restarted), polls, newClient, polls, settled(9000), inSlot(9000), waitsUntil(25)},
		"who need not ask again": {gains(3, "9000"), asksPeers(), polls, newClient, polls, settled(9000)},
		"and after a failover":   {gains(3, "9000"), asksPeers(), polls, takesOver, serves(4, "0-8000 9000"), newClient, polls, settled(9000)},
		"but not after two":      {promotes("mid"), takesOver, newClient, polls, unsettled(1, "must be asked")},
		"without a note":         {noNote, gains(3, "9000"), asksPeers(), suspects, polls, settled(9000), settled(1)},
		"no slot, no pause":      {asksPeers(restarted), losses(0)},
		"a pause that had moved before": {
			gains(3, "9000-9001"), asksPeers(peerLost(probe.Loss{At: start, By: probe.Restart, Slots: &only9001})),
			inSlot(9000), enters, inSlot(9001), waitsUntil(30),
		},
		"slots that come one by one": {later(func(l *probe.Loss) { l.At = second(-6) }), losses(1), inSlot(9000), waitsUntil(25), inSlot(9001), waitsUntil(25)},
		"from another restart":       {later(func(l *probe.Loss) { l.At = second(-2) }), inSlot(9000), waitsUntil(25), inSlot(9001), waitsUntil(28)},
		"with another TTL":           {later(func(l *probe.Loss) { l.TTL = seconds(60) }), inSlot(9000), waitsUntil(25), inSlot(9001), waitsUntil(55)},
		"from a jump":                {later(func(l *probe.Loss) { l.By = seconds(1) }), losses(2), inSlot(9000), waitsUntil(25), inSlot(9001), enters},
		"beside one for all slots":   {gains(3, "9000"), asksPeers(restarted), notice(-5), losses(1), inSlot(1), waitsUntil(25)},
		"or after it":                {notice(-9), gains(3, "9000"), asksPeers(restarted), inSlot(1), waitsUntil(21), inSlot(9000), waitsUntil(25)},
		"one that came since they were asked": {gains(3, "9000"), func(w *world) {
			asked := trust.PeersAsked{Term: 1, Slots: w.view.Slots}
			both(gains(4, "9000-9001"), observes(asked), settled(9000), unsettled(9001, "must be asked"))(w)
		}},
		"an answer from another term":           {gains(3, "9000"), func(w *world) { w.step(trust.PeersAsked{Term: 9, Slots: w.view.Slots}) }, unsettled(9000, "must be asked")},
		"one that has been away":                {gains(5, ""), unsettled(1, "must be asked")},
		"not with RestartGrace(0)":              {grace(0), gains(3, "9000"), settled(9000)},
		"tickets follow a slot that leaves":     {rechecks(false, gains(3, "9000")), rechecks(true, gains(4, "")), unsettled(9000, "has just moved")},
		"the note leaves a slot that has moved": {fails("hmget", "MOVED 1 h:2"), surveys, nextSurvey(0)},
		"the map is hidden from now on":         {refuses("cluster nodes"), suspects, polls, asksPeers(), func(w *world) { require.Nil(w, w.view.Slots) }},
		"the later date holds for both":         {later(func(l *probe.Loss) { l.At = second(-4.5) }), inSlot(9001), waitsUntil(25.5)},
		"a restart after a jump": {
			gains(3, "9000"), asksPeers(peerLost(probe.Loss{At: restart.At, By: seconds(1)})), gains(4, "9000-9001"), asksPeers(restarted), inSlot(9000), enters,
		},
		"slot 0 is a slot":                         {gains(3, ""), asksPeers(restarted), inSlot(0), waitsUntil(25)},
		"the note follows the epoch":               {serves(5, "0-8000"), polls, imported, newClient, polls, settled(1)},
		"a slot that is not here":                  {func(w *world) { require.ErrorIs(w, w.view.Slots.Unsettled(9000), trust.ErrSlotMoved) }},
		"also a note that is empty":                {flushed, refuses("write"), polls, fails("hmget", "MOVED 1 h:2"), surveys, nextSurvey(0)},
		"nothing is tied to a node with no run id": {says("run_id:0000"), newClient, polls, func(w *world) { require.Nil(w, w.view.Slots) }},
	}, inCluster, knows)
}

func TestAPromotedMasterWithoutANoteAsksAfterItsFormerMaster(t *testing.T) {
	formerMaster := func(replID string) trust.History {
		return trust.History{Server: probe.Server{ReplID: replID, DeniedResyncs: true, Started: second(-5)}}
	}
	asks := func(replID string) event { return asksPeers(&trust.View{History: formerMaster(replID)}) }
	tell(t, stories{
		"which follows it now":          {takesOver, has("a"), polls, asks("new1"), inSlot(1), waitsUntil(25)},
		"or has yet to":                 {takesOver, has("a"), polls, asks("old1"), inSlot(1), waitsUntil(25)},
		"it waits for one that is down": {takesOver, has(""), until(2), waitsUntil(30)},
		"not in a new cluster":          {takesOver, polls, asksPeers(&trust.View{Assigned: true, History: formerMaster("new1")}), losses(0)},
		"which its View tells":          {polls, func(w *world) { require.True(w, w.view.Assigned) }},
		"not after another shard":       {takesOver, polls, asks("other"), losses(0)},
		"not if it has a note":          {knows, takesOver, newClient, polls, asks("new1"), losses(0)},
		"nor for a slot that came":      {knows, takesOver, polls, asksPeers(), imported, serves(4, "0-8000 9000"), polls, asks("new1"), losses(0)},
	}, inCluster)
}

func TestAPromotedMasterMustAskWhichSlotsWereMoving(t *testing.T) {
	const unasked, moving = "the others must say", "finish the move"
	looksOn := func(node probe.Node, server probe.Server, claims, want string) event {
		return func(w *world) {
			view := peer(2, claims, "")
			view.History.Server = server
			require.Equal(w, slot.Parse(want), w.view.Slots.Unclear(node, view))
		}
	}
	looksIn := func(want string, promoted probe.Maybe) event {
		return looksOn(probe.Node{}, probe.Server{Promoted: promoted}, "9000", want)
	}
	finds := func(peer *trust.View, strays probe.Strays) event {
		return func(w *world) {
			w.step(trust.PeersAsked{Term: w.view.Term, Slots: w.view.Slots, Peers: []*trust.View{peer}, Strays: map[*trust.View]probe.Strays{peer: strays}})
		}
	}
	hasKeysIn := func(slots string) event { return finds(&trust.View{}, probe.Strays{Ours: slot.Parse(slots)}) }
	perhapsIn5 := func(reached float64, replica bool) event {
		peer := &trust.View{Reached: second(reached), History: trust.History{Server: probe.Server{Replica: replica}}}
		return finds(peer, probe.Strays{Perhaps: slot.Parse("5")})
	}
	mayHaveKeysIn5 := perhapsIn5(6, false)
	tell(t, stories{
		"before any call":                  {polls, unverified(1, unasked), verified(9000), peersFail, unverified(1, "h:2 is silent")},
		"none was":                         {polls, asksPeers(peer(2, "9000", "9001")), verified(1), asksPeers(peer(2, "", "1")), verified(1)},
		"a new Client need not":            {polls, asksPeers(), polls, newClient, polls, verified(1)},
		"nor this one again":               {noNote, polls, asksPeers(), suspects, polls, verified(1)},
		"one is being imported":            {polls, asksPeers(peer(2, "", "5")), suspects, polls, verified(1), unverified(5, moving), asksPeers(), verified(5)},
		"a new Client must ask":            {polls, asksPeers(peer(2, "", "5")), polls, newClient, polls, unverified(5, unasked)},
		"a promoted peer has its keys":     {polls, looksIn("0-8000", probe.Yes), hasKeysIn("5"), verified(1), unverified(5, moving), looksIn("5", probe.Unknown), hasKeysIn(""), verified(5), looksIn("", probe.Yes)},
		"or may have, for one TTL":         {silence(5), polls, mayHaveKeysIn5, verified(5), inSlot(1), enters, inSlot(5), waitsUntil(35), polls, newClient, polls, inSlot(5), waitsUntil(35)},
		"from its own promotion on":        {silence(5), polls, perhapsIn5(-10, false), inSlot(5), waitsUntil(20)},
		"if it has been promoted":          {silence(5), polls, perhapsIn5(-10, true), inSlot(5), waitsUntil(35)},
		"not in a slot that is moving now": {serves(3, "0-8000 [0->-peer]"), polls, looksIn("1-8000", probe.Yes)},
		"but not those that come later":    {polls, asksPeers(), mayHaveKeysIn5, losses(0)},
		"or one that is about to be":       {polls, looksOn(probe.Node{Heir: true}, probe.Server{Replica: true}, "", "0-8000")},
		"not its own replica":              {polls, looksOn(probe.Node{}, probe.Server{Replica: true, Promoted: probe.Yes}, "", "")},
		"nor its former master":            {polls, looksOn(probe.Node{}, probe.Server{Promoted: probe.Yes}, "0-8000", "")},
		"no other peer can":                {polls, looksIn("", probe.No)},
		"one has gone already":             {polls, asksPeers(peer(4, "5", "")), unverified(5, moving)},
		"an older claim is void":           {polls, asksPeers(peer(3, "5", "")), verified(5)},
		"it knows of the move":             {serves(3, "0-8000 [5->-peer]"), polls, asksPeers(peer(2, "", "5")), verified(5)},
		"it is not its own peer":           {says("node:peer"), polls, asksPeers(peer(2, "", "5")), verified(5)},
		"with only Replicas":               {grace(0), polls, unverified(1, unasked)},
		"with only RestartGrace":           {minimum(0), polls, unverified(1, unasked)},
		"not with neither":                 {unprotected, via(trust.Route{Cluster: true, Member: true}), polls, verified(1)},
		"not one that was never promoted":  {leadsTo("old"), newClient, polls, verified(1)},
		"a later move is no dispute":       {noNote, polls, asksPeers(), suspects, polls, asksPeers(peer(2, "", "1")), verified(1)},
		"whatever the note says":           {polls, fails("write", "OOM"), asksPeers(), polls, asksPeers(peer(2, "", "1")), verified(1)},
	}, inCluster, knows, takesOver)
}
