// Package script holds the Lua that defines a lock in Redis, with typed calls
// and replies. It does no I/O. docs/protocol.md describes the stored format.
package script

import (
	"embed"
	"strings"
	"sync"
)

//go:embed lua/*.lua
var files embed.FS

// load returns a script with each shared file in place of the first line that includes it.
// Short paths come before lock.lua, since even defining its functions takes time.
// It is put together at its first use, since doing that for all would cost every program a millisecond to start.
func load(name string) *Script {
	return &Script{source: sync.OnceValue(func() string { return expand(name, map[string]bool{}) })}
}

func expand(name string, included map[string]bool) string {
	if included[name] {
		return ""
	}
	included[name] = true
	parts := strings.Split(read(name), "\n--include ")
	for i := 1; i < len(parts); i++ {
		shared, _, _ := strings.Cut(parts[i], "\n")
		parts[i] = expand(shared, included) + parts[i][len(shared):]
	}
	return strings.Join(parts, "\n")
}

// forOneKey marks an Express script that stands in only for calls of one key.
func forOneKey(s *Script) *Script {
	s.oneKey = true
	return s
}

// reportingTokens marks a script whose reply is an Answer, and which of its
// Call's Args, if any, is the floor.
func reportingTokens(s *Script, floorArg int) *Script {
	s.FloorArg, s.Token = floorArg, func(reply any) int64 {
		if parts, ok := reply.([]any); ok && len(parts) > 1 {
			reply = parts[1]
		}
		token, _ := reply.(int64)
		return token
	}
	return s
}

func read(name string) string {
	text, err := files.ReadFile("lua/" + name)
	if err != nil {
		panic(err) // the files are compiled in
	}
	return string(text)
}
