package script_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/guard/guard/internal/script"
)

// The part of the model that only a quorum uses, and then what the model cannot see.

func (m *model) stamp(r *script.Request, token int64, s script.Stamp) bool {
	m.expire()
	t := m.tickets[r.ID]
	if t == nil || t.kept || t.owner.token != token {
		return false
	}
	if r.Reenter != 0 { // a reader inside a writer does not downgrade it
		s.Weight = r.Limit
	}
	t.stamp, t.owner.weight, m.floor = max(t.stamp, s.Token), min(t.owner.weight, s.Weight), max(m.floor, s.Token)
	m.settle()
	return true
}

func (m *model) stampOf(o *modelOwner) (token int64) {
	for _, t := range m.tickets {
		if t.owner == o {
			token = max(token, t.stamp)
		}
	}
	return token
}

func (c *comparison) stampBoth(t *rapid.T) {
	r, o := c.holder(t)
	if rapid.IntRange(0, 3).Draw(t, "another ticket") == 3 {
		r = c.recent(t)
	}
	if r.MayPass {
		t.Skip("a quorum's ticket is marked as Passing instead")
	}
	s := script.Stamp{
		Token:  c.server.now.UnixMicro() + rapid.Int64Range(-3000, 3000).Draw(t, "skew"),
		Weight: rapid.SampledFrom([]int{1, r.Weight, r.Limit}).Draw(t, "weight"),
	}
	done := c.stamp(r, o.token, s)
	require.Equal(t, done, script.Done(c.server.run(t, r.Stamp(o.token, s))))
	c.compareAfter(t, done)
}

func (c *comparison) breakOwnersBoth(t *rapid.T) {
	ids := []string{c.recent(t).Owner.ID, c.recent(t).Owner.ID}
	c.expire()
	maps.DeleteFunc(c.tickets, func(_ string, t *modelTicket) bool { return slices.Contains(ids, t.owner.ID) })
	c.settle()
	require.True(t, script.Done(c.server.run(t, script.BreakOwners(key, ids))))
	c.compareHash(t)
}

func TestStampOutlastsItsHolder(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		for _, expires := range []bool{false, true} {
			s.advance(10 * time.Hour)
			first, ahead := exclusive(script.Mutex, "a.1"), s.now.Add(2*time.Hour).UnixMicro()
			token := s.acquire(t, first, script.Granted)
			s.run(t, first.Stamp(token, script.Stamp{Token: ahead, Weight: 1}))
			if expires {
				s.advance(90 * time.Minute)
			} else {
				s.run(t, first.Release(token))
			}
			require.Greater(t, s.acquire(t, exclusive(script.Mutex, "b.1"), script.Granted), ahead)
		}
	})
}

func TestStampsInAnyOrderLeaveTheLatestAndTheDescription(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		for _, candidate := range []string{"", script.Candidate("10.0.0.1, 80%")} {
			s.advance(10 * time.Hour)
			r := exclusive(script.ReadWrite, "a.1")
			r.Weight, r.Limit, r.Label, r.Candidate = 9, 9, "a, b", candidate
			token := s.acquire(t, r, script.Granted)
			want := s.members(t)
			want[0].Stamp, want[0].Weight = token+5, 1
			for _, stamp := range []script.Stamp{{Token: token + 5, Weight: 1}, {Token: token + 2, Weight: 9}} {
				require.True(t, script.Done(s.run(t, r.Stamp(token, stamp))))
				require.Equal(t, want, s.members(t))
			}
			require.False(t, script.Done(s.run(t, r.Stamp(token+1, script.Stamp{Token: token + 9, Weight: 1}))), "another grant's")
		}
	})
}

func TestBreakOwnersMatchesWholeIDs(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		s.acquire(t, exclusive(script.Mutex, "a.1"), script.Granted)
		for _, id := range []string{"a.11", "ba.1", "a-1"} {
			s.acquire(t, exclusive(script.Mutex, id), script.Queued)
		}
		for _, each := range [][2]string{{"a.11", "[a.1 ba.1 a-1]"}, {"a.1", "[ba.1 a-1]"}, {"a.1", "[ba.1 a-1]"}} {
			s.run(t, script.BreakOwners(key, each[:1]))
			var left []string
			for _, p := range s.members(t) {
				left = append(left, p.Owner)
			}
			require.Equal(t, each[1], fmt.Sprint(left))
		}
	})
}

func TestHolderThatAlsoWaitsIsNotItsOwnRival(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		holder, rival := exclusive(script.Mutex, "a.1"), exclusive(script.Mutex, "b.1")
		s.acquire(t, exclusive(script.Mutex, "leftover.1"), script.Granted)
		s.acquire(t, holder, script.Queued)
		require.False(t, script.Done(s.run(t, holder.Awaited(hints))))

		s.acquire(t, rival, script.Queued)
		require.EqualValues(t, 1, s.LLen(t.Context(), hints).Val())
		require.True(t, script.Done(s.run(t, holder.Awaited(hints))), "behind it")
		require.True(t, script.Done(s.run(t, rival.Awaited(hints))), "ahead of it")
	})
}

