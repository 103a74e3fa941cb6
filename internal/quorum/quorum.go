// Package quorum is a store on several independent servers. It has a
// store.Single for each, and does with them what package majority decides.
package quorum

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// Store is the claims of one Client.
type Store struct {
	servers []*store.Single
	writes  []*writeCheck // by server
	config  store.Config
	id      string
	monitor

	// Whether the latest claim had to queue, by a hash of its key. The next then asks
	// only the first server, rather than get in the way of others at the rest.
	queued [1024]atomic.Bool

	releasing wake.Tally // claims whose release has no outcome yet
	running   sync.WaitGroup
	closed    chan struct{} // under mu

	mu        sync.Mutex
	roster    majority.Roster
	standings []wire.Standing // kept only for its memory
	issued    uint64
	claims    map[string]*claim // by owner id
}

// New does no I/O. onServer is told when a server stops counting, and with nil when it counts again.
func New(rdbs []redis.UniversalClient, config store.Config, onServer func(addr string, missing error)) (*Store, error) {
	s := &Store{config: config, id: rand.Text()[:16], closed: make(chan struct{}), claims: map[string]*claim{}}
	s.standings = make([]wire.Standing, len(rdbs))
	s.onServer, s.news = onServer, make(chan struct{}, 1)
	config.Member, config.Pause = s.onContact, func(trust.PauseEvent) { wake.Signal(s.news) }
	for _, rdb := range rdbs {
		server, err := store.New(rdb, config)
		if err != nil {
			return nil, err
		}
		s.servers, s.writes = append(s.servers, server), append(s.writes, &writeCheck{news: s.news})
	}
	return s, nil
}

// Open returns a new claim, or for a re-entry another share of its owner's.
func (s *Store) Open(request script.Request, signal chan<- struct{}) store.Claim {
	request.Inline = false // a caller has no one reply to wait for
	request.MayPass = request.MayPass && request.Owner.Token == 0

	request.Contended = request.Contended || !request.Try && s.lastQueued(request.Key).Load()

	s.mu.Lock()
	s.issued++
	request.ID = s.id + "." + strconv.FormatUint(s.issued, 36)
	if request.Reenter != 0 {
		c := s.claims[request.Owner.ID]
		s.mu.Unlock()
		return c.join(request, signal)
	}
	if request.Owner.Token == 0 {
		request.Owner = script.Owner{ID: request.ID, Field: request.ID}
	}
	c, first := newClaim(s, request, signal)
	s.claims[request.Owner.ID] = c
	s.mu.Unlock()

	c.step(nil)
	s.spawn(c.run)
	return first
}

func (s *Store) lastQueued(key string) *atomic.Bool {
	return &s.queued[crc32.ChecksumIEEE([]byte(key))%uint32(len(s.queued))]
}

func (s *Store) forget(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claims[c.request.Owner.ID] == c { // a later try to join may have taken its place
		delete(s.claims, c.request.Owner.ID)
	}
}

// attend returns the view for a lock with the given TTL, and keeps it up to date for a while.
func (s *Store) attend(ttl time.Duration) majority.View {
	for i, server := range s.servers {
		server.Sender().Attend()
		if s.writes[i].inDoubt() {
			s.probe(i)
		}
	}
	return s.view(ttl)
}

func (s *Store) view(ttl time.Duration) majority.View {
	if s.config.RestartGrace != trust.Auto {
		ttl = s.config.RestartGrace
	}
	s.mu.Lock() // so that the roster sees standings in order
	defer s.mu.Unlock()
	now, standings := time.Now(), s.standings
	for i, server := range s.servers {
		standings[i] = server.Sender().Standing(now)
		if standings[i].Addr == "" {
			standings[i].Addr = fmt.Sprint("server ", i+1) // Sentinel knows where it is
		}
	}
	return s.roster.View(now, standings, ttl)
}

// Together has the requests that send makes share a round trip.
func (s *Store) Together(send func()) {
	for _, server := range s.servers {
		inner := send
		send = func() { server.Together(inner) }
	}
	send()
}

// Gather is Together. A caller who waited for one server could not hear the others.
func (s *Store) Gather(send func() (waits bool)) { s.Together(func() { send() }) }

// Listen signals wake when something may have been published on channel.
func (s *Store) Listen(channel string, wake chan<- struct{}) *notify.Interest {
	var all []*notify.Announcements
	for _, server := range s.servers {
		all = append(all, server.Sender().Announcements())
	}
	return notify.Listen(channel, wake, all...)
}

// Scan yields the hashes that match pattern, on at least a majority. It repeats them.
func (s *Store) Scan(ctx context.Context, pattern string, yield func(key string) bool) error {
	view, causes := s.attend(s.config.TTL), make([]error, len(s.servers))
	scanned, more := 0, true
	for _, slow := range []bool{false, true} {
		for i, server := range view.Servers {
			if (server.Slow || server.Absent != nil) != slow || slow && scanned >= s.needed() {
				continue
			}
			causes[i] = s.servers[i].Scan(ctx, pattern, func(key string) bool {
				more = yield(key)
				return more
			})
			if !more || ctx.Err() != nil {
				return causes[i]
			}
			if causes[i] == nil {
				scanned++
			}
		}
	}
	if scanned < s.needed() {
		return view.Shortfall(causes)
	}
	return nil
}

func (s *Store) needed() int { return majority.Of(len(s.servers)) }

// Answered reports whether a majority has ever answered, even with an error.
func (s *Store) Answered() bool {
	n := 0
	for _, server := range s.servers {
		if server.Answered() {
			n++
		}
	}
	return n >= s.needed()
}

// Released returns a channel that is closed once no release is under way on a
// majority, and the other servers have had a moment.
func (s *Store) Released() <-chan struct{} {
	released, each := make(chan struct{}), make(chan struct{}, len(s.servers))
	go func() { // this and those below end at the latest when the releases give up
		defer close(released)
		<-s.releasing.Idle()
		for _, server := range s.servers {
			go func() { each <- <-server.Released() }()
		}
		var skip <-chan time.Time
		for n := range s.servers {
			if n == s.needed() {
				skip = time.After(timing.Skip)
			}
			select {
			case <-each:
			case <-skip:
				return
			}
		}
	}()
	return released
}

// GiveUpReleases stops repeating each release once nobody waits for it.
func (s *Store) GiveUpReleases() {
	for _, server := range s.servers {
		server.GiveUpReleases()
	}
}

// Close waits for the store's goroutines.
func (s *Store) Close() {
	s.mu.Lock()
	close(s.closed)
	s.mu.Unlock()
	s.GiveUpReleases()
	var closing sync.WaitGroup
	for _, server := range s.servers {
		closing.Go(server.Close)
	}
	closing.Wait()
	s.running.Wait()
}

// spawn runs f on a goroutine that Close waits for, if it has not yet begun to.
func (s *Store) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if wake.Closed(s.closed) {
		go f()
	} else {
		s.running.Go(f)
	}
}

// FirstContact is 0, since a majority does not wait for one server's Sentinels.
func (*Store) FirstContact() time.Duration { return 0 }

// LastFailure is nil, since a quorum's own errors give each server's.
func (*Store) LastFailure(string) error { return nil }
