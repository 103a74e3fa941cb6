package trust_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

// world is an address, the server that answers there, and the Clients that watch it.
// A story begins at second 0 with a server that is 1,000 s old, and a Client that has yet to reach it.
type world struct {
	*testing.T
	now time.Time

	server       *server
	servers      map[string]*server    // by run id
	replicaInfos map[string]probe.Info // of those that answer, by address
	channels     []string              // that released Clients are subscribed to
	sent         []string

	*watcher // the one that the story is about
	watchers []*watcher
}

// watcher drives a Master as package monitor does.
type watcher struct {
	policy trust.Policy
	route  trust.Route
	master *trust.Master
	view   trust.View
	plan   trust.Actions

	use      trust.Use
	hold     time.Duration
	others   []trust.History
	entrant  trust.Entrant
	recheck  bool
	warnings []trust.Warning
	visited  []string
}

type event func(*world)

type stories map[string][]event

// tell runs each story after the common opening.
func tell(t *testing.T, all stories, opening ...event) {
	for title, events := range all {
		t.Run(title, func(t *testing.T) {
			w := &world{T: t, now: start, servers: map[string]*server{}, replicaInfos: map[string]probe.Info{}}
			w.install(newServer("old", second(-1000)))
			newClient(w)
			done := -len(opening)
			defer func() {
				if t.Failed() {
					t.Logf("in event %d, at %v", done, w.now.Sub(start))
				}
			}()
			for _, e := range slices.Concat(opening, events) {
				e(w)
				done++
			}
		})
	}
}

func both(events ...event) event {
	return func(w *world) {
		for _, e := range events {
			e(w)
		}
	}
}

func second(n float64) time.Time { return start.Add(seconds(n)) }

func seconds(n float64) time.Duration {
	return time.Duration(n * float64(time.Second)).Round(time.Microsecond)
}

func (w *world) install(s *server) { w.server, w.servers[s.fields["run_id"]] = s, s }

func (w *world) subscriptions() (channels []any) {
	names := w.channels
	for _, c := range w.watchers {
		names = slices.Concat(names, c.view.Notices)
	}
	for _, name := range names {
		channels = append(channels, name)
	}
	return channels
}

func (w *world) step(in trust.Observation) trust.Actions {
	w.view, w.plan = w.master.Step(w.now, in)
	w.recheck, w.warnings = w.recheck || w.plan.Recheck, append(w.warnings, w.plan.Warnings...)
	return w.plan
}

// ask returns the outcome of the survey that is due.
func (w *world) ask() trust.Observation {
	questions := w.master.Survey(w.now)
	for range 5 {
		sent, replies := w.now, []reply{}
		for _, command := range questions.Commands() {
			replies = append(replies, w.answer(command))
		}
		facts, err := probe.Read(questions, sent, w.now, replies)
		if err != nil {
			return trust.Failed{Err: err}
		}
		var again bool
		if questions, again = facts.FollowUp(); !again {
			return trust.Surveyed{Facts: facts, Use: w.use, LongestHold: w.hold, Others: w.others}
		}
	}
	w.Fatal("the questions never settle")
	return nil
}

// surveys makes one survey, and the requests about replicas that follow from it.
func surveys(w *world) {
	actions := w.step(w.ask())
	if actions.TestReplicas > 0 {
		w.step(trust.Acknowledged{Term: w.view.Term, Wait: w.write(actions.TestReplicas)})
	}
	if len(actions.AskReplicas) > 0 {
		infos := map[string]probe.Info{}
		for _, addr := range actions.AskReplicas {
			if info, answers := w.replicaInfos[addr]; answers {
				infos[addr] = info
			}
		}
		w.visited = append(w.visited, actions.AskReplicas...)
		w.step(trust.ReplicasAsked{Term: w.view.Term, Infos: infos})
	}
}

func (w *world) write(asked int) trust.Wait {
	wait := trust.Wait{Waited: true, Asked: asked, Acked: w.server.acks(), List: list(w.server.replicas)}
	if w.view.ListedBy == probe.AskAcks {
		wait.List = probe.Counted(wait.Acked, wait.Acked < asked)
	}
	return wait
}

// polls makes a survey, and those that are due at once after it.
func polls(w *world) {
	for range 5 {
		surveys(w)
		if w.plan.SurveyAt.After(w.now) {
			return
		}
	}
	w.Fatal("it surveys without end")
}

// until lets the Client watch up to the given second.
func until(n float64) event {
	return func(w *world) {
		for !w.plan.SurveyAt.After(second(n)) {
			if w.plan.SurveyAt.After(w.now) {
				w.now = w.plan.SurveyAt
			}
			polls(w)
		}
		silence(n)(w)
		w.step(trust.Tick{})
	}
}

// silence lets time pass up to the given second, with no survey.
func silence(n float64) event {
	return func(w *world) {
		if second(n).After(w.now) {
			w.now = second(n)
		}
	}
}

func observes(in trust.Observation) event { return func(w *world) { w.step(in) } }

var sleeps, suspects = observes(trust.Slept{}), observes(trust.Suspect{})

