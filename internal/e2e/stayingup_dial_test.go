package e2e

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// serve listens on loopback until the test ends, and returns its address.
func (e *env) serve(handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(e, err)
	var handlers sync.WaitGroup
	handlers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(e.Context(), func() { _ = conn.Close() })
			handlers.Go(func() {
				handle(conn)
				_ = conn.Close()
			})
		}
	})
	e.Cleanup(func() {
		_ = listener.Close()
		handlers.Wait()
	})
	return listener.Addr().String()
}

// forward carries a connection to addr, until either side hangs up.
func forward(client net.Conn, addr string) {
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// The connections that are open go on working. A short stall has the Client try a new one beside them.
func TestRefusedNewConnectionCostsNoWorkingOne(t *testing.T) {
	e := lengthy(t)
	addAppUser(e.use(redistest.Start(e)).server)
	p := e.owning(redis.NewClient(&redis.Options{Addr: e.server.Addr, Username: "app", Password: appPassword}))
	holder := e.lock(p, outlastsFault)
	e.until("the Client is subscribed", func() bool { return len(e.admin.PubSubChannels(e.ctx, "guard:*").Val()) > 0 })
	e.server.Do("client", "kill", "user", "app", "type", "normal") // any spare one may have logged in already
	require.NoError(e, p.Health(e.ctx))

	e.server.Do("acl", "setuser", "app", "resetpass", ">newer")
	e.server.Freeze()
	time.Sleep(2500 * time.Millisecond)
	e.server.Thaw()
	e.requireLasts(holder, 10*time.Second)
}

func (e *env) requireLasts(holder *guard.Lease, d time.Duration) {
	e.Helper()
	select {
	case <-holder.Context().Done():
		e.Fatal("the hold was lost: ", holder.Unlock())
	case <-time.After(d):
	}
}

// With TLS, a dial to a server that accepts and then stays silent does not return.
func TestStallCostsFewDialsOverTLS(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e))
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	serverSide := &tls.Config{Certificates: certified.TLS.Certificates, MinVersion: tls.VersionTLS12}
	network := redistest.NewProxy(e, e.serve(func(conn net.Conn) { forward(tls.Server(conn, serverSide), e.server.Addr) }))
	clientSide := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // the server is this test's own
	var dials atomic.Int32
	dial := redis.NewDialer(&redis.Options{TLSConfig: clientSide, DialTimeout: 5 * time.Second})
	p := e.owning(redis.NewClient(&redis.Options{Addr: network.Addr, TLSConfig: clientSide,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			dials.Add(1)
			return dial(ctx, network, addr)
		}}))
	holder := e.lock(p)

	before := dials.Load()
	network.Stall(redistest.All)
	time.Sleep(8 * time.Second)
	network.Heal()
	assert.Less(e, dials.Load()-before, int32(12))
	require.NoError(e, holder.Unlock())
}

// The acquire is lost with its connection, and its repeat gets the lock. Long after the release, nothing may take it again.
func TestOverdueAcquireIsNotSentAgainAfterItsTicketHasEnded(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.busy(guard.TTL(2 * time.Second)) // less than the wait for an overdue reply
		p.net.BlackHole(redistest.All)
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			require.Zero(e, e.tickets(), "the lock is held by nobody")
		}
	})
}

// The renewal waits for the silent master to answer a survey, and its repeats are held back because it is still unsent.
func TestRenewalLeavesASilentClusterMasterOnceItIsReplaced(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.StartCluster(e, true)
	master, other := cluster.MasterOf(key), otherMaster(cluster)
	replica := cluster.ReplicaOf(master)
	// go-redis might otherwise ask the silent node for the map.
	slots := func(ctx context.Context) ([]redis.ClusterSlot, error) { return other.Admin.ClusterSlots(ctx).Result() } //nolint:staticcheck // the option takes its reply
	p := e.owning(redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: slots}))
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	const lease = 9 * time.Second
	holder := e.lock(p, guard.TTL(lease))
	began := time.Now()

	replica.Do("config", "set", "cluster-replica-no-failover", "yes") // so that the test chooses when the failover comes
	master.Freeze()
	defer master.Thaw()
	time.Sleep(time.Until(began.Add(lease/3 + 700*time.Millisecond)))
	replica.Do("cluster", "failover", "takeover")
	e.requireLasts(holder, lease)
}