// keptElsewhere returns a MinHold of 30 minutes as a server shows it, and leaves that server empty.
func keptElsewhere(t *testing.T, s *server) script.Member {
	r := exclusive(script.Mutex, "a.1")
	r.Label = "tick"
	token := s.acquire(t, r, script.Granted)
	s.run(t, r.Stamp(token, script.Stamp{Token: token + 5, Weight: 1, Runs: "one.two"}))
	s.run(t, r.ReleaseKeeping(token, script.Keep{For: 30 * time.Minute, Granted: token}))
	s.advance(time.Minute)
	kept := s.members(t)[0]
	require.Equal(t, []string{"one", "two"}, kept.Runs)
	require.NoError(t, s.Del(t.Context(), key).Err())
	return kept
}

func TestCopyOfAMinHoldWaitsAtTheHeadAndIsOtherwiseTheSame(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		kept := keptElsewhere(t, s)
		holder, waiter := exclusive(script.Mutex, "b.1"), exclusive(script.Mutex, "c.1")
		token := s.acquire(t, holder, script.Granted)
		s.acquire(t, waiter, script.Queued)
		for range 2 {
			require.True(t, script.Done(s.run(t, script.CopyKept(key, script.Mutex, &kept))))
			require.Zero(t, s.members(t)[1].Token, "it is granted beside a holder")
		}
		require.True(t, s.answer(t, holder, holder.Renew()).Wanted)

		s.run(t, holder.Release(token))
		copied := s.members(t)[0]
		require.Equal(t, []any{"a.1", "tick", 1, kept.Stamp, kept.Runs}, []any{copied.Owner, copied.Label, copied.Count, copied.Stamp, copied.Runs})
		require.InDelta(t, kept.Kept.Age, copied.Kept.Age, float64(time.Millisecond))
		require.InDelta(t, kept.Kept.TimeLeft, copied.Kept.TimeLeft, float64(time.Millisecond))
		require.Equal(t, script.Queued, s.status(t, waiter))
	})
}

func TestMinHoldIsNotCopiedOverAnotherUseOrAfterItsBreak(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		kept := keptElsewhere(t, s)
		copies := func() bool { return script.Done(s.run(t, script.CopyKept(key, script.Mutex, &kept))) }
		s.acquire(t, exclusive(script.ReadWrite, "b.1"), script.Granted)
		require.False(t, copies())
		require.NoError(t, s.Set(t.Context(), key, "stray", 0).Err())
		require.False(t, copies())
		require.NoError(t, s.Del(t.Context(), key).Err())

		s.run(t, script.NoteBroken(key, []string{kept.Owner}, 10*time.Minute))
		s.run(t, script.NoteBroken(key, []string{kept.Owner, "brief.1"}, time.Minute))
		s.advance(2 * time.Minute)
		s.run(t, script.NoteBroken(key, []string{"later.1"}, time.Minute))
		require.False(t, copies())
		snapshot, err := script.ParseSnapshot(s.run(t, script.Survey(key, false)))
		require.NoError(t, err)
		require.ElementsMatch(t, []string{kept.Owner, "later.1"}, snapshot.Broken)
	})
}

func TestReentryUnderAnyTokenNeedsItsOwnerToHold(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		holder, waiter := exclusive(script.Mutex, "a.1"), exclusive(script.Mutex, "b.1")
		s.acquire(t, holder, script.Granted)
		s.acquire(t, waiter, script.Queued)
		for owner, want := range map[script.Owner]script.Status{holder.Owner: script.Granted, waiter.Owner: script.Gone, {ID: "z.1", Field: "z.1"}: script.Gone} {
			r := exclusive(script.Mutex, "joins."+owner.ID)
			r.Owner, r.Reenter = owner, script.AnyToken
			s.acquire(t, r, want)
		}
	})
}

func TestPassingStampReservesTokensUntilALaterOneSettles(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		r, ahead := exclusive(script.Mutex, "a.1"), s.now.Add(time.Hour).UnixMicro()
		r.Passing = true
		holder := func() script.Member {
			lock, err := script.ParseSnapshot(s.run(t, script.Inspect(key, false)))
			require.NoError(t, err)
			return lock.Members[0]
		}
		token := s.acquire(t, r, script.Granted)
		require.True(t, holder().Passing)

		passing := r.Stamp(token, script.Stamp{Token: ahead, Weight: 1, Runs: "run", Passing: true})
		s.run(t, passing)
		require.True(t, holder().Passing)
		require.Equal(t, []string{"run"}, holder().Runs)

		s.run(t, r.Stamp(token, script.Stamp{Token: ahead + 3, Weight: 1, Runs: "run"}))
		s.run(t, passing) // a late copy
		require.False(t, holder().Passing)
		require.Equal(t, ahead+3, holder().Stamp)

		s.run(t, r.Release(0))
		require.Greater(t, s.acquire(t, exclusive(script.Mutex, "b.1"), script.Granted), ahead+script.PassedOn)
	})
}

// The withdrawal of the owner's earlier ticket may still be on its way, on another connection.
func TestTopUpGoesToTheHeadEvenIfItsOwnerIsStillQueued(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		s.acquire(t, exclusive(script.Mutex, "holder.1"), script.Granted)
		s.acquire(t, exclusive(script.Mutex, "waiter.1"), script.Queued)
		earlier, topUp := exclusive(script.Mutex, "late.1"), exclusive(script.Mutex, "late.2")
		s.acquire(t, earlier, script.Queued)
		topUp.Owner, topUp.TopUp = earlier.Owner, true
		s.acquire(t, topUp, script.Queued)
		require.Equal(t, "late.1", s.members(t)[1].Owner)
	})
}
