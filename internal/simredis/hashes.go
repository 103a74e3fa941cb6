package simredis

import (
	"slices"
	"strconv"
)

// hash is a hash that a command is working on. It is empty if the key is absent.
type hash struct {
	*entry
	changed bool
}

// onHash returns a command that finds its hash, runs f on the remaining arguments, and saves any change.
func onHash(f func(h *hash, args []string) reply) func(*session, []string) reply {
	return func(c *session, args []string) reply {
		h := &hash{entry: c.server.lookup(args[0])}
		switch h.kind() {
		case "string":
			return errWrongType
		case "none":
			h.entry = &entry{}
		}
		result := f(h, args[1:])
		if len(h.fields) == 0 {
			h.entry = nil
		}
		if h.changed {
			c.server.put(args[0], h.entry)
		}
		return result
	}
}

func (h *hash) index(name string) int {
	return slices.IndexFunc(h.fields, func(f field) bool { return f.name == name })
}

func (h *hash) get(name string) reply {
	if i := h.index(name); i >= 0 {
		return bulk(h.fields[i].value)
	}
	return null{}
}

func (h *hash) set(name, value string) (added bool) {
	h.changed = true
	if i := h.index(name); i >= 0 {
		h.fields[i].value = value
		return false
	}
	h.fields = append(h.fields, field{name, value})
	return true
}

func (h *hash) matching(pattern string) (found []reply) {
	for _, f := range h.fields {
		if matches(pattern, f.name) {
			found = append(found, bulk(f.name), bulk(f.value))
		}
	}
	return found
}

func hget(h *hash, args []string) reply    { return h.get(args[0]) }
func hgetall(h *hash, _ []string) reply    { return pairs(h.matching("*")) }
func hlen(h *hash, _ []string) reply       { return integer(len(h.fields)) }
func hexists(h *hash, args []string) reply { return oneIf(h.index(args[0]) >= 0) }

func hstrlen(h *hash, args []string) reply {
	value, _ := h.get(args[0]).(bulk)
	return integer(len(value))
}

func hscan(h *hash, args []string) reply {
	return array{bulk("0"), array(h.matching(option(args, "match", "*")))}
}

func hmget(h *hash, names []string) reply {
	values := make(array, len(names))
	for i, name := range names {
		values[i] = h.get(name)
	}
	return values
}

func hkeys(h *hash, _ []string) reply {
	var names array
	for _, f := range h.fields {
		names = append(names, bulk(f.name))
	}
	return names
}

func hvals(h *hash, _ []string) reply {
	var values array
	for _, f := range h.fields {
		values = append(values, bulk(f.value))
	}
	return values
}

func hset(h *hash, args []string) reply {
	if len(args)%2 != 0 {
		return wrongArguments("hset")
	}
	var added integer
	for pair := range slices.Chunk(args, 2) {
		added += oneIf(h.set(pair[0], pair[1]))
	}
	return added
}

func hsetnx(h *hash, args []string) reply {
	if h.index(args[0]) >= 0 {
		return integer(0)
	}
	return hset(h, args)
}

func hincrby(h *hash, args []string) reply {
	sum, err := strconv.ParseInt(args[1], 10, 64)
	if err != nil {
		return errNotInteger
	}
	if i := h.index(args[0]); i >= 0 {
		n, err := strconv.ParseInt(h.fields[i].value, 10, 64)
		if err != nil {
			return failure("ERR hash value is not an integer")
		}
		sum += n
	}
	h.set(args[0], strconv.FormatInt(sum, 10))
	return integer(sum)
}

func hdel(h *hash, names []string) reply {
	before := len(h.fields)
	h.fields = slices.DeleteFunc(h.fields, func(f field) bool { return slices.Contains(names, f.name) })
	h.changed = len(h.fields) < before
	return integer(before - len(h.fields))
}
