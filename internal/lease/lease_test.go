package lease_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
)

func TestNewsOfAnEarlierTicketUnderTheSameIDEndsNothing(t *testing.T) {
	twice := all(check("acquire"), at(1), check("acquire"), reply(2, granted, "changed"))
	play(t, map[string][]step{
		"its late reply": {twice, reply(1, grant(6), ""), holds(7)},
		"its message":    {twice, at(2), message(gone, "renew"), reply(3, gone, "changed ended")},
	})
}

func TestTokenFromAClockThatHasJumpedPromptsARenewal(t *testing.T) {
	waits := all(check("acquire"), reply(1, lease.Reply{Answer: queued.Answer, Ceiling: 1000}, "changed"), at(1))
	play(t, map[string][]step{
		"at the ceiling": {waits, message(grant(1_001_000), "changed")},
		"above it":       {waits, message(grant(1_001_001), "renew")},
	})
}

func TestTrustRunsFromTheLastConfirmedSend(t *testing.T) {
	play(t, map[string][]step{
		"not from the reply":         {asking, at(9), reply(1, granted, "changed"), trustedUntil(28)},
		"not from the message":       {waiting, at(9), message(granted, "changed"), trustedUntil(28)},
		"a renewal moves it":         {holding, tick(10, "renew"), at(15), reply(2, granted, ""), trustedUntil(38)},
		"so does one while queued":   {waiting, tick(10, "renew"), reply(2, queued, "changed"), message(granted, "changed"), trustedUntil(38)},
		"an unanswered one does not": {holding, tick(10, "renew"), trustedUntil(28), reports(lease.ErrNoAnswer)},
		"nor a failed one":           {holding, tick(10, "renew"), reply(2, failure, "changed failed"), trustedUntil(28), reports(errNetwork)},
		"nor one that replicas lack": {holding, tick(10, "renew"), reply(2, unacked(granted), "changed failed"), trustedUntil(28), reports(errUnacked)},
		"a grant comes too late":     {asking, at(28), reply(1, granted, "changed ended"), endedBy(lease.ErrExpired)},
		"a renewal comes too late":   {holding, tick(10, "renew"), at(28), reply(2, granted, "changed ended"), endedBy(lease.ErrExpired)},
		"a waiter outlasts its trust": {
			waiting, at(40), look(""), check("renew"), reply(2, granted, "changed"), trustedUntil(68),
		},
	})
}

func TestEitherClockEndsTrust(t *testing.T) {
	play(t, map[string][]step{
		"the machine was suspended":   {holding, wall(27.9), look(""), wall(.1), look("changed ended"), endedBy(lease.ErrExpired)},
		"before the reply":            {asking, wall(28), reply(1, granted, "changed ended"), endedBy(lease.ErrExpired)},
		"before the message":          {waiting, wall(28), message(granted, "renew"), is(lease.Queued)},
		"the wall clock was set back": {holding, wall(-3600), trustedUntil(28)},
	})
}

func TestRenewalTellsThatTheGrantIsWanted(t *testing.T) {
	wanted := granted
	wanted.Answer.Wanted = true
	told := func(want bool) step {
		return func(d *driver) { require.Equal(d, want, d.status().Answer.Wanted) }
	}
	asked := all(holding, at(1), check("renew"), reply(2, wanted, "changed"), told(true))
	play(t, map[string][]step{
		"once":               {asked, at(2), check("renew"), reply(3, wanted, "")},
		"and when that ends": {asked, at(2), check("renew"), reply(3, granted, "changed"), told(false)},
	})
}

