package redisurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// TLSFiles names PEM files. Any may be empty.
type TLSFiles struct {
	Cert, Key string // the client's; the key may be in the certificate's file
	CA        string // the authorities to trust, in place of the system's
}

// UsesTLS reports whether a URL is a valid one for TLS.
func UsesTLS(text string) bool {
	l, err := parse(text)
	return err == nil && l.Scheme == "rediss"
}

// takeTLS removes the options for TLS, and returns what they ask for, or nil without TLS.
func (l *location) takeTLS(files TLSFiles) (*tls.Config, error) {
	cert, key, ca, name, skip := l.take("tls_cert_file"), l.take("tls_key_file"), l.take("tls_ca_file"), l.take("tls_server_name"), l.take("skip_verify")
	if l.Scheme != "rediss" {
		if cmp.Or(cert, key, ca, name, skip) != "" {
			return nil, errors.New("the Redis URL has an option for TLS, so it must start with rediss:// or valkeys://")
		}
		return nil, nil
	}
	unverified, err := strconv.ParseBool(cmp.Or(skip, "false"))
	if err != nil {
		return nil, errors.New("skip_verify in the Redis URL must be true or false")
	}
	if cert != "" { // a key goes only with its own certificate
		files.Cert, files.Key = cert, ""
	}
	files.Key, files.CA = cmp.Or(key, files.Key), cmp.Or(ca, files.CA)
	if strings.Contains(files.Cert+files.Key+files.CA, "-----BEGIN") { // the error for a missing file would print the key
		return nil, errors.New("give the path of each TLS file, and not its content")
	}

	// Without a name, each node is checked against the host that it is dialled at.
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: name, InsecureSkipVerify: unverified}
	return config, cmp.Or(files.loadCertificate(config), files.loadAuthorities(config))
}

func (f TLSFiles) loadCertificate(config *tls.Config) error {
	if f.Cert == "" && f.Key != "" {
		return errors.New("the client's TLS key needs its certificate")
	}
	if f.Cert == "" {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(f.Cert, cmp.Or(f.Key, f.Cert))
	if err != nil {
		return fmt.Errorf("reading the client's TLS certificate and key: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return nil
}

func (f TLSFiles) loadAuthorities(config *tls.Config) error {
	if f.CA == "" {
		return nil
	}
	text, err := os.ReadFile(f.CA)
	if err != nil {
		return fmt.Errorf("reading the certificate authority: %w", err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(text) {
		return fmt.Errorf("the certificate authority's file %q has no certificate in PEM form", f.CA)
	}
	return nil
}
