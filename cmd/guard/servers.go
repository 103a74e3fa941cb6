package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A password or a query may have a comma or a space of its own, but not one before a scheme.
var (
	spaceBeforeURL = regexp.MustCompile(`(?i)\s(rediss?(\+cluster)?|unix)://`)
	commaBeforeURL = regexp.MustCompile(`(?i)[,;](rediss?(\+cluster)?|unix)://`)
)

// splitURLs returns the URLs in text, which white space separates.
func splitURLs(text string) (urls []string) {
	text = strings.TrimSpace(text)
	start := 0
	for _, match := range spaceBeforeURL.FindAllStringIndex(text, -1) {
		urls, start = append(urls, strings.TrimSpace(text[start:match[0]])), match[0]+1
	}
	return append(urls, text[start:])
}

// openAll returns a client for one URL, or for each of a quorum's. The caller closes them, even after an error.
func openAll(urls []string) (rdbs []redis.UniversalClient, err error) {
	if commaBeforeURL.MatchString(strings.Join(urls, "")) {
		return nil, errors.New("separate the Redis URLs of a quorum with spaces alone, or give --redis once for each")
	}
	for i, url := range urls {
		rdb, err := open(url)
		switch {
		case err == nil:
			rdbs = append(rdbs, rdb)
		case len(urls) == 1:
			return rdbs, err
		case url == "":
			return rdbs, fmt.Errorf("URL %d of %d is empty", i+1, len(urls))
		default:
			return rdbs, fmt.Errorf("URL %d of %d: %w", i+1, len(urls), err)
		}
	}
	if len(urls) > 1 {
		err = checkQuorum(urls, rdbs)
	}
	return rdbs, err
}

// checkQuorum refuses what it can without a connection. The library finds two names of one server.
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
