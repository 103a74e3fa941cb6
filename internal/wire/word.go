package wire

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// A Client that knows of a restart tells new Clients by subscribing to a channel
// whose name describes it. That needs no key, so it works on every node of a cluster.

func (s *Sender) wordPrefix() string { return s.Prefix + "restarted:" }

func (m *master) askForWord(p *pipeline, s *survey) {
	if m.sender.RestartGrace != 0 {
		s.word = p.do("pubsub", "channels", Literal(m.sender.wordPrefix())+"*")
	}
}

func (m *master) hearWord(run *run, memory *trust.Memory, s *survey) {
	if m.sender.RestartGrace == 0 || s.word != nil && refused(s.word.Err()) {
		memory.Hear(s.sent.Add(timing.FormerMaster), nil) // none can come
		return
	}
	if !succeeded(s.word) {
		return
	}
	channels, _ := s.word.StringSlice()
	var word []trust.Erasure
	for _, channel := range channels {
		var at int64
		var by time.Duration
		if text, ours := strings.CutPrefix(channel, m.sender.wordPrefix()+run.id+":"); ours {
			if _, err := fmt.Sscanf(text, "%d:%d", &at, &by); err == nil {
				word = append(word, trust.Erasure{At: wake.Sooner(s.clock().fromMillis(at), s.received), By: by})
			}
		}
	}
	memory.Hear(s.sent, word)
}

// giveWord brings the subscriptions in line with what is known of the run.
func (m *master) giveWord(run *run) {
	var erasures []trust.Erasure
	// Without acknowledgements any successor lacks something, which is no concern of other Clients.
	if m.sender.RestartGrace != 0 && (m.sender.Replicas != 0 || !run.succeeds) {
		run.recall(func(memory *trust.Memory) { erasures = slices.Clone(memory.Erasures()) })
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	clock := run.polled.Load()
	ahead := clock.remote.Sub(m.word.clock.remote) - clock.local.Sub(m.word.clock.local) // the times are on a clock that may step
	if m.word.run == run && slices.Equal(m.word.erasures, erasures) && ahead.Abs() < timing.WordWait {
		return
	}
	for _, channel := range m.word.channels {
		m.listener.Remove(channel)
	}
	m.word = given{run: run, erasures: erasures, clock: *clock}
	for _, e := range erasures {
		channel := fmt.Sprintf("%s%s:%d:%d", m.sender.wordPrefix(), run.id, clock.toMillis(e.At), e.By)
		m.word.channels = append(m.word.channels, channel)
		m.listener.Add(channel)
	}
}

// given is the word that a Client is giving.
type given struct {
	run      *run
	erasures []trust.Erasure
	clock    clock
	channels []string
}