// newClient takes the place of all earlier ones.
func newClient(w *world) {
	w.watchers = nil
	anotherClient(w)
}

// anotherClient has the last one's options. The earlier ones keep their subscriptions.
func anotherClient(w *world) {
	c := &watcher{
		policy:  trust.Policy{Prefix: "g:", Replicas: trust.Auto, RestartGrace: trust.Auto, AckTimeout: time.Second},
		entrant: trust.Entrant{TTL: 30 * time.Second, Notice: 2 * time.Second},
	}
	if w.watcher != nil {
		c.policy, c.route = w.policy, w.route
	}
	c.master = trust.New(c.policy, c.route)
	w.watcher, w.watchers = c, append(w.watchers, c)
}

func firstClient(w *world) { w.watcher = w.watchers[0] }

// Options, which make the Client anew.

func option(set func(*world)) event { return both(set, newClient) }

func minimum(n int) event     { return option(func(w *world) { w.policy.Replicas = n }) }
func grace(n float64) event   { return option(func(w *world) { w.policy.RestartGrace = seconds(n) }) }
func via(r trust.Route) event { return option(func(w *world) { w.route = r }) }

var (
	allowEviction = option(func(w *world) { w.policy.AllowEviction = true })
	viaSentinel   = via(trust.Route{Sentinel: true})
	viaWrapper    = via(trust.Route{Wrapper: "*mine.Client"})
	unprotected   = both(minimum(0), grace(0))
)

func ttl(n float64) event   { return func(w *world) { w.entrant.TTL = seconds(n) } }
func holds(n float64) event { return func(w *world) { w.hold = seconds(n) } }

// What happens to the server.

func says(fields string) event     { return func(w *world) { w.server.set(fields) } }
func has(replicas string) event    { return func(w *world) { w.server.replicas = replicas } }
func watchedBy(n int) event        { return func(w *world) { w.server.sentinels = n } }
func startedAt(n float64) event    { return func(w *world) { w.server.started = second(n) } }
func clockAhead(n float64) event   { return func(w *world) { w.server.ahead = seconds(n) } }
func leadsTo(run string) event     { return func(w *world) { w.server = w.servers[run] } }
func fails(name, err string) event { return func(w *world) { w.server.errors[name] = err } }
func refuses(name string) event    { return fails(name, "NOPERM this user has no permissions") }
func recovers(w *world)            { clear(w.server.errors) }
func flushed(w *world)             { clear(w.server.keys) }

// boots starts an empty server at the address.
func boots(run string) event { return func(w *world) { w.install(newServer(run, w.now)) } }

// reloads starts one that has the keys of the one before, and does not say so.
func reloads(run string) event {
	return func(w *world) {
		before := w.server
		boots(run)(w)
		w.server.copyKeys(before)
	}
}

// promotes puts an old replica that has everything in the master's place.
func promotes(run string) event {
	return func(w *world) {
		former := w.server.fields["master_replid"]
		both(reloads(run), startedAt(-1000), says("total_net_repl_input_bytes:9 second_repl_offset:101 master_replid2:"+former))(w)
	}
}

// What the Client makes of it.

func (w *world) pause() *trust.Pause {
	require.True(w, w.view.Fresh(w.now), "the View is stale")
	return w.view.Admit(w.now, w.entrant)
}

func noRestart(w *world) { require.Nil(w, w.pause()) }

func enters(w *world) {
	noRestart(w)
	require.Nil(w, w.view.ReplicaPause)
}

func pausesUntil(n float64, brief bool) event {
	return func(w *world) {
		pause := w.pause()
		require.NotNil(w, pause)
		require.Equal(w, seconds(n), pause.Until.Sub(start), pause.Text)
		require.Equal(w, brief, pause.Brief)
	}
}

func waitsUntil(n float64) event { return pausesUntil(n, false) }
func looksUntil(n float64) event { return pausesUntil(n, true) }

func stale(w *world)          { require.False(w, w.view.Fresh(w.now)) }
func fresh(w *world)          { require.True(w, w.view.Fresh(w.now)) }
func lacksReplica(w *world)   { require.NotNil(w, w.view.ReplicaPause) }
func lacksNoReplica(w *world) { require.Nil(w, w.view.ReplicaPause) }
func needs(n int) event       { return func(w *world) { require.Equal(w, n, w.view.Needed) } }
func inTerm(n int) event      { return func(w *world) { require.Equal(w, n, w.view.Term) } }
func losses(n int) event      { return func(w *world) { require.Len(w, w.view.History.Losses, n) } }

// rechecks checks whether the given events have tickets ask again.
func rechecks(want bool, events ...event) event {
	return func(w *world) {
		w.recheck = false
		both(events...)(w)
		require.Equal(w, want, w.recheck)
	}
}

// sends checks how often the given events send a command.
func sends(name string, times int, events ...event) event {
	return func(w *world) {
		w.sent = nil
		both(events...)(w)
		others := slices.DeleteFunc(slices.Clone(w.sent), func(sent string) bool { return sent == name })
		require.Equal(w, times, len(w.sent)-len(others), "%q in %q", name, w.sent)
	}
}
