package guard

import (
	"cmp"
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wire"
)

// reporter is a store that can describe its servers.
type reporter interface {
	engine.Store
	Report(context.Context, wire.Try) wire.Report
}

// Status describes each master, or each server of a quorum, as this Client finds it now.
// Like [Client.Health], it makes a confirmed write on each and takes no lock.
//
// Trouble with Redis is in the Status, which takes a few seconds if a server is silent.
// The error is only for a Client that is closed or invalid, or a ctx that has ended.
func (c *Client) Status(ctx context.Context) (Status, error) {
	call, err := c.healthCall(ctx)
	if err != nil {
		return Status{}, err
	}
	report := c.servers.Report(ctx, func(key string) error { return c.tryWrite(ctx, call.Request, key) })
	switch {
	case ctx.Err() != nil:
		return Status{}, export(call.GiveUp(ctx.Err(), nil))
	case errors.Is(report.Err, redis.ErrClosed):
		return Status{}, export(call.GiveUp(ErrClosed, nil))
	}
	status := Status{Deployment: deploymentOf(report.Route), Err: errorFor(call, report.Err)}
	for _, server := range report.Servers {
		status.Servers = append(status.Servers, serverStatus(call, server))
	}
	return status, nil
}

// tryWrite returns what is in the way of a lock at key. It sits out the wait for signs of a restart, and no longer pause.
func (c *Client) tryWrite(ctx context.Context, request engine.Request, key string) error {
	ctx, cancel := context.WithTimeout(ctx, timing.OnlyTry+timing.SignsWait)
	defer cancel()
	call, obstacle := c.engine.NewCall(request), lease.ErrNoAnswer
	call.OnObstacle = func(met error) { obstacle = met }
	switch _, err := call.Ask(ctx, script.Health(key, call.Spec)); {
	case err == nil:
		return nil
	case errors.Is(engine.KindOf(err), ErrClosed):
		return redis.ErrClosed
	}
	return obstacle
}

// errorFor returns the error of a call that meets the obstacle, or nil if there is none.
func errorFor(call *engine.Call, obstacle error) error {
	if obstacle == nil {
		return nil
	}
	return export(call.GiveUp(nil, obstacle))
}

func deploymentOf(route trust.Route) Deployment {
	switch {
	case route.Member:
		return DeploymentQuorum
	case route.Cluster:
		return DeploymentCluster
	case route.Sentinel:
		return DeploymentSentinel
	case route.Wrapper != "":
		return DeploymentUnknown
	}
	return DeploymentSingle
}

var replicaStates = map[probe.Standing]ReplicaState{
	probe.Counts: ReplicaCounts, probe.Missing: ReplicaMissing, probe.Dropped: ReplicaDropped, probe.Seen: ReplicaSyncing, probe.Exempt: ReplicaExempt,
}

func serverStatus(call *engine.Call, report wire.ServerReport) ServerStatus {
	view := report.View
	s := ServerStatus{Addr: report.Addr, Software: view.Description.Software, Err: errorFor(call, report.Err)}
	if view.History.Server.RunID != "" { // or else it has hidden its uptime too, or given a proxy's
		s.Started = view.History.Server.Started
	}
	if view.Slots != nil {
		s.Slots = view.Slots.Slots.Len()
	}
	for _, p := range view.Description.Protections {
		s.Protections = append(s.Protections, Protection{Against: Hazard(p.Against), Level: ProtectionLevel(p.Level), Why: p.Why})
	}
	for _, r := range view.Description.Replicas {
		s.Replicas = append(s.Replicas, Replica{Addr: r.Addr, State: replicaStates[r.Standing], Since: r.Since})
	}
	var met *trust.Pause
	errors.As(report.Err, &met)
	// Under min-replicas-to-write, Redis's own refusal hides the pause from a call.
	if pause := cmp.Or(met, view.ReplicaPause); pause != nil && report.Err != nil {
		s.Pause = &Pause{Reason: PauseReason(pause.Reason), Until: pause.Until}
	}
	return s
}