func TestRepliesOutOfOrder(t *testing.T) {
	play(t, map[string][]step{
		"an older renewal does not shorten the lease": {
			holding, tick(10, "renew"), tick(11.5, "renew"), reply(3, granted, ""), reply(2, granted, ""), trustedUntil(39.5),
		},
		"queued, from before the grant": {
			waiting, tick(10, "renew"), message(granted, "changed"), at(11), reply(2, queued, ""), holds(7), trustedUntil(28),
		},
		"granted, from before the message": {
			waiting, tick(10, "renew"), message(granted, "changed"), reply(2, granted, ""), trustedUntil(38),
		},
		"queued, from after the grant": {
			holding, tick(10, "renew"), reply(2, queued, "changed ended"), endedBy(lease.ErrGone),
		},
		"a changed token":                  {holding, tick(10, "renew"), reply(2, grant(8), "changed ended"), endedBy(lease.ErrGone)},
		"an overtaken refusal of a holder": {askingTwice, reply(2, granted, "changed"), reply(1, busy, ""), holds(7)},
		"an overtaken refusal of a waiter": {askingTwice, reply(2, queued, "changed"), reply(1, busy, ""), is(lease.Queued)},
		// The first ticket may have expired, and the second acquire queued another.
		"an old grant gets no trust from a newer reply": {
			asking, at(31), asking, reply(2, queued, "changed"), reply(1, granted, "changed ended"), endedBy(lease.ErrExpired),
		},
		"nothing revives an ended ticket": {
			askingTwice, reply(1, busy, "changed ended"), reply(2, granted, ""), message(granted, ""), doubt(""), check(""),
			input(lease.Tick{}, ""), is(lease.Ended), wakes(never),
		},
	})
}

func TestWhenAMessageGrants(t *testing.T) {
	asksFirst := func(n int) step {
		return all(message(granted, "renew"), is(lease.Queued), reply(n, grant(8), "changed"), holds(8))
	}
	play(t, map[string][]step{
		"with no round trip":        {waiting, message(granted, "changed"), holds(7)},
		"only once":                 {waiting, message(granted, "changed"), message(grant(8), ""), holds(7)},
		"and ends earlier trouble":  {waiting, check("renew"), reply(2, failure, "changed failed"), message(granted, "changed"), reports(nil)},
		"not after doubt":           {waiting, doubt("renew"), reply(2, queued, "changed"), asksFirst(3)},
		"not after an early doubt":  {asking, doubt(""), reply(1, queued, "renew changed"), asksFirst(3)},
		"not with replicas":         {asking, reply(1, replicated(queued), "changed"), asksFirst(2)},
		"not once there were some":  {asking, reply(1, replicated(queued), "changed"), check("renew"), reply(2, queued, "changed"), asksFirst(3)},
		"not after a second send":   {askingTwice, reply(2, queued, "changed"), asksFirst(3)},
		"not after a failed send":   {asking, reply(1, failure, "changed failed"), asking, reply(2, queued, "changed"), asksFirst(3)},
		"unless that never ran":     {asking, reply(1, notRun, "changed failed"), asking, reply(2, queued, "changed"), message(granted, "changed")},
		"not after doubt in a rest": {asking, reply(1, notRun, "changed failed"), doubt("acquire"), reply(2, queued, "changed"), asksFirst(3)},
		"not once trust has gone":   {waiting, at(28), asksFirst(2)},
	})
}

func TestOtherMessages(t *testing.T) {
	saidGone := func(d *driver) { require.Equal(d, gone.Answer, d.status().Answer) }
	play(t, map[string][]step{
		"check, to a waiter": {waiting, message(askAgain, "renew"), is(lease.Queued)},
		"check, to a holder": {holding, message(askAgain, "renew"), holds(7)},
		"doubt, to a holder": {holding, doubt("renew"), holds(7), reply(2, gone, "changed ended"), endedBy(lease.ErrGone), saidGone},
		"gone, to a waiter":  {waiting, message(gone, "changed ended"), endedBy(lease.ErrGone), saidGone},
		"gone, to a holder":  {holding, message(gone, "changed ended"), endedBy(lease.ErrGone)},
	})
}

