//go:build unix

package chaos

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// Today's library runs in the test's own process, since it uses options that the worker lacks.
func TestSecondReleaseSharesFlightResultsWithThisOne(t *testing.T) {
	parallelUnlessShort(t, secondRelease)
	server, ctx := redistest.Start(t), t.Context()
	f := newFleet(t, config{Addrs: []string{server.Addr}, TTL: defaultTTL}, []role{{Release: secondRelease}})
	client := guard.NewClient(server.Admin)
	defer client.Close()
	today := guard.NewFlight[document](client, "results", guard.ServeStale(time.Hour))

	asked := 0
	answer := func() (n int) {
		f.until("the worker answers", func() bool { return len(f.answers) > asked })
		f.locked(func() { n = f.answers[asked].Revision })
		asked++
		return n
	}
	released := func(key string) int {
		f.workers[0].tell("ask " + key)
		return answer()
	}
	do := func(key string, n int, keep time.Duration) int {
		got, _, err := today.Do(ctx, key, func(ctx context.Context) (document, error) {
			guard.Keep(ctx, keep)
			return revision(n), nil
		})
		require.NoError(t, err)
		require.Equal(t, revision(got.Revision), got)
		time.Sleep(2 * time.Millisecond) // the shortest lifetime is over
		return got.Revision
	}
	// whileQueued leads a run that ends once the worker waits for it.
	whileQueued := func(key string, result map[string]document) int {
		_, err := today.DoMany(ctx, []string{key}, func(context.Context, []string) (map[string]document, error) {
			f.workers[0].tell("ask " + key)
			redistest.Eventually(t, "the worker has a ticket too", func() bool {
				tickets, _ := server.Admin.HScan(ctx, "guard:flight:{7:results:"+key+"}", 0, "~t:*", 100).Val()
				return len(tickets) == 2*2 // a field and a value each
			})
			return result, nil
		})
		require.NoError(t, err)
		return answer()
	}

	released("theirs")
	assert.Equal(t, workersRevision, do("theirs", 2, 0), "its kept result")
	do("ours", 2, time.Hour)
	assert.Equal(t, 2, released("ours"), "today's kept result")
	assert.Equal(t, 2, whileQueued("unkept", map[string]document{"unkept": revision(2)}), "a result that it waited for")
	assert.Equal(t, workersRevision, whileQueued("absent", nil), "a key that was left out")

	do("stale", 2, time.Millisecond)
	assert.Equal(t, workersRevision, released("stale"), "a stale result")
	assert.Equal(t, workersRevision, do("stale", 3, 0), "its result in place of a stale one")

	do("forgotten", 2, time.Millisecond)
	f.workers[0].tell("forget forgotten")
	assert.Equal(t, 3, do("forgotten", 3, 0), "a stale result that it has forgotten")

	_, _, err := today.Do(ctx, "error", func(ctx context.Context) (document, error) {
		guard.Keep(ctx, time.Hour)
		return document{}, io.EOF
	})
	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, workersRevision, released("error"), "a kept error")
	assert.Equal(t, workersRevision, do("error", 2, 0), "its result in place of a kept error")
	assert.Empty(t, f.violations())
}
