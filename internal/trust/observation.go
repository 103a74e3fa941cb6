package trust

import (
	"time"

	"github.com/guard/guard/internal/probe"
)

// Observation is something that has been seen of a master.
type Observation interface{ observation() }

// The observations.
type (
	// Surveyed is the outcome of a Survey.
	Surveyed struct {
		Stalled bool // the server had left a survey unanswered for too long

		Facts *probe.Facts
		Use   Use

		// With a full survey.
		LongestHold time.Duration // the longest TTL among this Client's holds
		Others      []History     // of the masters at a cluster's other addresses
	}

	// Failed says that a Survey was not answered, or met an error that may pass.
	Failed struct{ Err error }

	// Suspect says that a connection has broken, or that another server seems to have answered.
	Suspect struct{}

	// Slept says that the master is no longer being watched.
	Slept struct{}

	// Acknowledged is what became of a write that View.Confirms could not confirm.
	Acknowledged struct {
		Term int
		Wait Wait
	}

	// TicketGone says that the master does not have a ticket that was confirmed to its holder.
	TicketGone struct{ TTL time.Duration }

	// Hello is what a Sentinel has published on the master.
	Hello string

	// HellosRefused says that this user may not listen to the Sentinels.
	HellosRefused struct{ Err error }

	// ReplicasAsked has the INFO of those replicas in Actions.AskReplicas that answered, by address.
	ReplicasAsked struct {
		Term  int
		Infos map[string]probe.Info
	}

	// PeersAsked has the views of a cluster's other masters, taken after Slots was.
	PeersAsked struct {
		Term   int
		Slots  *Slots
		Peers  []*View
		Strays map[*View]probe.Strays // that some of the Peers have in the Slots
		Err    error                  // why an answer is lacking
	}

	// Tick only lets time pass.
	Tick struct{}
)

func (Surveyed) observation()      {}
func (Failed) observation()        {}
func (Suspect) observation()       {}
func (Slept) observation()         {}
func (Acknowledged) observation()  {}
func (TicketGone) observation()    {}
func (Hello) observation()         {}
func (HellosRefused) observation() {}
func (ReplicasAsked) observation() {}
func (PeersAsked) observation()    {}
func (Tick) observation()          {}

// Use is what calls have seen of a master. They are too many to be observations each.
type Use struct {
	Token  int64 // the highest that was used
	Term   int
	Offset int64 // that all counted replicas had, in that term
}

// Actions is what the driver must do after a Step.
type Actions struct {
	SurveyAt time.Time // when the next Survey is due
	Writes   bool      // and it has findings to write

	// SearchEvery, if not 0, is how often to look whether the master is now elsewhere.
	// A Client with holds goes by HolderSearchEvery instead.
	SearchEvery, HolderSearchEvery time.Duration

	TestReplicas int      // if not 0, make a write, and wait for so many replicas
	AskReplicas  []string // read the INFO of the replicas at these addresses

	Recheck  bool  // tickets must ask again: they were promised too much, or may now go on
	Verdict  error // on an Acknowledged: a *Pause, ErrInconclusive, ErrMasterChanged or nil
	Warnings []Warning
}
