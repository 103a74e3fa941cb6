package main

import (
	"context"
	"net/http"
	"regexp"

	"github.com/guard/guard"
)

const maxCents = 1_000_000_00

var accountID = regexp.MustCompile(`^[\w-]{1,64}$`)

type account struct {
	Balance int64 `json:"balance"` // in US cents
}

// account returns the lock of one account, which also holds its data. Making one
// does no I/O, so there is no need to keep them.
func (s *service) account(id string) (*guard.Value[account], error) {
	if !accountID.MatchString(id) {
		return nil, refuse(http.StatusBadRequest, "an account id is 1 to 64 letters, digits, - or _")
	}
	return guard.NewValue[account](s.client, "account:"+id, guard.MaxWait(maxWait)), nil
}

func (s *service) deposit(ctx context.Context, to *guard.Value[account], cents int64, currency string) (account, error) {
	if err := checkAmount(cents); err != nil {
		return account{}, err
	}
	// The slow call comes first, so that the account is locked only for a moment.
	live, err := s.liveRates(ctx)
	if err != nil {
		return account{}, err
	}
	rate, ok := live[currency]
	if !ok {
		return account{}, refuse(http.StatusBadRequest, "unknown currency %q", currency)
	}
	return adjust(ctx, to, cents*rate/100_00)
}

func withdraw(ctx context.Context, from *guard.Value[account], cents int64) (account, error) {
	if err := checkAmount(cents); err != nil {
		return account{}, err
	}
	return adjust(ctx, from, -cents)
}

// adjust checks and changes a balance under the account's lock.
func adjust(ctx context.Context, stored *guard.Value[account], cents int64) (after account, err error) {
	err = stored.WithLock(ctx, func(a *account) error {
		if a.Balance+cents < 0 {
			return refuse(http.StatusConflict, "insufficient funds")
		}
		a.Balance += cents
		after = *a
		return nil
	})
	return after, err
}

func checkAmount(cents int64) error {
	if cents < 1 || cents > maxCents {
		return refuse(http.StatusBadRequest, "cents must be from 1 to %d", maxCents)
	}
	return nil
}
