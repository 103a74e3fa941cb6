package main

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/guard/guard/internal/redisurl"
)

// quoted returns text as JSON and a command line can both carry it. That is the
// text itself, unless it is not UTF-8, has a NUL, or looks like the quoted form of such a text.
func quoted(text string) string {
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") || unquoted(text) != text {
		return strconv.Quote(text)
	}
	return text
}

// unquoted is the inverse of quoted.
func unquoted(text string) string {
	if inner, err := strconv.Unquote(text); err == nil && quoted(inner) == text {
		return inner
	}
	return text
}

// matcher returns a test for a shell pattern, in which / is like any other character.
func matcher(pattern string) (func(name string) bool, error) {
	const slash = "\U0010FFFF" // path.Match stops at the real one
	glob := strings.NewReplacer("/", slash, `\[`, `\[`, "[!", "[^").Replace(pattern)
	if _, err := path.Match(glob, ""); err != nil {
		return nil, fmt.Errorf(`the pattern %s has a bad [ ] or ends in \`, printable(pattern))
	}
	return func(name string) bool {
		matches, _ := path.Match(glob, strings.ReplaceAll(name, "/", slash))
		return matches || name == unquoted(pattern)
	}, nil
}

// oneName accepts a lock's name or, if that is optional, a pattern.
func oneName(optional bool) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0 && !optional:
			return withUsage(cmd, errors.New("the lock's name is missing"))
		case len(args) > 1:
			return withUsage(cmd, errors.New("there is more than one argument: quote one that has spaces or a *"))
		case len(args) == 1:
			return notRedisURL("the lock's name", args[0])
		}
		return nil
	}
}

// notRedisURL refuses credentials in a text that would be stored and shown.
func notRedisURL(what, text string) error {
	if redisurl.Secret(text) != "" {
		return fmt.Errorf("%s is a Redis URL with a password, which goes after --redis or in GUARD_REDIS_URL", what)
	}
	return nil
}
