package probe_test

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/slot"
)

type list = []any

// answers has a server's replies and errors, by the whole command or else by its first word.
type answers map[string]any

func (a answers) with(more answers) answers {
	all := maps.Clone(a)
	maps.Copy(all, more)
	return all
}

type reply struct{ value any }

func (r reply) Result() (any, error) {
	switch value := r.value.(type) {
	case error:
		return nil, value
	case probe.Info:
		return string(value), nil
	}
	return r.value, nil
}

const roundTrip = 10 * time.Millisecond

func try(s probe.Survey, server answers) (*probe.Facts, error) {
	var replies []reply
	for _, command := range s.Commands() {
		value, found := server[strings.Join(command, " ")]
		if !found {
			value = server[command[0]]
		}
		replies = append(replies, reply{value})
	}
	return probe.Read(s, now, now.Add(roundTrip), replies)
}

func read(t *testing.T, s probe.Survey, server answers) *probe.Facts {
	facts, err := try(s, server)
	require.NoError(t, err)
	return facts
}

// settle asks until the questions suit the server.
func settle(t *testing.T, s probe.Survey, server answers) *probe.Facts {
	s = s.First()
	for range 4 {
		facts, again := read(t, s, server), false
		if s, again = facts.FollowUp(); !again {
			return facts
		}
	}
	t.Fatal("the questions never settle")
	return nil
}

func commands(s probe.Survey) string {
	var all []string
	for _, command := range s.Commands() {
		all = append(all, strings.Join(command, " "))
	}
	return strings.Join(all, ", ")
}

const whole = "run_id:r role:master master_replid:h maxmemory_policy:noeviction "

var (
	protected = probe.Survey{Prefix: "g:", Replicas: true, Restarts: true, Acks: 1}
	errNoPerm = errors.New("NOPERM this user has no permissions")
	plain     = answers{"info": info(whole + "connected_slaves:0 cluster_enabled:0")}
	hiding    = answers{"info": info("run_id:r role:master"), "role": list{"master", int64(0), list{}}, "wait": int64(0)}
	node      = answers{"info": info(whole + "connected_slaves:0 cluster_enabled:1"), "cluster nodes": "a h:1@2 myself,master - 0 0 1 connected 0-16383"}
)

func TestOnlyAFinalErrorIsARefusal(t *testing.T) {
	for text, want := range map[string]bool{
		"NOPERM this user has no permissions to run the 'info' command":     true,
		"WRONGTYPE Operation against a key holding the wrong kind of value": true,
		"ERR ACL failure in script: no permissions":                         true,
		"ERR The user executing the script can't run this command":          true,
		"ERR unknown command 'role'":                                        true,
		"ERR Unknown subcommand 'numsub'":                                   true,
		"ERR unsupported command":                                           true,
		"ERR Command is not available: 'WAIT'":                              true,
		"ERR command 'role' is disabled":                                    true,
		"ERR This instance has cluster support disabled":                    true,
		"ERR command not allowed":                                           true,
		"ERR not supported":                                                 true,
		"ERR wrong number of arguments for 'info' command":                  true,
		"ERR syntax error":                                                  true,
		"ERR proxy has no backend":                                          false,
		"ERR max number of clients reached":                                 false,
		"LOADING Redis is loading the dataset in memory":                    false,
		"OOM command not allowed when used memory > 'maxmemory'":            false,
		"MISCONF Commands that may modify the data set are disabled":        false,
	} {
		assert.Equal(t, want, probe.Refusal(errors.New(text)), text)
	}
	assert.False(t, probe.Refusal(nil))
}

