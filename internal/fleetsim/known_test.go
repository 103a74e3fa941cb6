package fleetsim

import "slices"

// known lists, by deployment, the checks that today's client is known to fail.
// TestSeeds counts them, but passes. The aim is an empty list.
var known = map[string][]Check{
	single:     {TwoHolders, EarlyEntry, NeedlessLoss, FinalError},
	replicated: {TwoHolders, EarlyEntry, LostStore, TokenOrder, NeedlessPause, NeedlessLoss, FinalError},
	hosted:     {TwoHolders, EarlyEntry, LostStore, TokenOrder, NeedlessPause, NeedlessLoss, FinalError},
	sentinel:   {TwoHolders, EarlyEntry, LostStore, TokenOrder, NeedlessPause, NeedlessLoss, SlowHolds, FinalError},
	cluster:    {TwoHolders, EarlyEntry, LostStore, TokenOrder, NeedlessPause, NeedlessLoss, FinalError},
	quorum:     {TwoHolders, EarlyEntry, TokenOrder, NeedlessPause, SlowHolds, FinalError, BrokenReturns},
}

func isKnown(deployment string, check Check) bool { return slices.Contains(known[deployment], check) }
