package redisurl

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func openText(t *testing.T, text string, defaults Defaults) Clients {
	rdbs, err := Open(Split(text), defaults)
	require.NoError(t, err, text)
	t.Cleanup(rdbs.Close)
	return rdbs
}

func TestOnlyWhiteSpaceBeforeASchemeOrBetweenAddressesSeparatesURLs(t *testing.T) {
	assert.Equal(t, []string{"redis://:a,b@one", "VALKEYS://two?password=c d:1", "unix:///my sockets/three"},
		Split(" redis://:a,b@one \r\n\tVALKEYS://two?password=c d:1 unix:///my sockets/three\n"))
	assert.Equal(t, []string{"one:1", "[::1]:2", "redis://three", "four:4"}, Split("\ufeffone:1  [::1]:2 redis://three four:4"))
}

func TestAddressesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"redis:6380": "redis:6380", "cache.internal:1\r\n": "cache.internal:1", ":7000": "localhost:7000", "[::1]:1": "[::1]:1",
		"Valkey://cache/": "cache:6379", "REDIS://cache:1/2": "cache:1", "unix:///run/redis.sock": "/run/redis.sock",
		"valkeys://cache": "cache:6379 with TLS", "RedisS://cache?skip_verify=true": "cache:6379 with TLS",
	} {
		o := openText(t, text, Defaults{})[0].(*redis.Client).Options()
		addr, encrypted := strings.CutSuffix(want, " with TLS")
		assert.Equal(t, []any{addr, encrypted}, []any{o.Addr, o.TLSConfig != nil}, text)
	}
	assert.NotNil(t, openText(t, "VALKEYS+Cluster://cache", Defaults{})[0].(*redis.ClusterClient).Options().TLSConfig)
}

func TestEachNodeIsCheckedAgainstItsOwnNameAndVerifiedUnlessThatIsTurnedOff(t *testing.T) {
	config := openText(t, "rediss://sentinel?master_name=main", Defaults{})[0].(*redis.Client).Options().TLSConfig
	assert.Equal(t, []any{"", false}, []any{config.ServerName, config.InsecureSkipVerify})
	config = openText(t, "rediss://cache?tls_server_name=shared&skip_verify=1", Defaults{})[0].(*redis.Client).Options().TLSConfig
	assert.Equal(t, []any{"shared", true}, []any{config.ServerName, config.InsecureSkipVerify})
}

func TestTheURLsPasswordComesFirst(t *testing.T) {
	defaults := Defaults{Password: "default"}
	for login, want := range map[string]string{"": "default", "me@": "default", ":own@": "own"} {
		assert.Equal(t, want, openText(t, "redis://"+login+"cache", defaults)[0].(*redis.Client).Options().Password)
		assert.Equal(t, want, openText(t, "redis+cluster://"+login+"cache", defaults)[0].(*redis.ClusterClient).Options().Password)
	}
}

func TestABadURLNamesTheCauseAndNoPassword(t *testing.T) {
	for text, cause := range map[string]string{
		" ": "empty", "cache": "host:port", "me:s3cret@cache:1": "redis://", "http://:s3cret@cache": "redis://",
		`"redis://:s3cret@cache"`: "quotation mark", "a:1,b:2,c:3": "spaces", "redis://:s3cret@a,redis://b": "spaces",
		"redis://:s3cret#@cache": "percent-encoded", "redis://me:s3cret/@cache": "percent-encoded", "redis://:s3cret%@cache": "percent-encoded",
		"redis://me:1?s3cret@cache": "percent-encoded", "redis://me:1/s3cret@cache": "%2F", "redis://:s3cret@cache:65536": "port",
		"redis://:s3cret@a:1 redis://b:1": "two Redis URLs", "a:1 b:1 redis://:s3cret@a:1": "same server",
	} {
		_, err := Open(Split(text), Defaults{})
		require.ErrorContains(t, err, cause, text)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestABadOptionIsNamedForEveryKindOfServer(t *testing.T) {
	for _, start := range []string{"rediss://:s3cret@cache?", "rediss+cluster://:s3cret@cache?", "rediss://cache?master_name=main&password=s3cret&"} {
		for _, option := range []string{
			"pool_size=99999999999", "pool_size=-1", "pool_size=many", "min_idle_conns=99999999999", "max_active_conns=99999999999",
			"max_idle_conns=-99999999999", "max_concurrent_dials=99999999999", "max_retries=-2", "max_redirects=-2", "db=-1",
			"client_name=my+app", "client_name=caf%C3%A9", "dial_timeout=0", "dial_timeout=-1s", "read_timeout=99999999999",
			"replica_only=true", "skip_verify=perhaps",
		} {
			_, err := Open([]string{start + option}, Defaults{})
			name, _, _ := strings.Cut(option, "=")
			require.ErrorContains(t, err, name+" in the Redis URL", start+option)
			assert.NotContains(t, err.Error(), "s3cret")
		}
		openText(t, start+"pool_size=2000000000&min_idle_conns=2000000000&dial_timeout=5&read_timeout=-1&client_name=app-1", Defaults{})
	}
	_, err := Open([]string{"redis://cache?tls_ca_file=ca.pem"}, Defaults{})
	require.ErrorContains(t, err, "rediss://")
}
