package recipes

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

// runLog lists the schedulers that ran the job, one letter for each run.
type runLog struct {
	mu    sync.Mutex
	names string
}

func (l *runLog) add(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.names += name
}

func (l *runLog) after(d time.Duration) (names string) {
	time.Sleep(d)
	l.mu.Lock()
	defer l.mu.Unlock()
	names, l.names = l.names, ""
	return names
}

// schedule starts a scheduler whose job is due every minute. The next one that
// is started is a second behind, as if its clock were.
func schedule(t *testing.T, name string, runs *runLog, option gocron.SchedulerOption) {
	scheduler, err := gocron.NewScheduler(option)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, scheduler.Shutdown()) })
	_, err = scheduler.NewJob(gocron.DurationJob(time.Minute), gocron.NewTask(runs.add, name), gocron.WithName("report"))
	require.NoError(t, err)
	scheduler.Start()
	time.Sleep(time.Second)
}

func TestLocker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, runs := guardtest.New(t), new(runLog)
		schedule(t, "a", runs, gocron.WithDistributedLocker(Locker{a, 30 * time.Second}))
		schedule(t, "b", runs, gocron.WithDistributedLocker(Locker{guardtest.Peer(t, a), 30 * time.Second}))
		assert.Equal(t, "aaa", runs.after(3*time.Minute))

		guardtest.Disconnect(t, a)
		assert.Equal(t, "bb", runs.after(2*time.Minute))

		guardtest.Down(t, a)
		assert.Empty(t, runs.after(2*time.Minute))
	})
}

func TestElector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, runs := guardtest.New(t), new(runLog)
		start := func(name string, c *guard.Client) (resign func()) {
			elector := Elector{guard.NewElection[string](c, "scheduler")}
			ctx, cancel := context.WithCancel(t.Context())
			var campaign sync.WaitGroup
			campaign.Go(func() { assert.ErrorIs(t, elector.Campaign(ctx, name), context.Canceled) })
			t.Cleanup(campaign.Wait)
			schedule(t, name, runs, gocron.WithDistributedElector(elector))
			return cancel
		}
		start("a", a)
		resign := start("b", guardtest.Peer(t, a))
		start("c", guardtest.Peer(t, a))
		assert.Equal(t, "aaa", runs.after(3*time.Minute))

		guardtest.Disconnect(t, a)
		assert.Equal(t, "bb", runs.after(2*time.Minute))

		resign()
		assert.Equal(t, "cc", runs.after(2*time.Minute))
	})
}
