package monitor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

var errUnsettled = errors.New("the server keeps changing its answers")

// surveys is the surveys that are under way, and who waits for one.
type surveys struct {
	started  int       // how many have been; each has its number
	underWay []*survey // the oldest first
	lastAt   time.Time // when the newest started, or when it ended if none is under way
	overdue  int       // how many were started because the one before was
	waiters  []*waiter

	searching  *survey
	searchedAt time.Time
	wasHolding bool // the Client had holds then
}

type survey struct {
	number int
	cancel context.CancelFunc
}

type waiter struct {
	anyFresh bool // an earlier survey will do, if it succeeds
	after    int  // the number of the last survey that is too early

	view *View
	err  error
	done chan struct{}
}

func (l *loop) addWaiter(w *waiter) {
	l.used.Store(true)
	l.wakeUp(time.Now())
	if !w.anyFresh && !l.View().InfoFailed { // or renewals would wait for an INFO that may never be answered
		l.step(trust.Suspect{})
	}
	w.after, l.waiters = l.started, append(l.waiters, w)
	l.serveWaiters(0)
}

// serveWaiters follows the end of the survey with the given number.
func (l *loop) serveWaiters(number int) {
	view := l.View()
	fresh := view.Fresh(time.Now())
	l.waiters = slices.DeleteFunc(l.waiters, func(w *waiter) bool {
		switch {
		case number > w.after && view.Err != nil:
			w.err = view.Err
		case fresh && (w.anyFresh || number > w.after):
			w.view = view
		default:
			return false
		}
		close(w.done)
		return true
	})
}

// survey starts one if it is due, and returns when the next is.
func (l *loop) survey(now time.Time) (due time.Time) {
	due = l.surveyDue(now)
	if now.Before(due) {
		return due
	}
	if len(l.underWay) > 0 {
		// The oldest keeps its connection until a later one is answered. Those in between are given up.
		l.overdue++
		l.abandon(func(s *survey) bool { return s != l.underWay[0] })
		l.Owner.Search()
	}
	l.lastAt = now
	l.underWay = append(l.underWay, l.startSurvey(l.master.Survey(now), l.Pool.With, (*loop).onSurvey))
	return l.surveyDue(now)
}

func (l *loop) surveyDue(now time.Time) time.Time {
	view := l.View()
	astray := view.Err != nil && !redis.IsAuthError(view.Err) || view.History.Server.Replica && view.History.Server.InCluster != probe.Yes
	switch {
	case len(l.underWay) > 0:
		patience, longest := l.Pool.Pace(now).Patience, timing.SilentRedial
		if l.Pool.Urgent() { // a holder must meet a restarted server before a new Client stops waiting for signs
			longest = max(patience, timing.PollEvery)
		}
		for range min(l.overdue, 3) {
			patience = min(3*patience, longest)
		}
		return l.lastAt.Add(patience)
	case len(l.waiters) > 0 && view.Err == nil:
		return now
	case len(l.waiters) > 0:
		return l.lastAt.Add(timing.FirstRedial)
	case astray && l.Pool.Urgent():
		return l.lastAt.Add(timing.Redial)
	}
	return l.plan.SurveyAt
}

// connector calls use with a connection, and returns that if all went well.
type connector func(ctx context.Context, use func(*conn.Conn) error) (*conn.Conn, error)

// startSurvey calls done on the Monitor's goroutine, unless the survey is abandoned first.
func (l *loop) startSurvey(questions probe.Survey, with connector, done func(*loop, *survey, outcome)) *survey {
	l.started++
	ctx, cancel := context.WithCancel(l.awake)
	s := &survey{number: l.started, cancel: cancel}
	l.Spawn(func() {
		var o outcome
		o.conn, o.err = with(ctx, func(c *conn.Conn) (err error) {
			o.facts, err = ask(ctx, c, questions)
			return err
		})
		l.post(func(l *loop) {
			if ctx.Err() == nil {
				done(l, s, o)
			} else if o.conn != nil {
				l.Pool.Discard(o.conn)
			}
			cancel()
		})
	})
	return s
}

type outcome struct {
	facts *probe.Facts
	conn  *conn.Conn // that answered; it must be put back
	err   error

	stalled bool
}

