package redisurl

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const schemes = `(?i:(?:redis|valkey)s?(?:\+cluster)?|unix)`

var (
	knownScheme  = regexp.MustCompile(`^` + schemes + `:`)
	bareAddress  = regexp.MustCompile(`^([\w.-]*|\[[[:xdigit:]:.]+\]):\d+$`)
	databasePath = regexp.MustCompile(`^/*\d*/*$`)
	clientName   = regexp.MustCompile(`^[!-~]*$`) // as Redis demands

	errEmpty = errors.New("the Redis URL is empty")

	// The parsers' own errors quote the URL, and so its password.
	errMalformed = errors.New("the Redis URL is malformed or has an unknown option; " +
		"special characters in a password must be percent-encoded")
)

// location is a URL whose scheme is one that go-redis knows: redis, rediss or unix.
type location struct {
	*url.URL
	options url.Values // in place of the URL's query
	cluster bool
}

// parse refuses what go-redis would misread or panic on.
func parse(text string) (*location, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return nil, errEmpty
	case bareAddress.MatchString(text): // before the scheme, since a host may be called redis
		text = "redis://" + text
	case strings.ContainsAny(text[:1], `"'`):
		return nil, errors.New("the Redis URL starts with a quotation mark, which is no part of it")
	case !knownScheme.MatchString(text):
		return nil, errors.New("the Redis URL must be host:port, or start with redis://, valkey://, " +
			"rediss:// or valkeys:// for TLS, redis+cluster:// or unix://")
	}
	address, err := url.Parse(text)
	if err != nil || address.Opaque != "" || strings.Contains(text, "#") { // which would cut a password in two
		return nil, errMalformed
	}
	l := &location{URL: address}
	l.Scheme, l.cluster = strings.CutSuffix(strings.Replace(l.Scheme, "valkey", "redis", 1), "+cluster")
	l.options, err = url.ParseQuery(address.RawQuery)
	switch {
	case err != nil:
		return nil, errMalformed
	case l.Scheme != "unix" && !databasePath.MatchString(l.Path):
		return nil, errors.New("the Redis URL's path must be a database number; a / in a password must be written %2F")
	case l.Port() != "" && !inRange(l.Port(), 1, math.MaxUint16):
		return nil, errors.New("the Redis URL's port must be from 1 to 65535")
	}
	for name, values := range l.options {
		if err := checkOption(name, values[len(values)-1]); err != nil { // go-redis takes the last
			return nil, fmt.Errorf("%s in the Redis URL %w", name, err)
		}
	}
	return l, nil
}

// A Client dials its own connections, so these are checked and then dropped.
// go-redis would reserve memory for them, and start to dial.
var poolOptions = regexp.MustCompile(`^((pipeline_)?(pool_size|min_idle_conns)|max_(idle|active)_conns|max_concurrent_dials)$`)

// checkOption leaves unknown options, and most values of the wrong type, for go-redis to refuse.
func checkOption(name, value string) error {
	between := func(least int64) error {
		if value == "" || inRange(value, least, math.MaxInt32) {
			return nil
		}
		return fmt.Errorf("must be a whole number from %d to %d", least, math.MaxInt32)
	}
	seconds, notSeconds := strconv.ParseInt(value, 10, 64)
	duration, notDuration := time.ParseDuration(value)
	switch {
	case name == "db" || name == "pool_size":
		return between(0)
	case name == "max_retries" || name == "max_redirects" || poolOptions.MatchString(name):
		return between(-1)
	case name == "client_name" && !clientName.MatchString(value):
		return errors.New("must be ASCII without spaces")
	case name == "replica_only" && (value == "true" || value == "1"):
		return errors.New("cannot be used, since locks need the master")
	case name == "dial_timeout" && (notSeconds == nil && seconds <= 0 || notDuration == nil && duration < 0):
		return errors.New("must be more than 0")
	case (name == "dial_timeout" || name == "read_timeout" || name == "write_timeout") && seconds > math.MaxInt32:
		return errors.New("is too long")
	}
	return nil
}

func inRange(number string, least, most int64) bool {
	n, err := strconv.ParseInt(number, 10, 64)
	return err == nil && least <= n && n <= most
}

// take removes an option that go-redis does not know, and returns its value.
func (l *location) take(option string) string {
	defer l.options.Del(option)
	return l.options.Get(option)
}

// read has one of go-redis's parsers read the rest.
func read[Options any](l *location, parse func(string) (*Options, error)) (*Options, error) {
	// An option may be the rest of a password that was not percent-encoded.
	typed, _ := url.QueryUnescape(l.RawQuery)
	maybeSecret := strings.Contains(typed, "@") || strings.Contains(strings.ToLower(typed), "pass")

	for name := range l.options {
		if poolOptions.MatchString(name) {
			l.options.Del(name)
		}
	}
	l.RawQuery = l.options.Encode()
	options, err := parse(l.String())
	switch {
	case err == nil:
		return options, nil
	case maybeSecret || errors.As(err, new(*url.Error)):
		return nil, errMalformed
	}
	return nil, fmt.Errorf("in the Redis URL: %s", strings.TrimPrefix(err.Error(), "redis: "))
}