func TestMessageOvertakesTheAcquiresReply(t *testing.T) {
	play(t, map[string][]step{
		"a grant waits for it":   {asking, message(granted, ""), is(lease.Asking), at(5), reply(1, queued, "changed"), holds(7), trustedUntil(28)},
		"a check keeps a grant":  {asking, message(granted, ""), message(askAgain, ""), reply(1, queued, "changed"), holds(7)},
		"a grant ends a check":   {asking, message(askAgain, ""), message(granted, ""), reply(1, queued, "changed"), holds(7)},
		"gone undoes a grant":    {asking, message(granted, ""), message(gone, ""), reply(1, queued, "changed ended"), endedBy(lease.ErrGone)},
		"gone undoes the reply":  {asking, message(gone, ""), reply(1, granted, "changed ended"), endedBy(lease.ErrGone)},
		"doubt follows a grant":  {asking, message(granted, ""), doubt(""), reply(1, queued, "renew changed"), is(lease.Queued)},
		"there are replicas":     {asking, message(granted, ""), reply(1, replicated(queued), "renew changed"), is(lease.Queued)},
		"a check is made once":   {asking, message(askAgain, ""), reply(1, queued, "renew changed"), reply(2, queued, "changed")},
		"of a ticket now lapsed": {asking, message(granted, ""), at(31), asking, reply(2, queued, "renew changed"), is(lease.Queued)},
	})
}

func TestAMasterThatCannotBeBelieved(t *testing.T) {
	play(t, map[string][]step{
		"barred from a grant":      {asking, reply(1, barred(granted), "changed ended"), endedBy(errBarred)},
		"barred from the queue":    {asking, reply(1, barred(queued), "changed ended"), endedBy(errBarred)},
		"barred while waiting":     {waiting, check("renew"), reply(2, barred(granted), "changed ended"), endedBy(errBarred)},
		"barred despite a message": {asking, message(granted, ""), reply(1, barred(queued), "changed ended"), endedBy(errBarred)},
		"a holder is not barred":   {holding, tick(10, "renew"), reply(2, barred(granted), ""), trustedUntil(38)},

		"a grant that replicas lack":   {asking, reply(1, unacked(granted), "changed ended"), endedBy(errUnacked)},
		"a waiter's grant, likewise":   {waiting, check("renew"), reply(2, unacked(granted), "changed ended"), endedBy(errUnacked)},
		"a place that they lack stays": {asking, reply(1, unacked(queued), "changed"), is(lease.Queued)},
		"a holder tries them again": {
			holding, tick(10, "renew"), reply(2, unacked(granted), "changed failed"), holds(7),
			tick(11.5, "renew"), reply(3, replicated(granted), ""), reports(nil), trustedUntil(39.5),
		},
	})
}

func unsent(verb lease.Verb) step { return func(d *driver) { d.Unsent = verb } }

func TestRequestThatHasNotLeftIsNotRepeated(t *testing.T) {
	play(t, map[string][]step{
		"an acquire":       {asking, unsent(lease.Acquire), at(1), check(""), unsent(lease.None), at(2), check("acquire")},
		"a renewal":        {holding, tick(10, "renew"), unsent(lease.Renew), tick(11.5, ""), doubt(""), unsent(lease.None), tick(13, "renew")},
		"a release":        {holding, release("remove"), unsent(lease.Remove), tick(.2, ""), unsent(lease.None), tick(.6, "remove")},
		"but another verb": {holding, tick(10, "renew"), unsent(lease.Renew), release("remove")},
	})
}

func TestDoubtDuringAnAcquireIsSettledSoonAfterTheGrant(t *testing.T) {
	play(t, map[string][]step{
		"a holder asks in a moment": {asking, doubt(""), reply(1, granted, "changed"), tick(.05, "renew"), reply(2, granted, ""), wakes(10.05)},
		"a waiter asks at once":     {asking, doubt(""), reply(1, queued, "renew changed")},
	})
}

func TestExpiryIsATTLFromTheLastConfirmedSend(t *testing.T) {
	expires := func(s float64) step { return func(d *driver) { require.Equal(d, moment(s), d.Expiry(d.now)) } }
	play(t, map[string][]step{
		"of a grant":         {asking, at(9), reply(1, granted, "changed"), expires(30)},
		"of a renewal":       {holding, tick(10, "renew"), at(15), expires(30), reply(2, granted, ""), expires(40)},
		"after a suspension": {holding, wall(20), expires(10)},
		"of a waiter":        {waiting, expires(never)},
	})
}
