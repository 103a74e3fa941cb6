//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/redistest"
)

func TestEveryWayToWriteAnAddress(t *testing.T) {
	s := newShell(t)
	for _, start := range []string{"valkey://", "Valkey://", "REDIS://", ""} {
		s.expect(0, "guard health --redis "+start+s.server.Addr)
	}
}

func TestABadOptionInTheURLIsNamed(t *testing.T) {
	s := newShell(t)
	for ending, cause := range map[string]string{
		"?pool_size=99999999999": "pool_size", "?min_idle_conns=99999999999": "min_idle_conns", "?client_name=my+app": "client_name",
		"?dial_timeout=0": "dial_timeout", "?db=-1": "db", "/99": "database number", "?db=99": "database number",
	} {
		output := s.expect(exitUsage, "guard run job --wait 1m --redis 'redis://"+s.server.Addr+ending+"' -- true")
		assert.Contains(t, output, cause)
		assert.Equal(t, 1, strings.Count(output, "\n"), output)
	}
}

func TestRedisCLIsPasswordServesWhereTheURLHasNone(t *testing.T) {
	s := newShell(t)
	s.expect(0, "REDISCLI_AUTH=unneeded guard health")
	redistest.StartReplica(t, s.server)
	sentinel := redistest.StartSentinel(t, s.server)
	s.server.Do("acl", "setuser", "me", "on", ">mine", "~*", "&*", "+@all")
	s.server.Do("config", "set", "requirepass", "p@ss/w rd#")
	places := strings.NewReplacer("ADDR", s.server.Addr, "SENTINEL", sentinel.Addr)
	for script, status := range map[string]int{
		"guard ls":                     exitDenied,
		"REDISCLI_AUTH=wrong guard ls": exitDenied,
		"REDISCLI_AUTH='p@ss/w rd#' guard run job -- guard ls":                                           0,
		"REDISCLI_AUTH=mine guard ls --redis redis://me@ADDR":                                            0,
		"REDISCLI_AUTH=wrong guard ls --redis redis://me:mine@ADDR":                                      0,
		"REDISCLI_AUTH=mine guard ls --redis redis://me:wrong@ADDR":                                      exitDenied,
		"REDISCLI_AUTH='p@ss/w rd#' guard ls --redis redis://SENTINEL?master_name=main":                  0,
		"REDISCLI_AUTH=x guard ls --redis 'redis://SENTINEL?master_name=main&username=me&password=mine'": 0,
	} {
		assert.NotContains(t, s.expect(status, places.Replace(script)), "w rd")
	}
}

func TestTLSWithAClientCertificate(t *testing.T) {
	s := newShell(t)
	secure := redistest.StartTLS(t, s.dir)
	s.env = append(s.env, "REDIS_URL=valkeys://"+secure)
	const files = " --cacert ca.pem --cert cert.pem --key key.pem"
	s.expect(0, "guard run job"+files+" -c 'cd / && guard run inner -- true && guard ls --redis redis://"+s.server.Addr+"'")
	s.expect(0, "GUARD_TLS_CACERT=ca.pem GUARD_TLS_CERT=cert.pem GUARD_TLS_KEY=key.pem guard health")
	s.expect(0, "cat cert.pem key.pem >both.pem; guard health --cacert ca.pem --cert both.pem")
	assert.Contains(t, s.expect(exitUnreachable, "guard health"), "--cacert")
	s.expect(exitUnreachable, "guard health --cacert ca.pem")
	for flags, cause := range map[string]string{
		"--cacert none.pem": "none.pem", "--cacert key.pem": "no certificate", "--key key.pem": "needs its certificate",
		`--cert cert.pem --key "$(cat key.pem)"`: "not its content",
		"--cert cert.pem":                        "key", "--redis redis://" + secure + files: "rediss://",
	} {
		assert.Contains(t, s.expect(exitUsage, "guard health "+flags), cause)
	}
}
