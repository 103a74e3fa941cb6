package redistest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// StartTLS runs a server that demands a client certificate, as Redis does by default, and returns
// its TLS address. It writes ca.pem, cert.pem and key.pem to dir, and they serve both sides.
func StartTLS(t TB, dir string) (addr string) {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatalf("setting up TLS: %v", err)
		}
	}
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		check(os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)
	template := &x509.Certificate{ // it is its own authority
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "redistest"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(err)

	server, port := Start(t), strconv.Itoa(FreePort(t))
	if len(server.Admin.ConfigGet(context.Background(), "tls-port").Val()) == 0 {
		t.Skipf("this server is built without TLS")
	}
	server.Do("config", "set", "tls-ca-cert-file", write("ca.pem", "CERTIFICATE", cert))
	server.Do("config", "set", "tls-cert-file", write("cert.pem", "CERTIFICATE", cert))
	server.Do("config", "set", "tls-key-file", write("key.pem", "PRIVATE KEY", keyDER))
	server.Do("config", "set", "tls-port", port)
	return net.JoinHostPort("127.0.0.1", port)
}
