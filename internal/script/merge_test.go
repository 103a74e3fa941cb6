package script_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/guard/guard/internal/script"
)

// Two servers get the same calls, one of them merged.
func TestMergedCallsOfOneLockDoWhatTheyWouldInTurn(t *testing.T) {
	inTurn, merged := newServer(realRedis(t)), newServer(realRedis(t))
	rapid.Check(t, func(t *rapid.T) {
		c := &comparison{kinds: rapid.SampledFrom([][]script.Kind{
			{script.Mutex}, {script.Semaphore}, {script.ReadWrite}, {script.Mutex, script.Semaphore},
		}).Draw(t, "kinds")}
		advance := func(d time.Duration) {
			inTurn.advance(d)
			merged.advance(d)
		}
		advance(100 * time.Hour)
		for range rapid.IntRange(1, 8).Draw(t, "batches") {
			// This keeps the lock in the full form, whose replies say more than those of the lone one.
			floor := inTurn.now.UnixMicro()
			var calls []*script.Call
			for i := range rapid.IntRange(2, 8).Draw(t, "calls") {
				// Where there is no key, only a merged release records its last token.
				mayRelease := i > 0 || inTurn.Exists(t.Context(), key).Val() == 1
				calls = append(calls, c.mergeableCall(t, floor, mayRelease))
			}
			group, _ := calls[0].Group()
			replies := merged.run(t, *group.Merge(calls)).([]any)
			for i, call := range calls {
				own, merges := call.Group()
				require.True(t, merges && own == group)
				require.Equal(t, withoutDue(inTurn.run(t, *call)), withoutDue(replies[i]), "call %d: %v", i, call.Args)
			}
			require.Equal(t, inTurn.fieldsWithoutDue(t), merged.fieldsWithoutDue(t))
			advance(hours(t, 0, 2) + time.Second)
		}
	})
}

// The bounds on when tickets expire start afresh only if a lock is saved while it is empty.

func withoutDue(reply any) any {
	if parts, ok := reply.([]any); ok {
		return slices.Delete(parts, 2, 3)
	}
	return reply
}

func (s *server) fieldsWithoutDue(t *rapid.T) map[string]string {
	fields := s.HGetAll(t.Context(), key).Val()
	if header := strings.Split(fields["~"], " "); len(header) > 1 {
		fields["~"] = strings.Join(slices.Delete(header, 6, 9), " ")
	}
	return fields
}

func (c *comparison) mergeableCall(t *rapid.T, floor int64, mayRelease bool) *script.Call {
	r := c.newRequest(t)
	r.Contended = true
	if mayRelease {
		switch rapid.IntRange(0, 5).Draw(t, "what") {
		case 0, 1:
			call := c.recent(t).Release(floor)
			return &call
		case 2:
			r = c.recent(t)
		case 3:
			r.Beside = c.recent(t).Owner.ID
		}
	}
	c.requests = append(c.requests, r)
	call := r.Acquire(process)
	call.Args[call.Script.FloorArg] = fmt.Sprint(floor)
	return &call
}

func TestMergedCallsLeaveAnotherKindOfKeyToTheirOwnScripts(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		require.NoError(t, s.Set(t.Context(), key, "other", 0).Err())
		call := exclusive(script.Mutex, "a.1").Release(1)
		group, _ := call.Group()
		require.Empty(t, s.run(t, *group.Merge([]*script.Call{&call, &call})))
		require.Equal(t, "other", s.Get(t.Context(), key).Val())
	})
}

func TestMergedPeeksAnswerForEachRecord(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		s.HSet(t.Context(), "stored", "writer", "a")
		s.Set(t.Context(), "text", "", 0)
		var calls []*script.Call
		var want []any
		for _, c := range []struct {
			key, seen string
			unchanged bool
		}{{"stored", "a", true}, {"stored", "b", false}, {"stored", "", false}, {"absent", "", true}, {"absent", "a", false}, {"text", "a", false}, {"text", "", false}} {
			call := script.Peek(c.key, script.Record{Writer: c.seen})
			calls, want = append(calls, &call), append(want, s.run(t, call))
			require.Equal(t, c.unchanged, script.Done(want[len(want)-1]), c)
		}
		group, _ := calls[0].Group()
		require.Equal(t, want, s.run(t, *group.Merge(calls)))
		require.NotContains(t, want, int64(0), "that would have it sent again")
	})
}

// express returns what one script has replied for calls of any keys.
func (s *server) express(t *testing.T, calls ...script.Call) []any {
	var parts []*script.Call
	for i := range calls {
		parts = append(parts, &calls[i])
	}
	group, _ := calls[0].Group()
	require.False(t, group.OneKey())
	return s.run(t, *group.Merge(parts)).([]any)
}

func TestMergedCallsOfSeveralLocksGrantEachOnlyOnceAndOnlyIfItIsFree(t *testing.T) {
	on := func(key, id string) *script.Request {
		r := exclusive(script.Mutex, id)
		r.Key = key
		return r
	}
	acquire := func(key, id string) script.Call { return on(key, id).Acquire(process) }
	release := func(key, id string) script.Call { return on(key, id).Release(0) }
	const handedBack, released = int64(0), int64(1)

	onEachServer(t, func(t *testing.T, s *server) {
		token := s.now.UnixMicro()
		require.Equal(t, []any{token, token, handedBack}, s.express(t, acquire("a", "1"), acquire("b", "2"), acquire("a", "3")), "all were free")
		require.Equal(t, []any{handedBack, token, handedBack}, s.express(t, acquire("a", "4"), acquire("c", "5"), acquire("c", "6")), "one was held")

		s.advance(time.Second)
		token = s.now.UnixMicro()
		require.Equal(t, []any{token, released, handedBack, handedBack, released},
			s.express(t, acquire("a", "7"), release("a", "1"), release("b", "1"), acquire("b", "8"), release("c", "5")))
		for key, holders := range map[string][]string{"a": {"7", "~"}, "b": {"2", "~"}, "c": nil} {
			require.ElementsMatch(t, holders, s.HKeys(t.Context(), key).Val(), key)
		}
	})
}

func TestMergedCallsAreAllHandedBackIfTheirLocksCannotBeDeleted(t *testing.T) {
	s := newServer(realRedis(t))
	held, other := exclusive(script.Mutex, "1"), exclusive(script.Mutex, "2")
	other.Key = "other"
	s.acquire(t, held, script.Granted)
	require.NoError(t, s.Do(t.Context(), "acl", "setuser", "default", "-del").Err())
	require.Empty(t, s.express(t, held.Release(0), other.Acquire(process)))
	require.Zero(t, s.Exists(t.Context(), other.Key).Val())
}
