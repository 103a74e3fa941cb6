package main

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"

	"github.com/guard/guard"
)

// A mistyped command line may put the URL where it is echoed.
var urlSecrets = regexp.MustCompile(`(://).*@|(password=)[^&\s"]*`)

func redact(text string) string { return urlSecrets.ReplaceAllString(text, "$1$2***") }

// say prints a message of guard's own.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "guard: "+redact(fmt.Sprintf(format, args...)))
}

// The library's advice names its options.
var toFlags = strings.NewReplacer(
	"Replicas(0)", "--replicas 0", "Replicas(n)", "--replicas N", "RestartGrace(0)", "--restart-grace 0",
	"RestartGrace", "--restart-grace", "AckTimeout", "--ack-timeout", "AllowEviction", "--allow-eviction",
	"ReplicaOnly", "replica_only", "MinHold", "--min-hold", "TTL is ", "--ttl is ", "Permits is ", "--permits is ",
)

// explain returns the line to print for err.
func explain(err error) string {
	failure, ok := as[*guard.Error](err)
	if !ok {
		return "guard: " + redact(err.Error())
	}
	text := failure.Error()
	if failure.Cause != nil {
		cause := failure.Cause.Error()
		text = strings.Replace(text, cause, toFlags.Replace(cause), 1)
	}
	if _, wrongName := as[x509.HostnameError](err); wrongName {
		text += "; tls_server_name=NAME in the Redis URL sets the name to expect"
	}
	return redact(text)
}

func newLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.MessageKey || attr.Key == "cause" {
				return slog.String(attr.Key, redact(toFlags.Replace(attr.Value.String())))
			}
			return attr
		},
	}))
}

// withoutQuorumNews drops the warnings about missing servers, for the commands that name those themselves.
type withoutQuorumNews struct{ slog.Handler }

func (h withoutQuorumNews) Handle(ctx context.Context, record slog.Record) error {
	news := strings.Contains(record.Message, "server of the quorum")
	for attr := range record.Attrs {
		news = news || attr.Equal(slog.String("reason", string(guard.PauseQuorum)))
	}
	if news {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}
