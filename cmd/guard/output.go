package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rivo/uniseg"

	"github.com/guard/guard"
)

// printable quotes text that a terminal might act on.
func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

func brief(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// printTable pads by display width, which text/tabwriter gets wrong for Chinese.
func printTable(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
	}
	for _, row := range rows {
		for i, cell := range row[:len(row)-1] {
			row[i] = cell + strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell))
		}
		fmt.Println(strings.Join(row, "  "))
	}
}

type lockJSON struct {
	Name      string      `json:"name"`
	FlightKey string      `json:"flight_key,omitempty"`
	Key       string      `json:"key"`
	Kind      guard.Kind  `json:"kind"`
	Limit     int         `json:"limit"`
	Holders   []entryJSON `json:"holders"`
	Waiters   []entryJSON `json:"waiters"`

	Missing []missingJSON `json:"missing,omitempty"`
}

type healthJSON struct {
	OK      bool          `json:"ok"`
	Error   string        `json:"error,omitempty"`
	Missing []missingJSON `json:"missing,omitempty"`
}

type missingJSON struct {
	Addr  string `json:"addr"`
	Cause string `json:"cause"`
}

func missingToJSON(servers []guard.MissingServer) (converted []missingJSON) {
	for _, s := range servers {
		converted = append(converted, missingJSON{s.Addr, safe(inOurWords(s.Cause))})
	}
	return converted
}

// printMissing gives a line to each server of a quorum that does not count.
func printMissing(to io.Writer, servers []guard.MissingServer) {
	for _, s := range missingToJSON(servers) {
		_, _ = fmt.Fprintf(to, "server %s is missing: %s\n", printable(s.Addr), printable(s.Cause))
	}
}

type entryJSON struct {
	Owner      string `json:"owner"`
	Host       string `json:"host"`
	PID        int    `json:"pid"`
	Label      string `json:"label"`
	Candidate  string `json:"candidate,omitempty"`
	Count      int    `json:"count"`
	Permits    int    `json:"permits"`
	Reading    bool   `json:"reading"`
	Token      int64  `json:"token"`
	AgeMS      int64  `json:"age_ms"`
	TimeLeftMS int64  `json:"time_left_ms"`

	WaitsFor []string `json:"waits_for,omitempty"`
	Callers  int      `json:"callers,omitempty"`
}

func toJSON(s guard.State) lockJSON {
	convert := func(entries []guard.Entry) []entryJSON {
		converted := []entryJSON{}
		for _, e := range entries {
			var waitsFor []string
			for _, name := range e.WaitsFor {
				waitsFor = append(waitsFor, quoted(name))
			}
			converted = append(converted, entryJSON{
				quoted(e.Owner), quoted(e.Host), e.PID, quoted(e.Label), quoted(e.Candidate),
				e.Count, e.Permits, e.Reading, e.Token, e.Age.Milliseconds(), e.TimeLeft.Milliseconds(), waitsFor, e.Callers,
			})
		}
		return converted
	}
	return lockJSON{quoted(s.Name), quoted(s.FlightKey), quoted(s.Key), s.Kind, s.Limit, convert(s.Holders), convert(s.Waiters), missingToJSON(s.Missing)}
}

// printJSON also escapes the control characters above ASCII, which JSON allows raw.
func printJSON[T lockJSON | []lockJSON | healthJSON | statusJSON](value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	var text strings.Builder
	for _, r := range string(data) {
		if r == '\n' || strconv.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	fmt.Println(text.String())
	return err
}
