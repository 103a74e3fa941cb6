package script_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/script"
)

const (
	recordKey    = "record"
	mostReceipts = 16
)

func (s *server) record(t *testing.T) script.Record {
	record, err := script.ParseRecord(s.run(t, script.Fetch(recordKey, 1<<20, false)))
	require.NoError(t, err)
	return record
}

// update takes the lock, and stores with a release. It returns that call, and its reply.
func (s *server) update(t *testing.T, id, data string) (script.Call, any) {
	r := exclusive(script.Value, id)
	call := r.Store(s.acquire(t, r, script.Granted), recordKey, "", s.record(t), data, true)
	return call, s.run(t, call)
}

func TestStoreReleasesOnlyIfAskedAndDone(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		first, second, third := exclusive(script.Value, "a.1"), exclusive(script.Value, "b.1"), exclusive(script.Value, "c.1")
		token := s.acquire(t, first, script.Granted)
		s.acquire(t, second, script.Queued)
		s.acquire(t, third, script.Queued)
		require.Equal(t, script.Refused, s.run(t, first.Store(token+1, recordKey, "", script.Record{}, "wrong token", true)))
		require.Equal(t, script.Refused, s.run(t, first.Store(token, recordKey, "", script.Record{Writer: "z.1"}, "stale load", true)))
		require.False(t, s.record(t).Found)

		require.True(t, script.Released(s.run(t, first.Store(token, recordKey, "", script.Record{}, "one", true))))
		next := s.members(t)[0]
		require.Equal(t, "b.1", next.Owner)
		require.Greater(t, next.Token, token, "it is handed on by the same script")

		require.Equal(t, script.Succeeded, s.run(t, second.Store(next.Token, recordKey, "", s.record(t), "two", false)))
		require.Equal(t, script.Queued, s.status(t, third))
		require.Equal(t, "two", s.record(t).Data)
	})
}

func TestReceiptAnswersARepeatAfterOtherWriters(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		first, _ := s.update(t, "a.11", "one")
		s.update(t, "b.1", "two")
		holder := exclusive(script.Value, "c.1")
		s.run(t, holder.Store(s.acquire(t, holder, script.Granted), recordKey, "", s.record(t), "three", false))

		require.True(t, script.Released(s.run(t, first)))
		require.Equal(t, "three", s.record(t).Data)
		require.Equal(t, script.Granted, s.status(t, holder))
		lookalike := exclusive(script.Value, "a.1").Store(1, recordKey, "", s.record(t), "never held", true)
		require.Equal(t, script.Refused, s.run(t, lookalike))
	})
}

func TestReceiptsAreBounded(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		var calls []script.Call
		for i := range 2 * mostReceipts { // a client's second takes the place of its first
			call, reply := s.update(t, fmt.Sprint("client", i/2, ".", i%2), "data")
			require.True(t, script.Released(reply))
			calls = append(calls, call)
		}

		call, reply := s.update(t, "late.1", "late")
		require.Equal(t, script.Succeeded, reply, "without room for a receipt it stores, and goes on holding")
		require.Equal(t, script.Succeeded, s.run(t, call))
		require.Equal(t, "late.1", s.members(t)[0].Owner)
		for i := range mostReceipts {
			require.True(t, script.Released(s.run(t, calls[2*i+1])))
		}

		s.advance(time.Hour)
		_, reply = s.update(t, "later.1", "later")
		require.True(t, script.Released(reply), "receipts end with their leases")
		require.Equal(t, script.Refused, s.run(t, calls[1]))
	})
}

// result ends a run, a moment after it began.
func result(s *server, data string) script.Record {
	s.advance(time.Millisecond)
	return script.Record{Data: data, At: s.now.UnixMicro()}
}

func TestDeliverReleasesAndSendsTheQueueAway(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		runner, next := exclusive(script.Flight, "a.1"), exclusive(script.Flight, "c.1")
		token := s.acquire(t, runner, script.Granted)
		s.acquire(t, exclusive(script.Flight, "b.1"), script.Queued)
		require.Equal(t, script.Refused, s.run(t, runner.Deliver(token+1, recordKey, result(s, "wrong token"), script.Delivery{})))
		require.Len(t, s.members(t), 2)

		call := runner.Deliver(token, recordKey, result(s, "done"), script.Delivery{})
		require.True(t, script.Released(s.run(t, call)))
		require.Empty(t, s.members(t))
		require.Equal(t, "done", s.record(t).Data)

		require.Greater(t, s.acquire(t, next, script.Granted), token)
		s.acquire(t, exclusive(script.Flight, "d.1"), script.Queued)
		require.True(t, script.Released(s.run(t, call)))
		require.Len(t, s.members(t), 2, "a repeat spares the next run, and its queue")
	})
}

func TestDeliverHandsOnWhatIsLeftOfALongQueue(t *testing.T) {
	const sentAway = 100
	onEachServer(t, func(t *testing.T, s *server) {
		runner := exclusive(script.Flight, "a.1")
		token := s.acquire(t, runner, script.Granted)
		for i := range sentAway + 1 {
			s.acquire(t, exclusive(script.Flight, fmt.Sprint("b.", i)), script.Queued)
		}
		s.run(t, runner.Deliver(token, recordKey, result(s, "done"), script.Delivery{}))
		left := s.members(t)
		require.Len(t, left, 1)
		require.Greater(t, left[0].Token, token)
	})
}

func TestForgottenRunIsReleasedAndNotKept(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		runner := exclusive(script.Flight, "a.1")
		token := s.acquire(t, runner, script.Granted)
		s.advance(time.Second)
		s.run(t, script.Forget(key, recordKey))
		want := s.now.UnixMicro()

		call := runner.Deliver(token, recordKey, result(s, "stale"), script.Delivery{Keep: time.Hour})
		for range 2 {
			reply := s.run(t, call)
			at, forgotten := script.ForgottenAt(reply)
			require.Equal(t, []any{true, true, want}, []any{script.Released(reply), forgotten, at})
		}
		require.Empty(t, s.members(t))
		require.False(t, s.record(t).Kept)
	})
}
