package simredis

import (
	"slices"
	"strconv"
	"time"
)

// wait is a WAIT that blocks its connection.
type wait struct {
	offset   int64
	replicas integer
}

func (s *Server) acks(offset int64) (n integer) {
	for _, l := range s.replicas {
		n += oneIf(l.online && l.acked >= offset)
	}
	return n
}

func waitForReplicas(c *session, args []string) reply {
	s := c.server
	replicas, badCount := strconv.Atoi(args[0])
	timeout, badTimeout := strconv.Atoi(args[1])
	switch {
	case !s.IsMaster():
		return failure("ERR WAIT cannot be used with replica instances.")
	case badCount != nil || badTimeout != nil:
		return errNotInteger
	case s.acks(c.written) >= integer(replicas):
		return s.acks(c.written)
	}
	this := &wait{c.written, integer(replicas)}
	c.waiting = this
	if len(s.replicas) > 0 {
		s.replicate(0, (*Server).acknowledge)
	}
	if timeout > 0 {
		s.world.After(time.Duration(timeout)*time.Millisecond, func() {
			s.whenRunning(func() {
				if c.waiting == this && !c.gone {
					c.endWait()
				}
			})
		})
	}
	return several{}
}

func (c *session) endWait() {
	acks := c.server.acks(c.waiting.offset)
	if trace := c.server.world.Trace; trace != nil {
		trace("%s > %s: wait = %d", c.client.process.Name, c.server, acks)
	}
	c.send(acks)
	c.waiting = nil
	c.serve()
}

// endWaits answers each WAIT that has enough acknowledgements.
func (s *Server) endWaits() {
	for _, c := range slices.Clone(s.sessions) { // a QUIT may follow
		if c.waiting != nil && s.acks(c.waiting.offset) >= c.waiting.replicas {
			c.endWait()
		}
	}
}

// failWaits is what a master does to blocked clients when it becomes a replica.
func (s *Server) failWaits() {
	for _, c := range slices.Clone(s.sessions) {
		if c.waiting != nil {
			c.send(failure("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)"))
			c.close()
		}
	}
}
