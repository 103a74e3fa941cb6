package fleetsim

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/simredis"
)

// story is a history that is played on the model by hand. It ends with two holders.
type story struct {
	*sim
	t                         *testing.T
	master                    *simredis.Server
	holder, witness, newcomer *process
}

func judge(t *testing.T, kind string, replicas int, play func(*story)) (excuse Excuse) {
	synctest.Test(t, func(t *testing.T) {
		s := &story{sim: &sim{World: simredis.NewWorld(1), deployment: deployment{kind: kind}}, t: t}
		defer s.Close()
		named := func(name string) *process {
			return &process{Process: &simredis.Process{Name: name, Host: s.NewHost(name)}}
		}
		s.Do(func() {
			s.shards = append(s.shards, s.NewShard("A", replicas, time.Hour))
			s.master, s.holder, s.witness, s.newcomer = s.shards[0].Master, named("holder"), named("witness"), named("newcomer")
		})
		s.runScript(s.holder)
		s.runScript(s.witness)
		held := call{s.holder, 0, s.Now()}
		play(s)
		s.Do(func() { excuse = s.excuse(TwoHolders, newLock("name"), held, call{s.newcomer, s.Now(), s.Now()}) })
	})
	return excuse
}

// runScript uses the first master, and takes a moment over it.
func (s *story) runScript(p *process) {
	rdb := redis.NewClient(&redis.Options{Addr: s.master.Addr(), Dialer: s.Dialer(p.Process)})
	defer func() { require.NoError(s.t, rdb.Close()) }()
	_ = rdb.Info(context.Background()).Err() // a story may have that refused
	for range 2 {
		require.NoError(s.t, rdb.Eval(context.Background(), "return 1", nil).Err())
	}
}

func (s *story) isolate(host *simredis.Host) {
	s.Do(func() { s.Cut([]*simredis.Host{host}, nil, time.Hour) })
}

// restart ends once the newcomer has waited on the new server. The others come first.
func (s *story) restart(disk simredis.Disk, others ...*process) {
	s.Do(func() {
		s.master.Save()
		s.master.Kill()
		s.master.Boot(disk, 0)
	})
	for _, p := range append(others, s.newcomer) {
		s.runScript(p)
	}
	time.Sleep(2 * time.Second)
}

func (s *story) replica() *simredis.Server { return s.shards[0].Servers[1] }

func TestRestartIsExcusedOnlyIfNothingCouldShowIt(t *testing.T) {
	unseen := func(s *story) {
		s.isolate(s.holder.Host)
		s.restart(simredis.Empty)
	}
	assert.Equal(t, UnseenRestart, judge(t, single, 0, unseen))
	assert.Empty(t, judge(t, replicated, 1, unseen), "an older replica")
	assert.Empty(t, judge(t, single, 0, func(s *story) { s.restart(simredis.Empty) }), "the holder is not cut off")
	assert.Empty(t, judge(t, single, 0, func(s *story) {
		s.isolate(s.holder.Host)
		s.restart(simredis.Empty, s.witness)
	}), "another Client saw it")
	assert.Equal(t, UnseenRestart, judge(t, single, 0, func(s *story) {
		s.isolate(s.holder.Host)
		s.Do(func() {
			s.master.Refuse(time.Second, "ERR upstream failure", func(command string) bool { return command == "info" })
		})
		s.restart(simredis.Empty, s.witness)
	}), "it was refused INFO until it left")
	assert.Empty(t, judge(t, single, 0, func(s *story) {
		s.isolate(s.holder.Host)
		s.restart(simredis.Snapshot)
	}), "the server has persistence")
}

func TestPromotionIsExcusedOnlyAfterTheLastReplicaHasStoppedCounting(t *testing.T) {
	promoteAfter := func(away time.Duration) func(*story) {
		return func(s *story) {
			s.isolate(s.replica().Host)
			time.Sleep(away)
			s.Do(s.replica().Promote)
		}
	}
	assert.Empty(t, judge(t, replicated, 1, promoteAfter(12*time.Second)))
	assert.Equal(t, Uncounted, judge(t, replicated, 1, promoteAfter(16*time.Second)))
}

func TestPartitionIsExcusedOnlyIfLongAndWithoutAReferee(t *testing.T) {
	serveOnFor := func(d time.Duration) func(*story) {
		return func(s *story) {
			s.isolate(s.replica().Host)
			s.Do(s.replica().Promote)
			time.Sleep(d)
			s.runScript(s.holder)
		}
	}
	assert.Equal(t, NoReferee, judge(t, replicated, 1, serveOnFor(16*time.Second)))
	assert.Empty(t, judge(t, replicated, 1, serveOnFor(12*time.Second)))
	assert.Empty(t, judge(t, sentinel, 1, serveOnFor(16*time.Second)))
}

func TestQuorumIsErasedOnlyOnceMostServersHaveLostTheirData(t *testing.T) {
	a, b := &simredis.Server{}, &simredis.Server{}
	bootedEmpty := []*simredis.Fact{{Kind: simredis.Restart, Server: a, Erased: true}}
	s := &sim{deployment: deployment{kind: quorum, shards: make([]*simredis.Shard, 3)}}
	require.False(t, s.wasErased(bootedEmpty))
	s.wiped = []*simredis.Server{a}
	require.False(t, s.wasErased(bootedEmpty), "a server counts once")
	s.wiped = []*simredis.Server{b}
	require.True(t, s.wasErased(bootedEmpty), "also while it is down")
}

func TestEmptySuccessorIsExcusedOnlyIfTheHolderDialledInVain(t *testing.T) {
	holderDials := func(dial func(s *story, replaced *simredis.Server)) func(*story) {
		return func(s *story) {
			replaced := s.master
			s.master = s.replica()
			s.Do(s.master.Promote)
			time.Sleep(time.Second)
			s.restart(simredis.Empty)
			dial(s, replaced)
		}
	}
	astray := func(s *story, replaced *simredis.Server) {
		s.master = replaced
		s.runScript(s.holder)
	}
	assert.Equal(t, OtherServers, judge(t, replicated, 1, holderDials(astray)))
	assert.Empty(t, judge(t, replicated, 1, holderDials(func(*story, *simredis.Server) {})), "it did not dial")
	assert.Empty(t, judge(t, replicated, 1, holderDials(func(s *story, replaced *simredis.Server) {
		s.runScript(s.holder)
		astray(s, replaced)
	})), "it has been there")
}
