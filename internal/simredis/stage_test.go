package simredis_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/simredis"
)

// stage is some servers, real or modelled, on which a history is played.
type stage struct {
	t          *testing.T
	addrs      map[string]string // by the history's name for a server
	actions    map[string]func() // what an operator can do
	dial       simredis.Dialer   // nil for real servers
	protocol   int
	clients    map[string]*redis.Client
	ids        []string
	transcript []string
}

// compare plays a history on real servers and on the model, and requires the same transcript of both.
func compare(t *testing.T, onReal func(*stage), onModel func(*stage, *simredis.World), history func(*stage)) {
	newStage := func(t *testing.T) *stage {
		return &stage{t: t, addrs: map[string]string{}, actions: map[string]func(){}, protocol: 3, clients: map[string]*redis.Client{}}
	}
	actual := newStage(t)
	onReal(actual)
	version := actual.version()
	actual.play(history)

	synctest.Test(t, func(t *testing.T) {
		model, world := newStage(t), simredis.NewWorld(1)
		defer world.Close()
		world.Do(func() {
			world.Version = version
			model.dial = world.Dialer(&simredis.Process{Name: "test", Host: world.NewHost("test")})
			onModel(model, world)
		})
		for name, action := range model.actions {
			model.actions[name] = func() { world.Do(action) }
		}
		model.play(history)
		assert.Equal(t, strings.Join(actual.transcript, "\n"), strings.Join(model.transcript, "\n"))
	})
}

// version returns the modelled release that is most like the real servers'.
func (s *stage) version() simredis.Version {
	switch release := s.info("master", "redis_version"); {
	case release < "7":
		return simredis.Redis6
	case release < "7.2":
		return simredis.Redis7
	}
	return simredis.Redis8
}

func (s *stage) play(history func(*stage)) {
	defer s.disconnect()
	history(s)
	require.NotEmpty(s.t, s.transcript)
}

func (s *stage) disconnect() {
	for _, client := range s.clients {
		require.NoError(s.t, client.Close())
	}
	clear(s.clients)
}

// client has one connection, so that WAIT and ASKING go with the commands around them.
func (s *stage) client(server string) *redis.Client {
	if s.clients[server] == nil {
		s.clients[server] = redis.NewClient(&redis.Options{
			Addr: s.addrs[server], Dialer: s.dial, Protocol: s.protocol, PoolSize: 1, MaxRetries: -1, ReadTimeout: redistest.Patience,
		})
	}
	return s.clients[server]
}

// act has the operator do something, which may close any connection.
func (s *stage) act(action string) {
	s.actions[action]()
	s.disconnect()
}

// ask returns a reply as text. Of an error it keeps only what clients act on.
func (s *stage) ask(server string, args ...any) string {
	result, err := s.client(server).Do(context.Background(), args...).Result()
	if err == nil {
		return fmt.Sprintf("%#v", result)
	}
	code, _, _ := strings.Cut(err.Error(), " ")
	if code == "MOVED" || code == "ASK" {
		return err.Error()
	}
	return code
}

// do records a command and its reply.
func (s *stage) do(server string, args ...any) {
	s.record("%s %v: %s", server, args, s.ask(server, args...))
}

func (s *stage) info(server, field string) string {
	text := s.client(server).Info(context.Background()).Val()
	_, rest, _ := strings.Cut(text, "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// show records fields of INFO.
func (s *stage) show(server string, fields ...string) {
	for _, field := range fields {
		s.record("%s %s: %s", server, field, s.info(server, field))
	}
}

func (s *stage) await(server, field, value string) {
	redistest.Eventually(s.t, server+" has "+field+":"+value, func() bool { return strings.Contains(s.info(server, field), value) })
}

var (
	idPattern      = regexp.MustCompile(`\b[0-9a-f]{40}\b`)
	varyingPattern = regexp.MustCompile(`(offset=|lag=|@)\d+`)
)

// record adds a line, with names for addresses and numbers for ids, in the order in which they were met.
func (s *stage) record(format string, args ...any) {
	line := idPattern.ReplaceAllStringFunc(fmt.Sprintf(format, args...), func(id string) string {
		if !slices.Contains(s.ids, id) {
			s.ids = append(s.ids, id)
		}
		return fmt.Sprint("id", slices.Index(s.ids, id))
	})
	for name, addr := range s.addrs {
		host, port, _ := strings.Cut(addr, ":")
		line = regexp.MustCompile(regexp.QuoteMeta(host)+`(:|,| |,port=|", ")`+port+`\b`).ReplaceAllString(line, name)
	}
	s.transcript = append(s.transcript, varyingPattern.ReplaceAllString(line, "$1"))
}

// listen subscribes, and returns a function that waits for the next message.
func (s *stage) listen(server, channel string) (next func() string) {
	client := redis.NewClient(&redis.Options{Addr: s.addrs[server], Dialer: s.dial, Protocol: s.protocol})
	s.clients["subscriber to "+channel] = client
	subscription := client.Subscribe(context.Background(), channel)
	_, err := subscription.ReceiveTimeout(context.Background(), redistest.Patience)
	require.NoError(s.t, err)
	return func() string {
		message, err := subscription.ReceiveTimeout(context.Background(), redistest.Patience)
		require.NoError(s.t, err)
		return fmt.Sprint(message)
	}
}
