package main

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/guard/guard"
)

// say prints a message of guard's own.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "guard: "+safe(fmt.Sprintf(format, args...)))
}

// The library's advice names its options.
var toFlags = strings.NewReplacer(
	"Replicas(0)", "--replicas 0", "Replicas(n)", "--replicas N", "RestartGrace(0)", "--restart-grace 0",
	"RestartGrace", "--restart-grace", "AckTimeout", "--ack-timeout", "AllowEviction", "--allow-eviction",
	"ReplicaOnly", "replica_only", "MinHold", "--min-hold", "TTL is ", "--ttl is ", "Permits is ", "--permits is ",
)

// advised is an error with further lines. They are printed as they are, so they must not repeat the user's text.
type advised struct {
	error
	advice string
}

func (a advised) Unwrap() error { return a.error }

// withSuggestions adds advice to an error of cobra's, which may end in lines that suggest commands.
func withSuggestions(err error, advice string) error {
	const question = "Did you mean this?"
	problem, commands, suggests := strings.Cut(err.Error(), "\n\n"+question)
	if suggests && strings.HasPrefix(problem, "unknown command") {
		return advised{errors.New(problem), question + commands + advice}
	}
	return advised{err, advice}
}

// explain returns what to print for err.
func explain(err error) string {
	text := err.Error()
	if failure, ok := as[*guard.Error](err); ok {
		text = failure.Error()
		if failure.Cause != nil {
			cause := failure.Cause.Error()
			text = strings.Replace(text, cause, inOurWords(failure.Cause), 1)
		}
		text = safe(text)
	} else {
		text = "guard: " + safe(text)
	}
	if a, ok := as[advised](err); ok {
		text += "\n" + a.advice
	}
	return text
}

// inOurWords returns the text of one of the library's causes, with the remedy that the command has for it.
func inOurWords(cause error) string {
	text := toFlags.Replace(cause.Error())
	switch {
	case errors.As(cause, new(x509.HostnameError)):
		return text + "; tls_server_name=NAME in the Redis URL sets the name to expect"
	case errors.As(cause, new(x509.UnknownAuthorityError)):
		return text + "; --cacert names the authority to trust"
	case strings.Contains(text, "tls: certificate required"):
		return text + "; give a client certificate with --cert and --key"
	case strings.Contains(text, "DB index is out of range"):
		return text + "; the server lacks the database number in the Redis URL"
	}
	return text
}

func newLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.MessageKey || attr.Key == "cause" {
				return slog.String(attr.Key, safe(toFlags.Replace(attr.Value.String())))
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
