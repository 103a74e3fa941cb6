package guard

import "github.com/guard/guard/internal/flight"

// FlightError stands for an error that a [Flight]'s job returned in another
// process, or that was kept under [Keep].
//
// It carries the type and the message of each error in the original's chain, so
// [errors.Is] matches the same sentinels in every process, such as sql.ErrNoRows.
// Two sentinels of one type and message match each other. An Is method of the
// original is not consulted, and [errors.As] does not reach it. The chain has the
// first 64 errors, less those with a message of over 1 KiB.
type FlightError struct {
	Message string // the first 64 KiB

	chain string
}

func (e *FlightError) Error() string { return e.Message }

// Is reports whether the original's chain had an error of target's type and message.
func (e *FlightError) Is(target error) bool { return target != nil && flight.InChain(e.chain, target) }

// remoteChain is for a job that returns the FlightError of another Flight.
func remoteChain(err error) string {
	if e, ok := err.(*FlightError); ok { //nolint:errorlint // it is asked of each error in a chain
		return e.chain
	}
	return ""
}

// errorOf returns the error of the run that a result comes from.
func errorOf[T any](result *flight.Result[T]) error {
	if result.Err == nil && result.Failed {
		return &FlightError{Message: result.Data, chain: result.Chain}
	}
	return result.Err
}
