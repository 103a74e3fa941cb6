package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/guard/guard"
)

func newStatus(server *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Describe each server: its protections, replicas and any pause", Args: cobra.NoArgs,
		Long: `Describe each master, or each server of a quorum: what it is, which protections
are on and why any is off, which replicas count, and any pause with its end.

It takes no lock, works while locks are paused, and exits as guard health does.`,
		Example:    "  guard status\n  guard status --json | jq -r '.servers[] | select(.ok | not) | .addr'",
		SuggestFor: []string{"info"},
	}
	ttl, asJSON := addHealthFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return server.use(func(client *guard.Client) error {
			status, err := client.Status(cmd.Context())
			if err != nil {
				return err
			}
			report := statusToJSON(status)
			if *asJSON {
				err = printJSON(report)
			} else {
				printStatus(report)
			}
			return cmp.Or(err, reported(status.Err))
		}, guard.TTL(time.Duration(*ttl)), guard.Logger(slog.New(slog.DiscardHandler)))
	}
	return cmd
}

type statusJSON struct {
	OK         bool             `json:"ok"`
	Error      string           `json:"error,omitempty"`
	Deployment guard.Deployment `json:"deployment"`
	Servers    []serverJSON     `json:"servers"`
}

type serverJSON struct {
	Addr        string           `json:"addr"`
	OK          bool             `json:"ok"`
	Error       string           `json:"error,omitempty"`
	Software    string           `json:"software,omitempty"`
	Started     time.Time        `json:"started,omitzero"`
	Slots       int              `json:"slots,omitempty"`
	Pause       *pauseJSON       `json:"pause,omitempty"`
	Protections []protectionJSON `json:"protections"`
	Replicas    []replicaJSON    `json:"replicas"`
}

type pauseJSON struct {
	Reason guard.PauseReason `json:"reason"`
	Until  time.Time         `json:"until,omitzero"`
}

type protectionJSON struct {
	Against guard.Hazard          `json:"against"`
	Level   guard.ProtectionLevel `json:"level"`
	Why     string                `json:"why,omitempty"`
}

type replicaJSON struct {
	Addr  string             `json:"addr"`
	State guard.ReplicaState `json:"state"`
	Since time.Time          `json:"since"`
}

func statusToJSON(status guard.Status) statusJSON {
	report := statusJSON{OK: status.Err == nil, Error: causeOf(status.Err), Deployment: status.Deployment, Servers: []serverJSON{}}
	for _, s := range status.Servers {
		server := serverJSON{
			Addr: s.Addr, OK: s.Err == nil, Error: causeOf(s.Err), Software: s.Software, Started: s.Started.Truncate(time.Second),
			Slots: s.Slots, Pause: (*pauseJSON)(s.Pause), Protections: []protectionJSON{}, Replicas: []replicaJSON{},
		}
		for _, p := range s.Protections {
			server.Protections = append(server.Protections, protectionJSON{p.Against, p.Level, toFlags.Replace(p.Why)})
		}
		for _, r := range s.Replicas {
			server.Replicas = append(server.Replicas, replicaJSON(r))
		}
		report.Servers = append(report.Servers, server)
	}
	return report
}

func causeOf(err error) string {
	if failure, ok := as[*guard.Error](err); ok && failure.Cause != nil {
		return safe(inOurWords(failure.Cause))
	}
	return ""
}

func printStatus(report statusJSON) {
	fmt.Println(headline(report))
	for _, s := range report.Servers {
		fmt.Printf("\n%s\n", escaped(title(s)))
		line := func(topic, text string) { fmt.Printf("  %-9s %s\n", topic, escaped(text)) }
		switch {
		case s.Pause != nil:
			line("locks", "paused"+pauseEnd(s.Pause.Until)+": "+s.Error)
		case !s.OK:
			line("locks", "fail: "+s.Error)
		default:
			line("locks", "ok")
		}
		for _, p := range s.Protections {
			line(string(p.Against), strings.TrimSuffix(fmt.Sprintf("protection %s: %s", p.Level, p.Why), ": "))
		}
		if len(s.Replicas) == 0 && slices.ContainsFunc(s.Protections, watchesReplicas) {
			line("replica", "none")
		}
		for _, r := range s.Replicas {
			text := fmt.Sprint(cmp.Or(r.Addr, "(address unknown)"), " ", r.State)
			if r.State == guard.ReplicaMissing || r.State == guard.ReplicaDropped {
				text += " for " + brief(max(time.Since(r.Since), 0))
			}
			line("replica", text)
		}
	}
}

func watchesReplicas(p protectionJSON) bool {
	return p.Against == guard.HazardFailover && p.Level != guard.ProtectionOff
}

func headline(report statusJSON) string {
	working, explained := 0, false
	for _, s := range report.Servers {
		if s.OK {
			working++
		}
		explained = explained || !s.OK
	}
	text := fmt.Sprintf("%s: locks work", report.Deployment)
	if !report.OK {
		text = fmt.Sprintf("%s: locks do not work", report.Deployment)
	}
	if len(report.Servers) > 1 {
		text += fmt.Sprintf("; %d of %d servers are ok", working, len(report.Servers))
	}
	if !report.OK && !explained {
		text += ": " + report.Error
	}
	return text
}

func title(s serverJSON) string {
	facts := []string{cmp.Or(s.Addr, "the master")}
	if s.Software != "" {
		facts = append(facts, s.Software)
	}
	if !s.Started.IsZero() {
		facts = append(facts, "up "+time.Since(s.Started).Round(time.Second).String())
	}
	if s.Slots > 0 {
		facts = append(facts, fmt.Sprint(s.Slots, " slots"))
	}
	return strings.Join(facts, ", ")
}

func pauseEnd(until time.Time) string {
	if until.IsZero() {
		return ""
	}
	return fmt.Sprintf(" for %s more", brief(max(time.Until(until), 0)))
}
