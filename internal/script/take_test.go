package script_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/script"
)

func taking(id string) *script.Request {
	r := exclusive(script.Value, id)
	r.Try, r.Load.Key = true, recordKey
	return r
}

// take returns the token, or 0, and the record that came with it.
func (s *server) take(t *testing.T, r *script.Request, want script.Status) (int64, script.Record) {
	answer := s.answer(t, r, r.Acquire(process))
	require.Equal(t, want, answer.Status)
	record, err := script.ParseRecord(answer.Loaded.Reply)
	require.NoError(t, err)
	return answer.Token, record
}

func TestTakeGrantsOnlyAFreeLockAndAlwaysReads(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		first, second := taking("a.1"), taking("b.1")
		token, record := s.take(t, first, script.Granted)
		require.Equal(t, s.now.UnixMicro(), token)
		require.False(t, record.Found)
		s.run(t, first.Store(token, recordKey, "", record, "one", false))

		_, record = s.take(t, second, script.Busy)
		require.Equal(t, "one", record.Data)
		require.Len(t, s.members(t), 1, "it does not queue")

		s.advance(time.Millisecond)
		s.run(t, first.Release(token))
		next, record := s.take(t, second, script.Granted)
		require.Greater(t, next, token)
		require.Equal(t, []string{"a.1", "one"}, []string{record.Writer, record.Data})
	})
}

func TestRepeatedTakeNeverDeniesItsTicket(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		r := taking("a.1")
		s.take(t, r, script.Granted)
		require.ErrorContains(t, s.eval(r.Acquire(process)).Err(), "REPEATED")
		require.Equal(t, script.Granted, s.status(t, r)) // which leaves the lock in its full form
		require.ErrorContains(t, s.eval(r.Acquire(process)).Err(), "REPEATED")
	})
}

func TestTakeLeavesTheLockAlone(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		r := taking("a.1")
		refused := func(call script.Call, why string) any {
			answer := s.answer(t, r, call)
			require.Equal(t, script.Busy, answer.Status, why)
			require.Empty(t, s.members(t), why)
			return answer.Loaded.Reply
		}
		call := r.Acquire(process)
		call.Args[call.Script.FloorArg] = strconv.FormatInt(s.now.UnixMicro(), 10)
		refused(call, "the clock has not passed the floor")

		s.Set(t.Context(), key, "another library's", time.Hour)
		refused(r.Acquire(process), "the key is foreign")
		s.Del(t.Context(), key)

		s.Set(t.Context(), recordKey, "a string", 0)
		_, err := script.ParseRecord(refused(r.Acquire(process), "the record is none"))
		require.Error(t, err)
		s.Del(t.Context(), recordKey)

		runner := exclusive(script.Flight, "b.1")
		s.run(t, runner.Deliver(s.acquire(t, runner, script.Granted), recordKey, result(s, "kept"), script.Delivery{Keep: time.Hour}))
		record, err := script.ParseRecord(refused(r.Acquire(process), "a result is kept"))
		require.NoError(t, err)
		require.True(t, record.Kept)

		s.advance(time.Hour)
		s.take(t, r, script.Granted)
	})
}

func TestTakeSendsOnlyTheSizeOfALargeRecord(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		s.update(t, "a.1", strings.Repeat("x", script.Small+1))
		s.advance(time.Millisecond)
		s.Del(t.Context(), key) // it outlasts its last token, on the real clock
		r := taking("b.1")
		answer := s.answer(t, r, r.Acquire(process))
		size, _ := script.TooLarge(answer.Loaded.Reply)
		require.Equal(t, []any{script.Granted, script.Small + 1}, []any{answer.Status, size})
	})
}
