package script

import "strconv"

// shortPathArgs is the most that a short path needs. An acquire's further ones say what to do if the lock is held.
const shortPathArgs = 4

// Group names the calls that one run of an Express script can stand in for.
type Group struct {
	express *Script
	key     string // empty if the script takes any keys
}

// Group returns the call's, or false if it must run by itself.
func (c *Call) Group() (Group, bool) {
	switch {
	case c.Express == nil || c.Asking:
		return Group{}, false
	case c.Express.oneKey:
		return Group{c.Express, c.Args[0]}, true
	default:
		return Group{express: c.Express}, true
	}
}

// OneKey reports whether all the group's calls have the same key.
func (g Group) OneKey() bool { return g.express.oneKey }

// Merge returns the call that stands in for some of the group's. Its reply has an item
// for each of them: what its own script would have replied, or 0 if that must still be run.
func (g Group) Merge(calls []*Call) *Call {
	all, size := &Call{Script: g.express}, 1
	for _, call := range calls {
		size += len(call.Args)
	}
	all.Args = make([]string, 0, size)
	if g.OneKey() {
		all.Args = append(all.Args, g.key)
	} else {
		for _, call := range calls {
			all.Args = append(all.Args, call.Args[0])
		}
	}
	all.Keys = len(all.Args)
	for _, call := range calls {
		if g.OneKey() {
			all.Args = append(append(all.Args, strconv.Itoa(len(call.Args)-1)), call.Args[1:]...)
		} else {
			all.Args = append(all.Args, call.Args[1:min(len(call.Args), shortPathArgs+1)]...)
		}
	}
	return all
}
