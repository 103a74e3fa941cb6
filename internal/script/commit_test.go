package script_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/script"
)

// commit is a write under a ticket, with its release.
type commit func(r *script.Request, token int64) script.Call

// underLoneLock runs a test for each kind of commit, on a lock that is still in its short form.
func underLoneLock(t *testing.T, test func(t *testing.T, s *server, write commit, holder *script.Request, token int64)) {
	for kind, write := range map[script.Kind]commit{
		script.Value: func(r *script.Request, token int64) script.Call {
			return r.Store(token, recordKey, "", script.Record{}, "data", true)
		},
		script.Flight: func(r *script.Request, token int64) script.Call {
			return r.Deliver(token, recordKey, script.Record{Data: "data", At: token}, script.Delivery{Keep: time.Hour})
		},
	} {
		t.Run(string(kind), func(t *testing.T) {
			onEachServer(t, func(t *testing.T, s *server) {
				holder := exclusive(kind, "a.1")
				test(t, s, write, holder, s.acquire(t, holder, script.Granted))
			})
		})
	}
}

func TestCommitUnderALoneLockDeletesIt(t *testing.T) {
	underLoneLock(t, func(t *testing.T, s *server, write commit, holder *script.Request, token int64) {
		s.advance(time.Millisecond)
		for range 2 {
			require.True(t, script.Released(s.run(t, write(holder, token))))
			require.Equal(t, "data", s.record(t).Data)
			require.Zero(t, s.Exists(t.Context(), key).Val())
		}
	})
}

func TestCommitUnderALoneLockNeedsItsTicketItsTokenAndItsLease(t *testing.T) {
	underLoneLock(t, func(t *testing.T, s *server, write commit, holder *script.Request, token int64) {
		s.advance(time.Millisecond)
		require.Equal(t, script.Refused, s.run(t, write(exclusive(holder.Kind, "b.1"), token)))
		require.Equal(t, script.Refused, s.run(t, write(holder, token+1)))

		lone := s.HGetAll(t.Context(), key).Val()
		s.advance(holder.TTL - time.Millisecond)
		require.NoError(t, s.HSet(t.Context(), key, lone).Err()) // as on a server where keys get no TTL
		require.Equal(t, script.Refused, s.run(t, write(holder, token)))
		require.False(t, s.record(t).Found)
	})
}

func TestCommitKeepsALoneLocksTokenUntilTheClockHasPassedIt(t *testing.T) {
	underLoneLock(t, func(t *testing.T, s *server, write commit, holder *script.Request, token int64) {
		require.True(t, script.Released(s.run(t, write(holder, token))))
		require.Greater(t, s.acquire(t, exclusive(holder.Kind, "b.1"), script.Granted), token)
	})
}
