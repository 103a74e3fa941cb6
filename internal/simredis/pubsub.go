package simredis

import (
	"slices"
	"strings"
)

func (c *session) subscriptions() integer { return integer(len(c.channels) + len(c.patterns)) }

func subscribe(c *session, names []string) reply   { return c.join("subscribe", &c.channels, names) }
func psubscribe(c *session, names []string) reply  { return c.join("psubscribe", &c.patterns, names) }
func unsubscribe(c *session, names []string) reply { return c.leave("unsubscribe", &c.channels, names) }
func punsubscribe(c *session, names []string) reply {
	return c.leave("punsubscribe", &c.patterns, names)
}

func (c *session) join(kind bulk, list *[]string, names []string) (replies several) {
	for _, name := range names {
		if !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
		replies = append(replies, push{kind, bulk(name), c.subscriptions()})
	}
	return replies
}

func (c *session) leave(kind bulk, list *[]string, names []string) (replies several) {
	if len(names) == 0 {
		names = slices.Clone(*list)
	}
	if len(names) == 0 {
		return several{push{kind, null{}, c.subscriptions()}}
	}
	for _, name := range names {
		*list = slices.DeleteFunc(*list, func(other string) bool { return other == name })
		replies = append(replies, push{kind, bulk(name), c.subscriptions()})
	}
	return replies
}

func publish(c *session, args []string) reply { return c.server.publish(args[0], args[1]) }

// publish also sends the message to the rest of a cluster, or else to the replicas.
func (s *Server) publish(channel, message string) integer {
	pass := func(other *Server) { other.deliver(channel, message) }
	if s.node != nil {
		s.node.broadcast(pass)
	} else if s.IsMaster() {
		s.replicate(len(channel)+len(message), pass)
	}
	return s.deliver(channel, message)
}

func (s *Server) deliver(channel, message string) (receivers integer) {
	for _, c := range s.sessions {
		if slices.Contains(c.channels, channel) {
			c.send(push(bulks("message", channel, message)))
			receivers++
		}
		for _, pattern := range c.patterns {
			if matches(pattern, channel) {
				c.send(push(bulks("pmessage", pattern, channel, message)))
				receivers++
			}
		}
	}
	return receivers
}

func pubsub(c *session, args []string) reply {
	switch strings.ToLower(args[0]) {
	case "numsub":
		var counts array
		for _, channel := range args[1:] {
			counts = append(counts, bulk(channel), c.server.subscribers(channel))
		}
		return counts
	case "channels":
		return c.server.channels(option(args, "channels", "*"))
	}
	return unknownSubcommand(args[0])
}

func (s *Server) subscribers(channel string) (n integer) {
	if channel == helloChannel {
		n = integer(len(s.watchers))
	}
	for _, c := range s.sessions {
		n += oneIf(slices.Contains(c.channels, channel))
	}
	return n
}

func (s *Server) channels(pattern string) array {
	var all []string
	if len(s.watchers) > 0 {
		all = append(all, helloChannel)
	}
	for _, c := range s.sessions {
		all = append(all, c.channels...)
	}
	all = slices.DeleteFunc(all, func(channel string) bool { return !matches(pattern, channel) })
	slices.Sort(all)
	return bulks(slices.Compact(all)...)
}
