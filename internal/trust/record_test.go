package trust_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

// adopt reads a record of entries such as "a:1 missing", or "a:1 missing 3" for
// one from 3 s after the start, while the master lists a.
func adopt(sentinels int, entries ...string) step {
	return func(c *client) {
		r := probe.Record{Sentinels: sentinels}
		for _, text := range entries {
			var entry probe.Entry
			var seconds time.Duration
			_, _ = fmt.Sscan(text, &entry.Addr, &entry.Standing, &seconds)
			entry.Since = start.Add(seconds * time.Second)
			r.Entries = append(r.Entries, entry)
		}
		c.Adopt(c.now, r, list("a"))
	}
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
		c.Recorded(news)
	}
}

func TestRecordIsWritten(t *testing.T) {
	play(t, defaults, map[string][]step{
		"not without replicas": {sentinels(3), see(""), news(0)},
		"at each change": {
			see("a b!"), news(1, "a:1 counted", "b:1 seen"), see("a b!"), news(0),
			joins("b"), news(1, "a:1 missing", "b:1 counted"), at(3), news(1, "a:1 dropped"),
		},
		"for more Sentinels": {adopt(1, "a:1 counted"), sentinels(1), news(0), sentinels(3), news(1), sentinels(5), news(0)},
		"again once erased":  {see("a"), news(1, "a:1 counted"), adopt(0), news(1, "a:1 counted")},
		"again if it changed meanwhile": {see("a"), func(c *client) {
			sent, _ := c.News()
			see("")(c)
			c.Recorded(sent)
		}, news(1, "a:1 missing")},
		"also for a replica without a name": {expect(1, ""), news(1, "unnamed#1 missing")},
	})
}

func TestRecordIsAdopted(t *testing.T) {
	overdue := func(want bool) step {
		return shortfall("a", func(c *client, s *trust.Pause) { require.Equal(c, want, s.Brief) })
	}
	play(t, defaults, map[string][]step{
		"a replica has just gone":              {adopt(0, "b:1 counted"), see(""), paused},
		"it may have come back and gone again": {at(60), adopt(0, "b:1 missing"), see(""), at(74.9), paused, at(75), serving},
		"it was dropped":                       {adopt(0, "a:1 dropped"), see("a"), counted(0), probes(1), news(0)},
		"another Client drops it":              {see("b"), see(""), adopt(0, "b:1 dropped 1"), serving, news(0)},
		"but not by an earlier confirmation":   {see("b"), at(5), see(""), adopt(0, "b:1 dropped 4"), paused},
		"a counted one is dropped":             {see("a"), adopt(0, "a:1 dropped"), counted(1), adopt(0, "a:1 dropped 1"), counted(0)},
		"another takes it back, and it goes":   {see("b"), see(""), at(15), adopt(0, "b:1 counted 16"), counted(1)},
		"another has more patience with it":    {adopt(0, "a:1 dropped"), adopt(0, "a:1 counted 1"), counted(0)},
		"another saw it in step":               {at(5), see("b!"), adopt(0, "b:1 counted"), counted(1)},
		"seen is no reason to drop":            {adopt(0, "a:1 counted"), adopt(0, "a:1 seen 1"), counted(1)},
		"a repeat is no further loss":          {see("a b"), see("a"), at(2), adopt(0, "b:1 missing 2"), at(3), serving},
		"own pause goes on":                    {see("a"), see(""), at(10), adopt(0, "a:1 counted 9"), adopt(0, "a:1 missing 9"), paused, at(15), serving},
		"an operator retires the Sentinels":    {adopt(2, "a:1 counted"), adopt(0, "a:1 counted"), referee(trust.Nobody)},
		"an erased record does not":            {adopt(2, "a:1 counted"), adopt(0), referee(trust.Sentinels)},
		"nor one that has yet to learn":        {sentinels(3), adopt(0, "a:1 counted"), referee(trust.Sentinels)},
		"each Client listens for itself": {
			at(15), adopt(2, "a:1 counted", "b:1 missing"), see("a"), referee(trust.Sentinels), overdue(true),
			vouches("m", 14, 16), at(18.5), paused, overdue(true), vouches("m", 18), at(18.5), serving,
		},
		"but not for long":               {at(15), adopt(2, "a:1 counted", "b:1 missing"), at(21.4), overdue(true), at(21.5), overdue(false)},
		"a recent loss is not overdue":   {at(14.9), adopt(2, "a:1 counted", "b:1 missing"), overdue(false)},
		"one that was only seen is kept": {adopt(0, "b:1 seen"), adopt(0), news(1, "b:1 seen")},
		"only a missing one is a further loss": {
			see("a b"), sentinels(3), see("a"), vouches("m", 1, 3), at(3), adopt(2, "c:1 dropped"), at(3.5), serving,
		},
		"a seen one that has caught up counts": {adopt(0, "a:1 seen"), see("a"), counted(1)},
		"as does one that is awaited":          {adopt(0, "a:1 seen", "unnamed#1 missing"), see("a@90"), serving},
	})
}