func TestAnErrorThatMayPassLeavesNoFacts(t *testing.T) {
	first, outage := protected.First(), errors.New("ERR proxy has no backend")
	_, err := try(first, plain.with(answers{"time": outage, "hgetall": errors.New("ERR later")}))
	require.ErrorIs(t, err, outage)

	replica := read(t, first, answers{"info": info("role:slave"), "hgetall": outage})
	assert.True(t, replica.Server.Replica, "a replica may fail the questions for a master")

	refused := read(t, first, plain.with(answers{"hmget": errNoPerm}))
	assert.Equal(t, map[probe.Question]error{probe.AskNote: errNoPerm}, refused.Refused)
	assert.False(t, refused.Answered(probe.AskNote))
	assert.False(t, refused.Answered(probe.AskNodes))
	assert.Nil(t, refused.Cluster)
	assert.True(t, refused.Answered(probe.AskRecord))
}

func TestAKeyThatIsNotServedIsNotAnswered(t *testing.T) {
	for text, moved := range map[string]bool{"MOVED 1 h:2": true, "ASK 1 h:2": true, "CLUSTERDOWN The cluster is down": false} {
		f := read(t, protected.First(), plain.with(answers{"hmget": errors.New(text)}))
		_, again := f.FollowUp()
		assert.Equal(t, [3]bool{moved, moved, !moved}, [3]bool{f.Moved, again, f.Down != nil}, text)
		assert.False(t, f.Answered(probe.AskNote) || f.Answered(probe.AskRecord), text)
		assert.True(t, f.Answered(probe.AskInfo), text)
	}
}