// ask asks again for as long as the answers show that other questions suit the server better.
func ask(ctx context.Context, c *conn.Conn, questions probe.Survey) (*probe.Facts, error) {
	const mostRounds = 5
	for range mostRounds {
		sent := time.Now()
		replies, err := c.Do(ctx, questions.Commands()...)
		if err != nil {
			return nil, err
		}
		facts, err := probe.Read(questions, sent, time.Now(), replies)
		if err != nil {
			return nil, err
		}
		var again bool
		questions, again = facts.FollowUp()
		if !again {
			return facts, nil
		}
	}
	return nil, errUnsettled
}

func (l *loop) onSurvey(s *survey, o outcome) {
	o.stalled = l.overdue > 0
	l.underWay = slices.DeleteFunc(l.underWay, func(other *survey) bool { return other == s })
	if o.err != nil {
		l.step(trust.Failed{Err: o.err})
		l.Owner.Search()
		if conn.FromRedis(o.err) && !conn.IsUnsent(o.err) {
			l.Pool.Retire(nil) // such as LOADING, from a server that Sentinel or DNS may have given up on
		}
	} else {
		l.takeIn(o)
		// Any earlier one is on a connection that is dead, or at least slower.
		l.abandon(func(other *survey) bool { return other.number < s.number })
		l.overdue = 0
	}
	if len(l.underWay) == 0 {
		l.lastAt = time.Now()
	}
	l.serveWaiters(s.number)
}

// takeIn steps the state with a survey's facts, and keeps only connections that may lead to its server.
func (l *loop) takeIn(o outcome) {
	in := trust.Surveyed{Facts: o.facts, Use: l.use(), Stalled: o.stalled}
	before, server := l.View(), o.facts.Server
	full := o.facts.Ask.Has(probe.AskInfo)
	if full && (server.RunID != before.History.Server.RunID || server.ReplID != before.History.Server.ReplID) {
		in.LongestHold, in.Others = l.Owner.LongestHold(), l.Owner.Others()
		if before.Term != 0 && server.RunID != before.History.Server.RunID {
			l.abandon(func(*survey) bool { return true })
			l.Pool.Retire(o.conn)
		}
	}
	if full && server.Replica && server.InCluster != probe.Yes { // the next connection may lead to the master
		l.Pool.Retire(nil)
	}
	if full && server.Replica && l.LastKey() != "" {
		l.Owner.Search()
	}
	l.Pool.Put(o.conn)
	l.step(in)
}

func (l *loop) abandon(chosen func(*survey) bool) {
	l.underWay = slices.DeleteFunc(slices.Clone(l.underWay), func(s *survey) bool {
		if !chosen(s) {
			return false
		}
		s.cancel()
		return true
	})
}

// abandonSurveys is for a master that falls idle, or whose user has closed their client.
func (l *loop) abandonSurveys() {
	for _, w := range l.waiters {
		w.err = redis.ErrClosed
		close(w.done)
	}
	l.surveys = surveys{started: l.started}
}

// search looks for the master on a new connection, if that is due, and returns when it next is.
// The present connections stay in use meanwhile, so a dial that hangs costs nothing.
func (l *loop) search(now time.Time) (due time.Time) {
	if l.plan.SearchEvery == 0 || l.searching != nil {
		return time.Time{}
	}
	due = l.searchedAt.Add(l.plan.SearchEvery)
	if l.wasHolding {
		due = l.searchedAt.Add(l.plan.HolderSearchEvery)
	}
	if now.Before(due) {
		return due
	}
	l.searchedAt = now
	if l.Route.Cluster { // there, an address is always the same node
		l.Owner.Search()
		return now.Add(l.plan.SearchEvery)
	}
	l.wasHolding = l.Owner.LongestHold() > 0
	l.searching = l.startSurvey(l.master.FirstSurvey(), l.Pool.WithNew, (*loop).onSearch)
	return time.Time{}
}

func (l *loop) onSearch(s *survey, o outcome) {
	l.searching = nil
	switch {
	case o.err != nil:
	case l.View().Prefers(o.facts.Server):
		l.takeIn(o)
		l.serveWaiters(s.number)
	default:
		l.Pool.Discard(o.conn)
	}
}
