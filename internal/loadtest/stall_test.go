package loadtest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Redis stalls as the first renewals fall due, and every hold must outlast its first lease.
func TestThousandsOfHoldsOutlastAStall(t *testing.T) {
	const count, lease, stall = 10_000, 30 * time.Second, 9 * time.Second
	redistest.SkipIfShort(t)
	server, way := redistest.Start(t), &redistest.Dialer{}
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: way.Dial})
	defer func() { assert.NoError(t, rdb.Close()) }()
	client := guard.NewClient(rdb)
	defer func() { assert.NoError(t, client.Close()) }()
	require.NoError(t, guard.New(client, "warm", 0).WithLock(t.Context(), func(int) error { return nil }))

	holds, began := make([]*guard.Lease, count), time.Now()
	var callers errgroup.Group
	callers.SetLimit(64)
	for i := range holds {
		callers.Go(func() (err error) {
			holds[i], err = guard.NewMutex(client, fmt.Sprint("job", i)).Lock(t.Context())
			return err
		})
	}
	require.NoError(t, callers.Wait())
	allHeld := time.Now()
	// On a link of 40 Mbit/s, what a stall costs does not depend on how fast the machine is.
	way.Limit(5 << 20)

	time.Sleep(time.Until(began.Add(lease/3 - 200*time.Millisecond)))
	before := way.Sent.Load()
	server.Freeze()
	time.Sleep(stall)
	server.Thaw()
	time.Sleep(time.Until(allHeld.Add(lease - time.Second)))

	live := slices.DeleteFunc(slices.Clone(holds), func(hold *guard.Lease) bool { return hold.Context().Err() != nil })
	assert.Zero(t, count-len(live), "holds were lost")
	// A renewal takes some 200 bytes. Each hold needs two, and the stall may cost it a few repeats.
	assert.Less(t, (way.Sent.Load()-before)/count, int64(2000), "bytes sent for each hold")

	way.Limit(0)
	for _, hold := range live {
		callers.Go(hold.Unlock)
	}
	require.NoError(t, callers.Wait())
}
