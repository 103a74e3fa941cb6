package majority

import (
	"slices"

	"github.com/guard/guard/internal/script"
)

// A mutex's grant may serve several callers of one Client, one after the other, with no word to the
// servers. They get the script.PassedOn tokens that follow the claim's own. So the rule of token.go
// must hold for the last of those: a majority has to have reached it before the first caller enters.
//
// A stamp that says Passing takes a server that far. A server that found the lock free needs no
// stamp, since each way in which its ticket can end does the same: a release names LastToken, a
// Break skips as many, and an expiry takes its clock far past a token that was the time of its grant.
//
// Nobody gets the claim's own token. That is what an earlier release takes for the holder's, and
// its BreakHolder would otherwise end a successor of the caller that it was meant for.

// reaches reports whether a ticket that has no stamp keeps its server's later tokens above all that the claim may serve.
func (c *Claim) reaches(v *vote, token int64) bool {
	return v.ticket.Answer.Token >= token && (v.ticket.Answer.Lone || !c.request.MayPass)
}

// LastToken returns what to name in the release of a ticket that has the given token.
func (c *Claim) LastToken(granted int64) int64 {
	if granted != 0 && c.request.MayPass {
		return granted + script.PassedOn
	}
	return granted
}

// Token returns that of the caller whom a granted claim serves.
func (c *Claim) Token() int64 { return c.stamp.Token + c.served }

// Serve reports whether a caller may enter a granted claim under a token.
// Once the claim has settled, that is only the token that the servers are told.
func (c *Claim) Serve(token int64) bool {
	if nth := token - c.stamp.Token; c.stamp.Passing && nth > c.served && nth <= script.PassedOn {
		c.served = nth
	}
	return token == c.Token()
}

// settle ends the passing, and has the stamp say who is inside.
func (c *Claim) settle() { c.stamp.Token, c.stamp.Passing, c.served = c.Token(), false, 0 }

// Passing reports whether an owner's grant may be serving a caller whom no server knows of.
// That caller's token is one of the script.PassedOn that follow the owner's.
func (s *Survey) Passing(ownerID string) bool {
	found := false
	for i := range s.Snapshots {
		members := s.members(i)
		at := slices.IndexFunc(members, func(p script.Member) bool { return p.Owner == ownerID })
		if at >= 0 && !members[at].Passing {
			return false
		}
		found = found || at >= 0
	}
	return found
}
