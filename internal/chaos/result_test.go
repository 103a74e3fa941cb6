//go:build unix

package chaos

import (
	"context"
	"reflect"
	"time"

	"github.com/guard/guard"
)

// workersRevision is the result of a worker's own job.
const workersRevision = 1

// ask reports which revision of the document a Flight returns for key.
func (w *worker) ask(key string) {
	got, _, err := guard.NewFlight[document](w.client, "results", guard.KeepFor(time.Hour)).Do(context.Background(), key,
		func(context.Context) (document, error) { return revision(workersRevision), nil })
	if err != nil {
		report(event{Failure: err.Error()})
	} else if !reflect.DeepEqual(got, revision(got.Revision)) {
		report(event{Failure: "the result is not whole"})
	}
	report(event{Step: answered, Revision: got.Revision})
}

func (w *worker) forget(key string) {
	if err := guard.NewFlight[document](w.client, "results").Forget(context.Background(), key); err != nil {
		report(event{Failure: err.Error()})
	}
}
