// Package redisurl makes go-redis clients from URLs, for guard.Open and the command alike.
// It does no network I/O, and none of its errors repeats a password.
package redisurl

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Defaults stand in for what a URL leaves out.
type Defaults struct {
	Password string
	TLS      TLSFiles // ignored for a URL without TLS
}

// Clients is one client, or one for each server of a quorum.
type Clients []redis.UniversalClient

// Close closes them all.
func (c Clients) Close() {
	for _, rdb := range c {
		_ = rdb.Close() // nothing can be done about a connection that will not close
	}
}

// A password or a query may have a comma or a space of its own, but not one before a scheme.
var (
	spaceBeforeURL = regexp.MustCompile(`\s` + schemes + `://`)
	commaBeforeURL = regexp.MustCompile(`[,;]` + schemes + `://|^[^/@]*:\d+[,;]`)
)

// Split returns the URLs in text, which white space separates.
func Split(text string) (urls []string) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) // with which Windows may start a file
	start := 0
	for _, match := range append(spaceBeforeURL.FindAllStringIndex(text, -1), []int{len(text)}) {
		urls = append(urls, splitAddresses(strings.TrimSpace(text[start:match[0]]))...)
		start = match[0]
	}
	return urls
}

// splitAddresses splits off the bare addresses that follow a URL, unless they could be the end of one of its options.
func splitAddresses(text string) []string {
	words := strings.Fields(text)
	if len(words) < 2 || strings.Contains(text, "?") || slices.ContainsFunc(words[1:], func(word string) bool { return !bareAddress.MatchString(word) }) {
		return []string{text}
	}
	return words
}

// Open returns a client for one URL, or for each of a quorum's.
func Open(urls []string, defaults Defaults) (Clients, error) {
	if commaBeforeURL.MatchString(strings.Join(urls, "")) {
		return nil, errors.New("separate the Redis URLs of a quorum with spaces alone")
	}
	var rdbs Clients
	for i, url := range urls {
		rdb, err := open(url, defaults)
		if err != nil {
			rdbs.Close()
			return nil, numbered(err, i, len(urls))
		}
		rdbs = append(rdbs, rdb)
	}
	if len(urls) == 1 {
		return rdbs, nil
	}
	if err := checkQuorum(urls, rdbs); err != nil {
		rdbs.Close()
		return nil, err
	}
	return rdbs, nil
}

// numbered says which of several URLs an error is about, since it cannot be shown.
func numbered(err error, i, n int) error {
	switch {
	case n == 1:
		return err
	case errors.Is(err, errEmpty):
		return fmt.Errorf("URL %d of %d is empty", i+1, n)
	}
	return fmt.Errorf("URL %d of %d: %w", i+1, n, err)
}

// checkQuorum refuses what it can without a connection. Two names of one server come to light later.
func checkQuorum(urls []string, rdbs []redis.UniversalClient) error {
	var places []string
	for i, rdb := range rdbs {
		single, ok := rdb.(*redis.Client)
		if !ok {
			return fmt.Errorf("URL %d of %d is for a cluster, which cannot be part of a quorum", i+1, len(urls))
		}
		place := single.Options().Addr
		if strings.Contains(urls[i], "master_name=") { // only Sentinel knows the address
			place = urls[i]
		}
		if first := slices.Index(places, place); first >= 0 {
			return fmt.Errorf("URLs %d and %d are for the same server, and a quorum needs independent ones", first+1, i+1)
		}
		places = append(places, place)
	}
	if len(urls) == 2 {
		return errors.New("there are two Redis URLs: give one, or three or more for a quorum, since a majority of two cannot spare a server")
	}
	return nil
}
