package simredis

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
)

// stringFunctions replace gopher-lua's. Its match compiles the pattern at each
// call and returns no value where Lua's returns nil, and its format misreads a
// number that is given as a string.
var stringFunctions = map[string]lua.LGFunction{"match": luaMatch, "format": luaFormat}

func luaText(value lua.LValue) string {
	if n, isNumber := value.(lua.LNumber); isNumber && n == lua.LNumber(int64(n)) {
		return strconv.FormatInt(int64(n), 10)
	}
	return value.String()
}

func luaFormat(state *lua.LState) int {
	rest, arg := state.CheckString(1), 2
	out := make([]byte, 0, 128)
	for {
		before, after, found := strings.Cut(rest, "%")
		out = append(out, before...)
		if !found {
			state.Push(lua.LString(out))
			return 1
		}
		end := strings.IndexAny(after, "%dsxfg") + 1
		switch verb := after[:end]; verb {
		case "%":
			out = append(out, '%')
			arg--
		case "d":
			out = strconv.AppendInt(out, int64(state.CheckNumber(arg)), 10)
		case "s":
			out = append(out, state.CheckString(arg)...)
		default:
			out = fmt.Appendf(out, "%"+verb, state.Get(arg))
		}
		rest = after[end:]
		arg++
	}
}

func luaMatch(state *lua.LState) int {
	text, pattern := state.CheckString(1), state.CheckString(2)
	found := translate(pattern).FindStringSubmatch(text[min(state.OptInt(3, 1)-1, len(text)):])
	if found == nil {
		state.Push(lua.LNil)
		return 1
	}
	if len(found) > 1 {
		found = found[1:]
	}
	for _, capture := range found {
		state.Push(lua.LString(capture))
	}
	return len(found)
}

var (
	translated sync.Map // by pattern
	classes    = map[byte]string{
		'a': "alpha", 'd': "digit", 'l': "lower", 's': "space", 'u': "upper", 'w': "alnum", 'x': "xdigit", 'p': "punct", 'c': "cntrl",
	}
)

// translate turns a Lua pattern into a regular expression. It knows no %b, %f or back reference.
func translate(pattern string) *regexp.Regexp {
	if known, found := translated.Load(pattern); found {
		return known.(*regexp.Regexp)
	}
	out, inSet := "(?s)", false
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '%':
			i++
			out += escaped(pattern[i], inSet)
		case c == '-' && !inSet:
			out += "*?"
		case strings.IndexByte(`\|{}`, c) >= 0:
			out += `\` + string(c)
		default:
			inSet = c == '[' || inSet && c != ']'
			out += string(c)
		}
	}
	expression := regexp.MustCompile(out)
	translated.Store(pattern, expression)
	return expression
}

// escaped translates the character after a %. A capital letter is the opposite of its class.
func escaped(c byte, inSet bool) string {
	const toLower = 'a' - 'A'
	class := classes[c]
	if opposite := classes[c+toLower]; opposite != "" {
		class = "^" + opposite
	}
	switch {
	case class == "":
		return `\` + string(c)
	case inSet:
		return "[:" + class + ":]"
	}
	return "[[:" + class + ":]]"
}
