package lease_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
)

const finished = "released cleared done"

var releasing = all(holding, release("remove"), is(lease.Releasing))

func keepUntil(s float64) step { return input(lease.Release{KeepUntil: moment(s)}, "remove") }

func TestReleaseReportsOnlyARealLoss(t *testing.T) {
	const lost = "released lost cleared done"
	play(t, map[string][]step{
		"it was there": {releasing, reply(2, found, finished), is(lease.Released), wakes(never)},
		"it was not": {releasing, reply(2, notFound, lost), func(d *driver) {
			require.ErrorIs(d, d.out.ReleaseErr, lease.ErrGone)
		}},
		"no send found it":          {releasing, tick(.2, "remove"), reply(3, notFound, "cleared"), reply(2, notFound, "released lost done")},
		"a slower send found it":    {releasing, tick(.2, "remove"), reply(3, notFound, "cleared"), reply(2, found, "released done")},
		"a failed send may have":    {releasing, reply(2, failure, ""), tick(.02, "remove"), reply(3, notFound, finished)},
		"a silent send may have":    {releasing, tick(.2, "remove"), reply(3, notFound, "cleared"), tick(.6, "remove"), tick(.75, "released done")},
		"it expired after the hold": {holding, at(27.9), release("remove"), at(28), reply(2, notFound, finished)},
	})
}

func TestReleaseIsRepeated(t *testing.T) {
	hung := all(releasing, tick(.2, "remove"), tick(.6, "remove"))
	play(t, map[string][]step{
		"behind its caller's back": {hung, tick(.75, "released cleared"), tick(1.4, "remove"), tick(2.4, "remove"), reply(6, found, "done")},
		"sooner after a failure":   {releasing, reply(2, failure, ""), tick(.02, "remove"), reply(3, failure, ""), tick(.06, "remove")},
		"until the ticket expires": {hung, at(29), input(lease.Tick{}, "remove released cleared"), tick(30, "done"), wakes(never)},
		"until replicas have it": {
			releasing, reply(2, unacked(found), "released cleared"), tick(.02, "remove"),
			reply(3, unacked(notFound), ""), wakes(.06), at(1), input(lease.Tick{}, "remove"), reply(4, notFound, "done"),
		},
		"one confirmation is enough": {
			releasing, tick(.2, "remove"), reply(3, notFound, "cleared"), reply(2, unacked(found), "released done"),
		},
		"not on a closed client": {releasing, reply(2, closed, finished)},
		"not after Close, once nobody waits": {
			releasing, at(.2), input(lease.Tick{Closing: true}, "remove"), at(.75), input(lease.Tick{Closing: true}, finished),
		},
		"not by a second Release": {releasing, release(""), reply(2, found, finished), release(""), is(lease.Released)},
		"not after the end":       {releasing, tick(.2, "remove"), reply(2, found, finished), reply(3, notFound, ""), input(lease.Tick{}, "")},
		"nothing else is sent": {
			holding, tick(10, "renew"), release("remove"), reply(2, gone, ""), message(askAgain, ""), doubt(""), check(""), is(lease.Releasing),
		},
	})
}

func TestReleaseFollowsEveryAcquire(t *testing.T) {
	play(t, map[string][]step{
		"none was sent":          {release(finished), check("")},
		"it was refused":         {asking, reply(1, busy, "changed ended"), release(finished)},
		"it never ran":           {asking, reply(1, notRun, "changed failed"), release(finished)},
		"it may have run":        {asking, reply(1, failure, "changed failed"), release("remove")},
		"it queued":              {waiting, release("remove"), reply(2, found, finished)},
		"it was not believed":    {asking, reply(1, barred(granted), "changed ended"), release("remove")},
		"one of two was refused": {askingTwice, reply(1, busy, "changed ended"), reply(2, granted, ""), release("remove")},
		"it is refused later":    {asking, release("remove"), reply(1, busy, finished)},
		"the release overtook it": {
			asking, release("remove"), reply(2, notFound, "released"), reply(1, granted, "remove"), reply(3, found, "cleared done"),
		},
		"an early release confirms nothing, however late": {
			asking, release("remove"), reply(1, queued, "remove"), reply(2, found, "released"), reply(3, notFound, "cleared done"),
		},
		"a holder's first acquire is still out": {
			askingTwice, reply(2, granted, "changed"), release("remove"), reply(3, found, "released"),
			reply(1, grant(8), "remove"), reply(4, found, "cleared done"),
		},
		"it outlasts every release": {
			asking, release("remove"), at(30), input(lease.Tick{}, finished), reply(1, granted, "remove"), wakes(never), reply(3, found, ""),
		},
		"but not if it is refused": {asking, release("remove"), at(30), input(lease.Tick{}, finished), reply(1, busy, "")},
		"those behind it wait only so long": {
			asking, release("remove"), reply(2, notFound, "released"), tick(.2, "remove"), tick(.6, "remove"), tick(.75, "cleared"),
		},
	})
}

func TestReleaseKeepsTheLock(t *testing.T) {
	keeps := func(s float64) step { return func(d *driver) { require.Equal(d, seconds(s), d.out.Send.Keep.For) } }
	play(t, map[string][]step{
		"for what is left": {holding, at(1), keepUntil(5), keeps(4), tick(1.2, "remove"), keeps(3.8)},
		"also after a late acquire": {
			askingTwice, reply(2, granted, "changed"), keepUntil(5), reply(1, granted, "remove"), keeps(4),
		},
		"even one that a replaced master has granted under a later token": {
			askingTwice, reply(2, granted, "changed"), keepUntil(5), reply(1, grant(8), "remove"), keeps(4),
			func(d *driver) { require.Equal(d, granted.Answer.Token, d.out.Send.Keep.Granted) },
		},
		"not once it passed": {holding, at(6), keepUntil(5), keeps(0)},
		"its caller waits for the replicas": {
			holding, keepUntil(5), reply(2, unacked(found), "cleared"), tick(.02, "remove"), reply(3, found, "released done"),
		},
		"until it is moot":  {holding, keepUntil(5), at(4.9), input(lease.Tick{Closing: true}, "remove"), tick(5, "released cleared")},
		"or the lease ends": {holding, keepUntil(60), at(27.9), input(lease.Tick{}, "remove"), tick(28, "released lost cleared")},
		"or it may be gone": {holding, keepUntil(60), reply(2, failure, ""), tick(.02, "remove"), reply(3, notFound, "released lost cleared done")},
	})
}

func TestReleaseNamesTheLastToken(t *testing.T) {
	lone := grant(1000)
	lone.Answer.Lone = true
	names := func(grant lease.Reply, after float64, want int64) []step {
		return []step{
			asking, at(1), reply(1, grant, "changed"), at(1 + after), input(lease.Release{LastToken: 1005}, "remove"),
			func(d *driver) { require.Equal(d, want, d.out.Send.LastToken) },
		}
	}
	play(t, map[string][]step{
		"while the Redis clock may not have passed it": names(lone, 5e-6, 1005),
		"not once it has":                         names(lone, 6e-6, 0),
		"always, if the token may be ahead of it": names(grant(1000), 1, 1005),
	})
}
