package simredis

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

const errWrongType = failure("WRONGTYPE Operation against a key holding the wrong kind of value")

type keyspace map[string]*entry

// entry is a hash, or a string if it has no fields.
type entry struct {
	fields  []field
	text    string
	expires int64 // in ms on the server's clock; 0 for never
}

type field struct{ name, value string }

func (e *entry) clone() *entry {
	if e == nil {
		return nil
	}
	return &entry{slices.Clone(e.fields), e.text, e.expires}
}

func (k keyspace) clone() keyspace {
	copied := make(keyspace, len(k))
	for key, e := range k {
		copied[key] = e.clone()
	}
	return copied
}

func (k keyspace) sorted() []string { return slices.Sorted(maps.Keys(k)) }

// lookup returns nil for a key that is absent or has expired. Only a master deletes such a key.
func (s *Server) lookup(key string) *entry {
	e := s.keys[key]
	if e == nil || e.expires == 0 || s.clock().UnixMilli() <= e.expires {
		return e
	}
	if s.IsMaster() {
		s.put(key, nil)
	}
	return nil
}

// put writes a key, or deletes it if e is nil.
func (s *Server) put(key string, e *entry) {
	s.keys.put(key, e)
	if e == nil && s.onDelete != nil {
		s.world.After(0, s.onDelete)
		s.onDelete = nil
	}
	if !slices.Contains(s.dirty, key) {
		s.dirty = append(s.dirty, key)
	}
}

// AfterNextDelete calls f once a key has gone, before any other command runs.
func (s *Server) AfterNextDelete(f func()) { s.onDelete = f }

func (k keyspace) put(key string, e *entry) {
	if e == nil {
		delete(k, key)
	} else {
		k[key] = e
	}
}

// Evict deletes every key that the server's policy lets it delete for want of memory.
func (s *Server) Evict() {
	if !s.Running() || !s.IsMaster() {
		return
	}
	for _, key := range s.keys.sorted() {
		volatile := s.keys[key].expires != 0 && strings.HasPrefix(s.Policy, "volatile")
		if volatile || strings.HasPrefix(s.Policy, "allkeys") {
			s.world.log("%s evicts %s", s, key)
			s.put(key, nil)
			s.record(Fact{Kind: Eviction})
		}
	}
	s.replicateWrites()
}

// Plant writes a string with no TTL, unless the key exists. It returns a function that removes it.
func (s *Server) Plant(key string) (remove func()) {
	if s.lookup(key) == nil {
		s.put(key, &entry{text: "stray"})
	}
	return func() {
		if e := s.keys[key]; e != nil && e.fields == nil {
			s.put(key, nil)
		}
	}
}

func exists(c *session, keys []string) reply {
	var n integer
	for _, key := range keys {
		n += oneIf(c.server.lookup(key) != nil)
	}
	return n
}

func del(c *session, keys []string) reply {
	var n integer
	for _, key := range keys {
		if c.server.lookup(key) != nil {
			c.server.put(key, nil)
			n++
		}
	}
	return n
}

func (e *entry) kind() string {
	switch {
	case e == nil:
		return "none"
	case e.fields == nil:
		return "string"
	}
	return "hash"
}

func keyType(c *session, args []string) reply { return status(c.server.lookup(args[0]).kind()) }

// timeToLive, expireAfter and expireAt return a command whose times are in units of so many ms.
func timeToLive(unit int64) func(*session, []string) reply {
	return func(c *session, args []string) reply {
		switch e := c.server.lookup(args[0]); {
		case e == nil:
			return integer(-2)
		case e.expires == 0:
			return integer(-1)
		default:
			return integer((e.expires - c.server.clock().UnixMilli() + unit/2) / unit)
		}
	}
}

func expireAfter(unit int64) func(*session, []string) reply {
	return func(c *session, args []string) reply {
		return c.server.expire(args, c.server.clock().UnixMilli(), unit)
	}
}

func expireAt(unit int64) func(*session, []string) reply {
	return func(c *session, args []string) reply { return c.server.expire(args, 0, unit) }
}

func (s *Server) expire(args []string, base, unit int64) reply {
	n, err := strconv.ParseInt(args[1], 10, 64)
	if err != nil {
		return errNotInteger
	}
	if len(args) > 2 { // as on Redis 6.2, which clients must support
		return wrongArguments("expire")
	}
	e := s.lookup(args[0])
	if e == nil {
		return integer(0)
	}
	e.expires = base + n*unit
	if e.expires <= s.clock().UnixMilli() {
		e = nil
	}
	s.put(args[0], e)
	return integer(1)
}

func persist(c *session, args []string) reply {
	e := c.server.lookup(args[0])
	if e == nil || e.expires == 0 {
		return integer(0)
	}
	e.expires = 0
	c.server.put(args[0], e)
	return integer(1)
}

// option returns the word after name, or otherwise if name is not among the words.
func option(words []string, name, otherwise string) string {
	for i := 1; i < len(words); i++ {
		if strings.EqualFold(words[i-1], name) {
			return words[i]
		}
	}
	return otherwise
}

// scan returns all keys in one page, as Redis does when there are few.
func scan(c *session, args []string) reply {
	var found array
	for _, key := range c.server.keys.sorted() {
		e := c.server.lookup(key)
		if e != nil && matches(option(args, "match", "*"), key) && option(args, "type", e.kind()) == e.kind() {
			found = append(found, bulk(key))
		}
	}
	return array{bulk("0"), found}
}

func get(c *session, args []string) reply {
	switch e := c.server.lookup(args[0]); e.kind() {
	case "none":
		return null{}
	case "string":
		return bulk(e.text)
	}
	return errWrongType
}

func set(c *session, args []string) reply {
	s, key, options := c.server, args[0], args[2:]
	onlyIfAbsent := slices.ContainsFunc(options, func(word string) bool { return strings.EqualFold(word, "nx") })
	if onlyIfAbsent && s.lookup(key) != nil {
		return null{}
	}
	s.put(key, &entry{text: args[1]})
	if ms := option(options, "px", ""); ms != "" {
		expireAfter(1)(c, []string{key, ms})
	}
	if seconds := option(options, "ex", ""); seconds != "" {
		expireAfter(1000)(c, []string{key, seconds})
	}
	return ok
}

// matches reports whether text fits a pattern with *, ? and \ in it.
func matches(pattern, text string) bool {
	switch {
	case pattern == "":
		return text == ""
	case pattern == "*":
		return true
	case pattern[0] == '*':
		return matches(pattern[1:], text) || text != "" && matches(pattern, text[1:])
	case text == "":
		return false
	case pattern[0] == '\\' && len(pattern) > 1:
		return pattern[1] == text[0] && matches(pattern[2:], text[1:])
	}
	return (pattern[0] == '?' || pattern[0] == text[0]) && matches(pattern[1:], text[1:])
}
