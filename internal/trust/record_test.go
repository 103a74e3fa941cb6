package trust_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/trust"
)

// adopt reads a record of entries such as "a:1 missing", missing since the start.
func adopt(sentinels int, entries ...string) step {
	return func(c *client) { c.Adopt(c.now, c.now, record(sentinels, entries)) }
}

func record(sentinels int, entries []string) trust.Record {
	r := trust.Record{Sentinels: sentinels}
	for _, text := range entries {
		addr, standing, _ := strings.Cut(text, " ")
		entry := trust.Entry{Addr: addr, Standing: trust.Standing(standing)}
		if entry.Standing == trust.Missing {
			entry.Since = start
		}
		r.Entries = append(r.Entries, entry)
	}
	return r
}

// news checks that there is news or none, and its entries, and writes it.
func news(due int, entries ...string) step {
	return func(c *client) {
		news, ok := c.News()
		var got []string
		for _, entry := range news.Entries {
			got = append(got, fmt.Sprint(entry.Addr, " ", entry.Standing))
		}
		require.Equal(c, entries, got)
		require.Equal(c, due == 1, ok)
		c.Recorded(c.now, news)
	}
}

func TestRecordIsWritten(t *testing.T) {
	play(t, defaults, map[string][]step{
		"not without replicas": {sentinels(3), see(""), news(0)},
		"at each change": {
			see("a b!"), news(1, "a:1 counted", "b:1 seen"), see("a b!"), news(0),
			see("b"), news(1, "a:1 missing", "b:1 counted"), at(3), news(1, "a:1 dropped"),
		},
		"for more Sentinels": {adopt(1, "a:1 counted"), sentinels(1), news(0), sentinels(3), news(1), sentinels(5), news(0)},
		"again once erased":  {see("a"), news(1, "a:1 counted"), adopt(0), news(1, "a:1 counted")},
		"again if it changed meanwhile": {see("a"), func(c *client) {
			sent, _ := c.News()
			see("")(c)
			c.Recorded(c.now, sent)
		}, news(1, "a:1 missing")},
		"never for a replica without a name": {
			func(c *client) { c.Expect(c.now, 1, list("")) }, adopt(0), news(0),
		},
	})
}

func TestRecordIsAdopted(t *testing.T) {
	overdue := func(want bool) step {
		return shortfall("a", func(c *client, s *trust.Shortfall) { require.Equal(c, want, s.Overdue) })
	}
	play(t, defaults, map[string][]step{
		"a replica has just gone":   {adopt(0, "a:1 counted"), see(""), paused},
		"it went long ago":          {at(15), adopt(0, "a:1 missing"), see(""), at(15), serving},
		"it was dropped":            {adopt(0, "a:1 dropped"), see("a"), counted(0), probes(1), news(0)},
		"another Client drops it":   {adopt(0, "a:1 counted"), see(""), news(1, "a:1 missing"), adopt(0, "a:1 dropped"), serving},
		"another takes it back":     {adopt(0, "a:1 dropped"), adopt(0, "a:1 counted"), counted(1)},
		"seen is no reason to drop": {adopt(0, "a:1 counted"), adopt(0, "a:1 seen"), counted(1)},
		"own news comes first":      {see("a"), adopt(0, "a:1 dropped"), counted(1)},
		"own pause goes on":         {see("a"), see(""), news(1, "a:1 missing"), at(10), adopt(0, "a:1 counted"), paused, at(15), serving},
		"a stale read is ignored": {see("a"), at(2), news(1, "a:1 counted"), func(c *client) {
			c.Adopt(c.now, c.now.Add(-time.Millisecond), record(0, []string{"a:1 dropped"}))
		}, counted(1)},
		"each Client listens for itself": {
			at(15), adopt(2, "a:1 counted", "b:1 missing"), see("a"), referee(trust.Sentinels), overdue(true),
			vouches("m", 14, 16), at(18.5), paused, vouches("m", 18), at(18.5), serving,
		},
		"a recent loss is not overdue": {at(14.9), adopt(2, "a:1 counted", "b:1 missing"), overdue(false)},
	})
}
