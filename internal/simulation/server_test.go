package simulation_test

import (
	"bufio"
	"bytes"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	resp "github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/script"
)

const key = "lock"

// server is miniredis, called directly and not over a connection.
type server struct {
	*testing.T
	mini   *miniredis.Miniredis
	now    time.Time
	hashes map[*script.Script]string

	peer    *resp.Peer
	written bytes.Buffer

	subscribers
}

// subscribers takes the place of miniredis's pub/sub, which has goroutines.
type subscribers interface {
	publish(channel, payload string)
	listening(channel string) bool
}

func newServer(t *testing.T) *server {
	s := &server{T: t, mini: miniredis.NewMiniRedis(), hashes: map[*script.Script]string{}}
	s.peer = resp.NewPeer(bufio.NewWriter(&s.written))
	conn, err := s.mini.Dial() // starts it without a port
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	t.Cleanup(s.mini.Close)

	s.mini.Server().SetPreHook(func(peer *resp.Peer, command string, args ...string) bool {
		switch command {
		case "PUBLISH":
			s.publish(args[0], args[1])
			peer.WriteInt(1)
		case "PUBSUB": // NUMSUB
			count := 0
			if s.listening(args[1]) {
				count = 1
			}
			peer.WriteLen(2)
			peer.WriteBulk(args[1])
			peer.WriteInt(count)
		default:
			return false
		}
		return true
	})
	return s
}

func (s *server) reset(to subscribers) {
	s.mini.FlushAll()
	s.now, s.subscribers = start, to
}

func (s *server) advance(to time.Time) {
	s.mini.FastForward(to.Sub(s.now))
	s.mini.SetTime(to)
	s.now = to
}

func (s *server) run(call script.Call) any {
	if s.hashes[call.Script] == "" {
		s.hashes[call.Script] = s.command("SCRIPT", "LOAD", call.Script.Text("", true)).(string)
	}
	return s.command(append([]string{"EVALSHA", s.hashes[call.Script], strconv.Itoa(call.Keys)}, call.Args...)...)
}

func (s *server) command(args ...string) any {
	s.mini.Server().Dispatch(s.peer, args)
	s.peer.Flush()
	reply, err := resp.ParseReply(bufio.NewReader(&s.written))
	require.NoError(s, err)
	return widen(reply)
}

// widen gives integers the type that go-redis does.
func widen(reply any) any {
	switch reply := reply.(type) {
	case int:
		return int64(reply)
	case []any:
		for i := range reply {
			reply[i] = widen(reply[i])
		}
	}
	return reply
}

// grant returns the token under which a ticket holds the lock now, or 0, and its owner's weight.
func (s *server) grant(r *script.Request) (token int64, weight int) {
	field := func(name string) []string { return strings.Fields(s.mini.HGet(key, name)) }
	number := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		require.NoError(s, err)
		return n
	}
	if header := field("~"); len(header) > 0 && header[1] == "lone" && header[4] == r.ID {
		return number(header[2])*1e6 + number(header[3]), int(number(header[7]))
	}
	if ticket := field("~t:" + r.ID); len(ticket) > 0 && number(ticket[1]) > s.now.UnixMilli() {
		owner := field("~o:" + r.Owner.ID)
		return number(owner[0]), int(number(owner[1]))
	}
	return 0, 0
}
