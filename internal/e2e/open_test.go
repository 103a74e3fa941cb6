package e2e

import (
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func (e *env) open(url string, opts ...guard.ClientOption) *process {
	e.Helper()
	client, err := guard.Open(url, opts...)
	require.NoError(e, err)
	e.Cleanup(func() { assert.NoError(e, client.Close()) })
	return &process{Client: client}
}

// urlOf names every connection "opened".
func urlOf(d *redistest.Deployment) string {
	const named = "?client_name=opened"
	switch addrs := d.Addrs(); {
	case len(d.Sentinels) > 0:
		return "valkey://" + addrs[0] + named + "&master_name=" + redistest.MasterName
	case d.Cluster != nil:
		return "redis+cluster://" + addrs[0] + named
	default:
		return "redis://" + strings.Join(addrs, named+" redis://") + named
	}
}

func (e *env) openedConnections(d *redistest.Deployment) (n int) {
	for _, server := range append(d.Nodes(), d.Sentinels...) {
		n += strings.Count(server.Admin.ClientList(e.ctx).Val(), "name=opened")
	}
	return n
}

var everyDeployment = map[string]redistest.Plan{
	"single": {}, "sentinel": {Replicas: 1, Sentinels: 1}, "cluster": {Cluster: true}, "quorum": {Quorum: 3},
}

func TestAnOpenedClientHangsUpOnlyAfterItsLastHold(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	for title, plan := range everyDeployment {
		t.Run(title, func(t *testing.T) {
			e, d, _ := deployed(t, plan)
			p := e.open(urlOf(d), guard.TTL(2*ttl))
			other := e.open(strings.ReplaceAll(urlOf(d), "opened", "other"))
			holder := e.start(p.guard().WithLockContext).inside()
			require.NoError(e, p.Close())
			e.wait(holder.ctx.Done())

			time.Sleep(2*ttl + time.Second)
			require.ErrorIs(e, other.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(time.Second)), guard.ErrBusy)
			require.Positive(e, e.openedConnections(d))
			require.NotErrorIs(e, holder.finish(), guard.ErrLost)
			e.until("no connection is left", func() bool { return e.openedConnections(d) == 0 })
			require.NoError(e, other.guard().WithLock(e.ctx, nothing))
		})
	}
}

func TestOpenDoesNotDial(t *testing.T) {
	e := onRedis(t)
	connections := func() string { return e.admin.InfoMap(e.ctx, "stats").Item("Stats", "total_connections_received") }
	before := connections()
	for _, ending := range []string{"", "&master_name=main", "&addr=" + e.server.Addr} {
		e.open("redis://" + e.server.Addr + "?min_idle_conns=2" + ending)
	}
	p := e.open(e.server.Addr)
	time.Sleep(100 * time.Millisecond)
	assert.Equal(e, before, connections())
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
}

func TestOpenWithAClientCertificate(t *testing.T) {
	e, dir := onRedis(t), t.TempDir()
	address := "rediss://" + redistest.StartTLS(t, dir) + "?"
	files := url.Values{"tls_ca_file": {filepath.Join(dir, "ca.pem")}}
	require.ErrorIs(e, e.open(address+files.Encode()).Health(e.ctx), guard.ErrUnavailable)
	files.Set("tls_cert_file", filepath.Join(dir, "cert.pem"))
	files.Set("tls_key_file", filepath.Join(dir, "key.pem"))
	require.NoError(e, e.open(address+files.Encode()).guard().WithLock(e.ctx, nothing))
}
