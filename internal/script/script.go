// Package script holds the Lua that defines a lock in Redis, with typed calls
// and replies. It does no I/O. docs/protocol.md describes the stored format.
package script

import (
	"embed"
	"strings"

	"github.com/guard/guard/internal/wire"
)

//go:embed lua/*.lua
var files embed.FS

// load returns a script with the shared lock code in place of its include
// line. What comes before that line is a short path that skips defining it.
func load(name string) *wire.Script {
	return &wire.Script{Source: strings.Replace(read(name), "--include lock.lua", read("lock.lua"), 1)}
}

func read(name string) string {
	text, err := files.ReadFile("lua/" + name)
	if err != nil {
		panic(err) // the files are compiled in
	}
	return string(text)
}
