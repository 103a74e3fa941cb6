package simredis

import (
	"crypto/sha1"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"
)

type script struct {
	sha  string
	code *lua.FunctionProto
}

func eval(c *session, args []string) reply {
	loaded, refusal := c.server.load(args[0])
	if refusal != nil {
		return refusal
	}
	return c.runScript(loaded, args[1:])
}

func evalSHA(c *session, args []string) reply {
	loaded := c.server.scripts[args[0]]
	if loaded == nil {
		c.client.process.countMiss(c.server.world.Now(), args)
		return failure("NOSCRIPT No matching script. Please use EVAL.")
	}
	return c.runScript(loaded, args[1:])
}

func (c *session) runScript(s *script, args []string) reply {
	keys, err := strconv.Atoi(args[0])
	if err != nil || keys < 0 || keys >= len(args) {
		return failure("ERR Number of keys can't be greater than number of args")
	}
	c.inScript = true
	defer func() { c.inScript, c.wrote = false, false }()
	return c.server.world.lua.run(c, s, args[1:1+keys], args[1+keys:])
}

func manageScripts(c *session, args []string) reply {
	switch strings.ToLower(args[0]) {
	case "flush":
		c.server.FlushScripts()
		return ok
	case "load":
		loaded, refusal := c.server.load(args[len(args)-1])
		if refusal != nil {
			return refusal
		}
		return bulk(loaded.sha)
	case "exists":
		var found array
		for _, sha := range args[1:] {
			found = append(found, oneIf(c.server.scripts[sha] != nil))
		}
		return found
	}
	return unknownSubcommand(args[0])
}

// FlushScripts is SCRIPT FLUSH.
func (s *Server) FlushScripts() { clear(s.scripts) }

func (s *Server) load(source string) (*script, reply) {
	loaded := s.world.lua.loaded[source]
	if loaded == nil {
		code, err := compile(source, s.Shard.runIDs())
		if err != nil {
			return nil, failure("ERR Error compiling script: " + oneLine(err.Error()))
		}
		sum := sha1.Sum([]byte(source))
		loaded = &script{hex.EncodeToString(sum[:]), code}
		s.world.lua.loaded[source] = loaded
	}
	if s.scripts[loaded.sha] == nil && s.version == Redis6 && s.IsMaster() {
		s.replicate(len(source), func(replica *Server) { replica.scripts[loaded.sha] = loaded })
	}
	s.scripts[loaded.sha] = loaded
	return loaded, nil
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// compiled has the code of every script that any world has met, by its source.
var compiled sync.Map

// compile returns a script's code. Compiling costs more than all else in a short
// test, and a client may write the server's run id into its scripts. So the id is
// taken out of the source, and put back into the code's constants.
func compile(source string, runIDs []string) (*lua.FunctionProto, error) {
	var restore []string
	for _, id := range runIDs {
		for part := longestStart(id, source); part != ""; part = longestStart(id, source) {
			mark := runIDMark + strconv.Itoa(len(restore)) + "_"
			source, restore = strings.ReplaceAll(source, part, mark), append(restore, mark, part)
		}
	}
	code, known := compiled.Load(source)
	if !known {
		statements, err := parse.Parse(strings.NewReader(source), "user_script")
		if err != nil {
			return nil, err
		}
		fresh, err := lua.Compile(statements, "user_script")
		if err != nil {
			return nil, err
		}
		code, _ = compiled.LoadOrStore(source, trim(fresh))
	}
	return withConstants(code.(*lua.FunctionProto), strings.NewReplacer(restore...)), nil
}

const runIDMark = "RUN_ID_"

func (sh *Shard) runIDs() (ids []string) {
	for _, s := range sh.Servers {
		ids = append(ids, s.replID) // which stands in where a service hides the run id
		for run := s.run; run != nil; run = run.Earlier {
			ids = append(ids, run.id)
		}
	}
	return ids
}

// trim frees the room that the compiler leaves in each function, which is many times its size.
func trim(code *lua.FunctionProto) *lua.FunctionProto {
	code.Code, code.DbgSourcePositions = slices.Clone(code.Code), slices.Clone(code.DbgSourcePositions)
	code.Constants, code.DbgCalls = slices.Clone(code.Constants), slices.Clone(code.DbgCalls)
	for _, inner := range code.FunctionPrototypes {
		trim(inner)
	}
	return code
}

// longestStart returns the longest start of id that is in text, if that is too long to be there by chance.
func longestStart(id, text string) (part string) {
	for n := 8; n <= len(id) && strings.Contains(text, id[:n]); n++ {
		part = id[:n]
	}
	return part
}

func withConstants(code *lua.FunctionProto, restore *strings.Replacer) *lua.FunctionProto {
	changed := *code
	changed.FunctionPrototypes = slices.Clone(code.FunctionPrototypes)
	for i, inner := range code.FunctionPrototypes {
		changed.FunctionPrototypes[i] = withConstants(inner, restore)
	}
	for i, constant := range code.Constants {
		if text, _ := constant.(lua.LString); strings.Contains(string(text), runIDMark) {
			changed.Constants = slices.Clone(changed.Constants)
			changed.Constants[i] = lua.LString(restore.Replace(string(text)))
		}
	}
	return &changed
}