func TestQuestionsSuitTheServer(t *testing.T) {
	const (
		sentinels = "pubsub numsub __sentinel__:hello, "
		cluster   = "cluster nodes, cluster info, info commandstats, "
		record    = "hgetall g:replicas, "
		note      = "hmget g:server ~note"
		notices   = `pubsub channels g:restarted:*`
		sections  = "info replication, info memory, time, "
	)
	guessed, onlyRestarts, onlyReplicas := protected, protected, protected
	guessed.Cluster, onlyRestarts.Replicas, onlyReplicas.Restarts = true, false, false
	hidingNode := node.with(hiding).with(answers{"info": info("run_id:r cluster_enabled:1"), "wait": errNoPerm, "role": errNoPerm})
	for title, c := range map[string]struct {
		survey      probe.Survey
		server      answers
		full, short string
	}{
		"Redis":             {protected, plain, sentinels + record + note + ", " + notices, sections + sentinels + record + note},
		"a wrong guess":     {guessed, plain, sentinels + record + note + ", " + notices, sections + sentinels + record + note},
		"only RestartGrace": {onlyRestarts, hiding, note + ", " + notices + ", role", "info server, info replication, time, " + note + ", role"},
		"only Replicas":     {onlyReplicas, plain, sentinels + "hgetall g:replicas", sections + sentinels + "hgetall g:replicas"},
		"hidden replicas": {
			protected, hiding, sentinels + record + note + ", " + notices + ", wait 64 100, role",
			"info server, info replication, time, " + sentinels + record + note + ", wait 1 100, role",
		},
		"replicas in ROLE": {
			onlyReplicas, hiding.with(answers{"role": list{"master", int64(0), list{list{"a", "1", "0"}}}}), sentinels + "hgetall g:replicas, role",
			"info server, info replication, time, " + sentinels + "hgetall g:replicas, role",
		},
		"no INFO":          {onlyRestarts, answers{"info": errNoPerm, "role": errNoPerm}, "role", "time"},
		"a node":           {protected, node, cluster + "hmget g:server:0 ~note, " + notices, sections + "cluster info, hmget g:server:0 ~note"},
		"with no slots":    {guessed, hidingNode.with(answers{"cluster nodes": "a h:1@2 myself,master - 0 0 1 connected"}), cluster + notices + ", wait 64 100, role", "info server, time, cluster info"},
		"with no map":      {guessed, node.with(answers{"cluster nodes": errNoPerm}), cluster + notices, sections + "cluster info"},
		"hiding replicas":  {onlyReplicas, hidingNode, cluster + "hgetall g:replicas:0, wait 64 100, role", "info server, time, cluster info, hgetall g:replicas:0"},
		"that none awaits": {onlyRestarts, hidingNode, cluster + "hmget g:server:0 ~note, " + notices + ", role", "info server, time, cluster info, hmget g:server:0 ~note"},
	} {
		f := settle(t, c.survey, c.server)
		assert.Equal(t, "info, time, "+c.full, commands(f.Survey), title)
		assert.Equal(t, c.short, commands(f.Short()), title)
	}

	next, again := read(t, protected.First(), answers{"info": info("run_id:r role:slave")}).FollowUp()
	assert.Equal(t, "info, time", commands(next), "a replica")
	assert.False(t, again)
	assert.Contains(t, commands(guessed.First()), cluster, "a guess saves a round trip")
	for _, partial := range []probe.Question{probe.AskInfo, probe.AskTime} {
		_, again = read(t, probe.Survey{Ask: partial}, plain).FollowUp()
		assert.False(t, again, "only a full survey is followed up")
	}
	assert.Equal(t, `a\*\?\[\]\\`, probe.Literal(`a*?[]\`))
	assert.Equal(t, []string{"wait", "2", "1"}, probe.Wait(2, time.Microsecond), "0 would wait for ever")
}

func TestKeysAvoidSlotsThatAreLeaving(t *testing.T) {
	server := node.with(hiding).with(answers{"info": info("run_id:r cluster_enabled:1")})
	before := settle(t, protected, server)
	for _, key := range []string{before.NoteKey, before.RecordKey} {
		leaving := slot.Set{}
		leaving.Add(slot.Of(key), slot.Of(key))
		nodes := "a h:1@2 myself,master - 0 0 1 connected 0-16383 [" + leaving.String() + "->-b]"
		next, again := read(t, before.Survey, server.with(answers{"cluster nodes": nodes})).FollowUp()
		assert.True(t, again, key)
		assert.NotContains(t, []string{next.NoteKey, next.RecordKey}, key)
	}
}

func TestReplicasComeFromTheBestSourceThatShowsAny(t *testing.T) {
	for title, c := range map[string]struct {
		server   answers
		by       probe.Question
		replicas int
	}{
		"INFO":                 {plain, probe.AskReplication, 0},
		"INFO without a count": {answers{"info": info("slave0:ip=a,port=1")}, probe.AskReplication, 1},
		"ROLE":                 {answers{"role": list{"master", int64(0), list{list{"a", "1", "0"}}}, "wait": int64(2)}, probe.AskRole, 1},
		"ROLE shows none":      {nil, probe.AskRole, 0},
		"but WAIT does":        {answers{"wait": int64(1), "wait 64 100": int64(2)}, probe.AskAcks, 2},
		"the first WAIT":       {answers{"wait": int64(1), "wait 64 100": errNoPerm}, probe.AskAcks, 1},
		"the second":           {answers{"wait": errNoPerm, "wait 64 100": int64(1)}, probe.AskAcks, 1},
		"only WAIT":            {answers{"role": errNoPerm}, probe.AskAcks, 0},
		"nothing":              {answers{"role": errNoPerm, "wait": errNoPerm}, 0, 0},
		"a proxy over shards":  {answers{"role": list{}, "wait": int64(2)}, 0, 0},
	} {
		s := protected
		s.Ask = probe.AskInfo | probe.AskRole | probe.AskAcks | probe.AskMoreAcks
		s.Acks = 0
		f := read(t, s, hiding.with(c.server))
		assert.Equal(t, c.by, f.ListedBy, title)
		assert.Len(t, f.List.Replicas, c.replicas, title)
	}
	both := probe.Survey{Ask: probe.AskInfo | probe.AskRole}
	assert.True(t, read(t, both, hiding.with(answers{"info": info("role:slave")})).Server.Replica, "either may say that it is a replica")
	assert.True(t, probe.Counted(2, false).AtLeast)
	assert.True(t, probe.Counted(2, true).Find(probe.Hidden+"#2").Online)
	assert.True(t, settle(t, protected, answers{"info": errNoPerm, "role": list{"slave", "m"}}).Server.Replica)
	assert.Equal(t, 3, settle(t, protected, plain.with(answers{"pubsub": list{probe.HelloChannel, int64(3)}})).Sentinels)
}
