package line_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/line"
)

var errRedis = errors.New("trouble with Redis")

func TestCuriousCallersHearWhatTheHeadMet(t *testing.T) {
	c := &client{T: t}
	head, curious, indifferent, quitter := c.join(mutex), c.join(mutex), c.join(mutex), c.join(mutex)
	require.NoError(t, curious.Obstacle(true))
	require.NoError(t, indifferent.Obstacle(false))
	require.NoError(t, quitter.Obstacle(true))
	quitter.Leave(nil)

	c.skip(mutex, "").Report(errRedis, false)
	require.NoError(t, curious.Obstacle(true), "only those in line speak for it")

	head.Report(errRedis, false)
	require.True(t, woken(curious))
	require.False(t, woken(indifferent) || woken(quitter))
	require.ErrorIs(t, curious.Obstacle(true), errRedis)
	head.Report(line.ErrHeld, false)
	require.False(t, woken(curious), "it has heard already")
}

func TestHolderOnTheClientIsAnObstacle(t *testing.T) {
	c := &client{T: t}
	holding := c.hold(mutex, "")
	require.NoError(t, c.skip(mutex, "").Obstacle(false), "nobody is in line")
	w := c.join(mutex)
	require.ErrorIs(t, w.Obstacle(false), line.ErrHeld)
	holding.Leave(nil)
	require.NoError(t, w.Obstacle(false))

	c.hold(mutex, "")
	w.Report(errRedis, false)
	require.ErrorIs(t, w.Obstacle(false), errRedis, "a report says more")
}

func TestEntryReplacesTheObstacle(t *testing.T) {
	for weight, want := range map[int]error{3: nil, 4: line.ErrHeld} {
		c := &client{T: t}
		head, next := c.join(permits(1)), c.join(permits(weight))
		head.Report(errRedis, false)
		c.hold(permits(1), "").Leave(nil)
		require.ErrorIs(t, next.Obstacle(false), errRedis, "not by a caller who skips the line")

		c.enter(head, &line.Grant{}).Leave(nil)
		require.ErrorIs(t, next.Obstacle(false), want, "it was kept out, however briefly")
	}
}

func TestNewHeadWhoDoesNotFitIsAnObstacle(t *testing.T) {
	c := &client{T: t}
	c.hold(permits(1), "")
	first, second, _, curious := c.join(permits(1)), c.join(permits(1)), c.join(permits(4)), c.join(permits(1))
	require.NoError(t, curious.Obstacle(true))
	first.Leave(nil)
	require.False(t, woken(curious))
	second.Leave(nil)
	require.True(t, woken(curious))
	require.ErrorIs(t, curious.Obstacle(true), line.ErrHeld)
}

func TestObstacleOutlastsAHeadButNotTheLastWaiter(t *testing.T) {
	c := &client{T: t}
	c.hold(permits(1), "") // keeps the line
	head, next := c.join(permits(1)), c.join(permits(1))
	head.Report(errRedis, false)
	head.Leave(nil)
	require.ErrorIs(t, next.Obstacle(false), errRedis)
	next.Leave(nil)
	require.NoError(t, c.join(permits(1)).Obstacle(false))
}

func TestCallersWithAnotherTTLStepAsideFromTheHeadsPause(t *testing.T) {
	c, brief, pause := &client{T: t}, mutex, errors.New("pause")
	brief.TTL++
	head, other, same := c.join(mutex), c.join(brief), c.join(mutex)
	head.Report(pause, true)
	late := c.join(brief)
	require.True(t, woken(other) && leads(other) && leads(late))
	require.NoError(t, other.Obstacle(false))
	require.False(t, leads(same))
	require.Same(t, pause, same.Obstacle(false))

	head.Report(pause, false)
	require.False(t, leads(c.join(brief)))
	other.Leave(nil)
	head.Leave(nil)
	require.True(t, leads(same))
}
