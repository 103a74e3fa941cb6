package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/guard/guard"
)

const requestTimeout = 8 * time.Second

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /accounts/{id}", s.onAccount(func(r *http.Request, stored *guard.Value[account]) (account, error) {
		return stored.Load(r.Context())
	}))
	mux.Handle("POST /accounts/{id}/deposits", s.onAccount(func(r *http.Request, stored *guard.Value[account]) (account, error) {
		var body struct {
			Cents    int64
			Currency string
		}
		if err := decode(r, &body); err != nil {
			return account{}, err
		}
		return s.deposit(r.Context(), stored, body.Cents, body.Currency)
	}))
	mux.Handle("POST /accounts/{id}/withdrawals", s.onAccount(func(r *http.Request, stored *guard.Value[account]) (account, error) {
		var body struct{ Cents int64 }
		if err := decode(r, &body); err != nil {
			return account{}, err
		}
		return withdraw(r.Context(), stored, body.Cents)
	}))
	mux.Handle("PUT /config", endpoint(func(r *http.Request) (any, error) {
		var next config
		if err := decode(r, &next); err != nil {
			return nil, err
		}
		return next, s.setConfig(r.Context(), next)
	}))
	mux.Handle("GET /rates", endpoint(func(r *http.Request) (any, error) { return s.board.Load(r.Context()) }))
	mux.Handle("GET /quotes/{currency}", endpoint(func(r *http.Request) (any, error) { return s.quote(r.Context(), r.PathValue("currency")) }))
	mux.Handle("GET /leader", endpoint(func(r *http.Request) (any, error) {
		leader, err := s.election.Leader(r.Context())
		return map[string]string{"leader": leader.Value, "self": s.name}, err
	}))
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := s.ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	mux.Handle("GET /metrics", s.metrics)
	return http.MaxBytesHandler(mux, 4<<10)
}

// endpoint is a handler that answers in JSON.
type endpoint func(*http.Request) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	w.Header().Set("Content-Type", "application/json")
	body, err := e(r.WithContext(ctx))
	if err != nil {
		body = fail(w, r, err)
	}
	_ = json.NewEncoder(w).Encode(body)
}

func (s *service) onAccount(handle func(*http.Request, *guard.Value[account]) (account, error)) endpoint {
	return func(r *http.Request) (any, error) {
		stored, err := s.account(r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return handle(r, stored)
	}
}

func decode(r *http.Request, body any) error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(body)
	if err == nil && decoder.More() {
		err = errors.New("more than one value")
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "bad JSON body: %v", err)
	}
	return nil
}
