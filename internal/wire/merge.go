package wire

import "slices"

// Below this, merging saves less than a call that is handed back costs.
const leastToMerge = 4

// merge replaces a batch's calls that have an Express script by one call of it.
// Redis spends about as long starting a script as running a short path. That call
// serves only this run: another must admit each of its parts.
func (m *master) merge(run *run, calls []Call) []Call {
	if !run.standalone || m.sharded.Load() {
		return calls // a proxy might route all the keys by the first
	}
	var express *Script
	n, size := 0, 0
	for i := range calls {
		if calls[i].Express != nil {
			express, n, size = calls[i].Express, n+1, size+len(calls[i].Args)
		}
	}
	if n < leastToMerge {
		return calls
	}

	parts := make([]Call, 0, n)
	merged := Call{Script: express, Keys: n, Args: make([]string, n, size)}
	calls = slices.DeleteFunc(calls, func(call Call) bool {
		if call.Express != nil {
			merged.Args[len(parts)] = call.Args[0]
			merged.Args = append(merged.Args, call.Args[1:]...)
			merged.Ack = max(merged.Ack, call.Ack)
			parts = append(parts, call)
		}
		return call.Express != nil
	})
	merged.parts, merged.Done = parts, func(reply Reply) { m.split(run, parts, reply) }
	return slices.Insert(calls, 0, merged)
}

// split gives each part its reply, or sends it again by itself if it has not run.
func (m *master) split(run *run, parts []Call, whole Reply) {
	if says(whole.Err, "crossslot") {
		m.sharded.Store(true)
	}
	values, _ := whole.Value.([]any)
	for i := range parts {
		part, reply := &parts[i], whole
		if len(values) == len(parts) {
			reply.Value = values[i]
		}
		if reply.Value == int64(0) || fromRedis(reply.Err) { // such as one key that the user may not touch
			part.Express = nil
			m.queue.add(*part)
		} else {
			m.done(run, part, reply)
		}
	}
}
