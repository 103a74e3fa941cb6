package trust_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/trust"
)

// warns checks that the warnings so far are all the same one, or that there are none.
func warns(words string) event {
	return func(w *world) {
		require.Equal(w, words == "", len(w.warnings) == 0, "%v", w.warnings)
		for _, warning := range w.warnings {
			require.Contains(w, warning.Message, words)
		}
	}
}

var (
	quiet         = warns("")
	hidesReplicas = says("connected_slaves:")
	hellosRefused = observes(trust.HellosRefused{Err: errors.New("NOPERM")})
)

func mayEvict(want bool) event { return func(w *world) { require.Equal(w, want, w.view.MayEvict) } }

func TestNoProtectionIsOffInSilence(t *testing.T) {
	blind := both(refuses("info"), refuses("role"))
	sharded := both(hidesReplicas, func(w *world) { w.server.role = []any{} })
	tell(t, stories{
		"none is off":                      {has("a"), polls, quiet},
		"a wrapper":                        {viaWrapper, polls, warns("pass NewClient")},
		"with only Replicas":               {viaWrapper, grace(0), polls, warns("pass NewClient")},
		"with only RestartGrace":           {viaWrapper, minimum(0), polls, warns("pass NewClient")},
		"with neither":                     {viaWrapper, unprotected, polls, quiet},
		"one whose INFO fails":             {viaWrapper, outage, enters, warns("pass NewClient")},
		"a proxy over shards":              {sharded, polls, warns("proxy over shards")},
		"that the user accepts":            {sharded, unprotected, viaSentinel, polls, quiet},
		"no INFO or ROLE":                  {blind, polls, warns("does not answer INFO or ROLE")},
		"the quorum says it itself":        {blind, via(trust.Route{Member: true}), polls, quiet},
		"but only that":                    {via(trust.Route{Member: true}), noNote, polls, warns("note is out of reach")},
		"no replicas are shown":            {hidesReplicas, refuses("role"), polls, warns("does not show its replicas")},
		"nor counted":                      {hidesReplicas, refuses("role"), refuses("wait"), polls, warns("does not show its replicas")},
		"WAIT counts one":                  {hidesReplicas, refuses("role"), has("a"), polls, quiet},
		"the user has counted":             {hidesReplicas, refuses("role"), has("a"), refuses("wait"), minimum(1), polls, quiet},
		"no run id":                        {refuses("info"), polls, warns("does not tell its run id")},
		"no policy":                        {refuses("info"), grace(0), polls, warns("against eviction")},
		"which the user accepts":           {refuses("info"), grace(0), allowEviction, polls, quiet},
		"no count of Sentinels":            {refuses("pubsub numsub"), polls, quiet, has("a"), until(40), warns("allow PUBSUB NUMSUB")},
		"no hellos":                        {polls, hellosRefused, warns("PSUBSCRIBE to __sentinel__:hello")},
		"no map of the cluster":            {inCluster, refuses("cluster nodes"), polls, warns("allow CLUSTER NODES")},
		"no record":                        {refuses("hgetall"), polls, quiet, has("a"), until(40), warns("allow the key g:replicas")},
		"no writing to it":                 {refuses("write record"), has("a"), polls, warns("allow the key g:replicas")},
		"no note":                          {noNote, polls, warns("start with g:server")},
		"no writing to that":               {refuses("write note"), polls, warns("start with g:server")},
		"a replica protects nothing":       {says("run_id:0000"), demoted, polls, quiet},
		"a member that hides its replicas": {via(trust.Route{Member: true}), hidesReplicas, refuses("role"), polls, warns("does not show its replicas")},
		"a short survey adds none":         {noNote, until(5), func(w *world) { w.warnings = nil }, until(9), quiet},
	})
}

func TestAServerThatDoesNotSayMayEvict(t *testing.T) {
	unsuitable := func(w *world) { require.ErrorIs(w, w.view.Evicts(), trust.ErrUnsuitable) }
	suitable := func(w *world) { require.NoError(w, w.view.Evicts()) }
	allKeys := says("maxmemory:9 maxmemory_policy:allkeys-lru")
	tell(t, stories{
		"it evicts nothing":         {until(3), mayEvict(false), suitable},
		"it does not say":           {says("maxmemory_policy:"), until(3), mayEvict(true), suitable},
		"which the user accepts":    {says("maxmemory_policy:"), allowEviction, polls, mayEvict(false)},
		"it evicts by TTL":          {says("maxmemory:9 maxmemory_policy:volatile-ttl"), allowEviction, polls, mayEvict(true), suitable},
		"it evicts anything":        {allKeys, polls, unsuitable, allowEviction, polls, suitable},
		"from one poll to the next": {knows, allKeys, until(1), unsuitable},
		"an answer beats a later failure": {unprotected, allKeys, func(w *world) {
			in := w.ask()
			both(silence(1), outage, observes(in), unsuitable)(w)
		}},
		"one failed poll changes nothing": {
			unprotected, allKeys, polls, unsuitable, outage, unsuitable,
		},
		"only its whole INFO is allowed": {knows, refuses("info memory"), surveys, mayEvict(false)},
	})
}
