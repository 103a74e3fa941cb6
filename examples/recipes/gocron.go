package recipes

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/guard/guard"
)

// Locker is a gocron.Locker that gives each tick of a job to one scheduler. Pass it to
// gocron.WithDistributedLocker, and name each job with gocron.WithName, since that names its lock.
// The schedulers must agree on when a job is due, so use a CronJob, or give a DurationJob a common start.
//
// With a Locker or an Elector, a tick is skipped while locks cannot be had. gocron does not stop
// a running job when its lock is lost, so call Hourly from a plain job if yours must stop.
type Locker struct {
	Client  *guard.Client
	MinHold time.Duration // longer than the clock skew, and shorter than the period
}

// Lock returns an error, which makes gocron skip the tick, unless the lock is free.
func (l Locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	lease, err := guard.NewMutex(l.Client, "cron:"+job).TryLock(ctx, guard.MinHold(l.MinHold))
	if err != nil {
		return nil, err
	}
	return jobLock{lease}, nil
}

type jobLock struct{ lease *guard.Lease }

func (l jobLock) Unlock(ctx context.Context) error {
	err := l.lease.Unlock()
	if err != nil { // gocron would drop it
		slog.WarnContext(ctx, "the job may also have run elsewhere", "error", err)
	}
	return err
}

// Elector is a gocron.Elector that gives all the jobs to one scheduler. Pass it to
// gocron.WithDistributedElector. After a crash there is no leader for up to a TTL.
type Elector struct {
	Election *guard.Election[string]
}

// Campaign stands for election as self until ctx ends. Run it beside the scheduler. To shut down,
// stop the scheduler first, so that the next leader does not start beside a job that still runs.
func (e Elector) Campaign(ctx context.Context, self string) error {
	return e.Election.Run(ctx, self, func(term context.Context) error {
		<-term.Done()
		return nil
	})
}

// IsLeader returns an error, which makes gocron skip the tick, unless this process leads.
func (e Elector) IsLeader(context.Context) error {
	if !e.Election.IsLeader() {
		return errors.New("not the leader")
	}
	return nil
}
