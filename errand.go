package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/ticket"
	"github.com/guard/guard/internal/wire"
)

// ask runs a script that is safe to repeat, riding out an outage as a wait does.
func (r *request) ask(ctx context.Context, call wire.Call) (any, error) {
	if !r.client.beginCall() {
		return nil, r.refuse(ErrClosed, nil)
	}
	defer r.client.waits.Add(-1)
	defer r.client.calls.Add(-1)
	if err := ctx.Err(); err != nil {
		return nil, r.giveUp(err, nil)
	}

	p, errand := patience{request: r}, r.client.engine.Errand(call, r.ttl)
	for until := time.Now().Add(answerExpectedWithin); ; until = (time.Time{}) {
		reason := p.sleep(ctx, errand.Wake, until)
		reply, _, trouble := errand.Result()
		if r.noteTrouble(trouble); trouble == nil {
			return reply, nil
		}
		if reason == nil && (wire.Final(trouble) || r.maxWait == 0 && !errors.Is(trouble, ticket.ErrNoAnswer)) {
			return nil, r.giveUp(nil, trouble)
		}
		if reason == nil && r.maxWait != 0 {
			if p.due() {
				errand.Retry()
			}
			reason = p.schedule()
		}
		if reason != nil {
			return nil, r.giveUp(reason, trouble)
		}
	}
}

// fetch reads a Value's data or a Flight's result.
func (r *request) fetch(ctx context.Context, call wire.Call) (script.Record, error) {
	reply, err := r.ask(ctx, call)
	if err != nil {
		return script.Record{}, err
	}
	record, err := script.ParseRecord(reply)
	if err != nil {
		return record, r.refuse(ErrConflict, fmt.Errorf("%.200q: %w", call.Args[0], err))
	}
	return record, nil
}

// afterWait returns r with time for one more answer, so that a wait that only
// just succeeded is not wasted.
func (r *request) afterWait() *request {
	next := *r
	if r.maxWait >= 0 {
		next.began = time.Now()
	}
	if r.maxWait > 0 {
		next.maxWait = max(r.maxWait-time.Since(r.began), firstAnswerWithin)
	}
	return &next
}

func (r *request) noteTrouble(trouble error) {
	if r.troubled != nil {
		r.troubled(trouble)
	}
}

// commit runs a script that writes a record only if the hold stands. Neither
// ctx nor Close stops it: it tries while the hold lasts, for at most a TTL. On
// failure, inDoubt says that the record may have been written all the same.
func (h *hold) commit(call wire.Call) (inDoubt bool, failure error) {
	if loss := h.ended(); loss != nil {
		return false, loss
	}
	began, errand := time.Now(), h.client.engine.Errand(call, h.ttl)
	retry := time.NewTicker(min(h.ttl/20, 100*time.Millisecond))
	defer retry.Stop()
	for {
		due := false
		select {
		case <-errand.Wake:
		case <-retry.C:
			due = true
		}
		reply, inDoubt, trouble := errand.Result()
		switch loss := h.ended(); {
		case script.Done(reply):
			return false, nil
		case trouble == nil:
			return inDoubt, ticket.ErrGone
		case loss != nil || wire.Final(trouble) || time.Since(began) > h.ttl:
			return inDoubt, cmp.Or(loss, trouble)
		case due:
			errand.Retry()
		}
	}
}
