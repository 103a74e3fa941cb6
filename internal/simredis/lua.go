package simredis

import (
	"errors"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// interpreter runs the scripts of all a world's servers.
type interpreter struct {
	state  *lua.LState
	caller *session
	loaded map[string]*script // by source
}

func newInterpreter() *interpreter {
	state := lua.NewState(lua.Options{SkipOpenLibs: true, CallStackSize: 64, RegistrySize: 1024, RegistryMaxSize: 1 << 16})
	in := &interpreter{state: state, loaded: map[string]*script{}}
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath} {
		state.Push(state.NewFunction(open))
		state.Call(0, 0)
	}
	state.SetFuncs(state.GetGlobal("string").(*lua.LTable), stringFunctions)
	state.SetGlobal("redis", state.SetFuncs(state.NewTable(), map[string]lua.LGFunction{
		"call":         in.call,
		"pcall":        func(*lua.LState) int { return in.result(in.command()) },
		"error_reply":  func(*lua.LState) int { return in.result(failure(state.CheckString(1))) },
		"status_reply": func(*lua.LState) int { return in.result(status(state.CheckString(1))) },
	}))
	return in
}

func (in *interpreter) run(c *session, s *script, keys, args []string) reply {
	in.caller = c
	in.state.SetGlobal("KEYS", in.list(keys))
	in.state.SetGlobal("ARGV", in.list(args))
	in.state.Push(in.state.NewFunctionFromProto(s.code))
	var raised *lua.ApiError
	if errors.As(in.state.PCall(0, 1, nil), &raised) {
		text := raised.Object.String()
		if refusal, isReply := fromLua(raised.Object).(failure); isReply {
			text = string(refusal)
		} else if strings.HasPrefix(text, "user_script") {
			text = "ERR " + text
		}
		return failure(oneLine(text) + " script: " + s.sha)
	}
	defer in.state.Pop(1)
	return fromLua(in.state.Get(-1))
}

func (in *interpreter) command() reply {
	args := make([]string, in.state.GetTop())
	for i := range args {
		arg := in.state.Get(i + 1)
		if !lua.LVCanConvToString(arg) {
			return failure("ERR Lua redis lib command arguments must be strings or integers")
		}
		args[i] = luaText(arg)
	}
	args[0] = strings.ToLower(args[0])
	return in.caller.call(args)
}

func (in *interpreter) call(state *lua.LState) int {
	result := in.command()
	if text, failed := result.(failure); failed {
		state.Error(lua.LString(text), 0)
	}
	return in.result(result)
}

func (in *interpreter) result(r reply) int {
	in.state.Push(in.toLua(r))
	return 1
}

func (in *interpreter) list(texts []string) *lua.LTable {
	table := in.state.CreateTable(len(texts), 0)
	for _, text := range texts {
		table.Append(lua.LString(text))
	}
	return table
}

func (in *interpreter) toLua(r reply) lua.LValue {
	switch r := r.(type) {
	case integer:
		return lua.LNumber(r)
	case bulk:
		return lua.LString(r)
	case verbatim:
		return lua.LString(r)
	case status:
		return in.labelled("ok", string(r))
	case failure:
		return in.labelled("err", string(r))
	case pairs:
		return in.toLua(array(r))
	case array:
		table := in.state.CreateTable(len(r), 0)
		for _, item := range r {
			table.Append(in.toLua(item))
		}
		return table
	}
	return lua.LFalse
}

func (in *interpreter) labelled(label, text string) *lua.LTable {
	table := in.state.CreateTable(0, 1)
	table.RawSetString(label, lua.LString(text))
	return table
}

func fromLua(value lua.LValue) reply {
	switch value := value.(type) {
	case lua.LNumber:
		return integer(value)
	case lua.LString:
		return bulk(value)
	case lua.LBool:
		if value {
			return integer(1)
		}
	case *lua.LTable:
		if text, failed := value.RawGetString("err").(lua.LString); failed {
			return failure(text)
		}
		if text, isStatus := value.RawGetString("ok").(lua.LString); isStatus {
			return status(text)
		}
		var items array
		for i := 1; value.RawGetInt(i) != lua.LNil; i++ {
			items = append(items, fromLua(value.RawGetInt(i)))
		}
		return items
	}
	return null{}
}
