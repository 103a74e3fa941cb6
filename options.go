package guard

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/guard/guard/internal/flight"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

const (
	maxText  = 1 << 10
	maxLimit = math.MaxInt32
)

// An Option adjusts a call. Given to a constructor it applies to all of that
// value's calls, and given to [NewClient] to all calls that it has a meaning
// for. A call's options beat the guard's, which beat the client's. On a guard or
// a call, an option that means nothing there is [ErrInvalid].
type Option interface {
	ClientOption
	apply(s *settings, allowed optionSet) error
}

// A ClientOption adjusts a [Client].
type ClientOption interface {
	applyToClient(*clientSettings) error
}

type settings struct {
	ttl, maxWait     time.Duration
	notice           time.Duration // 0 for the default
	maxHold, minHold time.Duration
	permits          int
	backoff          func() backoff.BackOff // nil for the default
	label            string
	flight           flight.Options
	codec            Codec
}

type clientSettings struct {
	defaults settings
	policy   trust.Policy
	logger   *slog.Logger
	interop  bool
	observer Observer
}

// optionSet is the options that mean something in some place.
type optionSet uint

const (
	maxWaitOption optionSet = 1 << iota
	backoffOption
	noWaitOption
	leaseOptions
	minHoldOption
	permitsOption
	flightOptions
	encodingOption

	lockOptions = maxWaitOption | backoffOption | noWaitOption | leaseOptions | minHoldOption
	allOptions  = ^optionSet(0)
)

type option struct {
	name  string
	group optionSet
	err   error
	set   func(*settings)
}

func (o *option) apply(s *settings, allowed optionSet) error {
	if allowed&o.group == 0 {
		return fmt.Errorf("the option %s has no meaning here", o.name)
	}
	o.set(s)
	return o.err
}

func (o *option) applyToClient(c *clientSettings) error { return o.apply(&c.defaults, allOptions) }

type clientOption func(*clientSettings) error

func (o clientOption) applyToClient(c *clientSettings) error { return o(c) }

var errNilOption = errors.New("an option is nil")

func (s *settings) noticeOrDefault() time.Duration {
	return cmp.Or(s.notice, timing.DefaultNotice(s.ttl))
}

// with returns the settings as opts change them.
func (s *settings) with(opts []Option, allowed optionSet) (settings, error) {
	if len(opts) == 0 {
		return *s, nil // without a copy on the heap
	}
	changed := *s
	for _, opt := range opts {
		if opt == nil {
			return changed, errNilOption
		}
		if err := opt.apply(&changed, allowed); err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// TTL sets the length of the lease, which is renewed every third of it. It is
// how long a dead holder keeps the lock, not a limit on a live one. The default
// is 30 s, and the minimum 100 ms.
func TTL(d time.Duration) Option {
	return &option{"TTL", leaseOptions, atLeast("TTL", d, timing.MinTTL), func(s *settings) { s.ttl = d }}
}

// Notice sets how long before Redis can expire a lease its holder is told, which
// is the time that it has to stop in. It is at least 20 ms and at most half the
// TTL. The default is a fifth of the TTL, and at most 2 s.
func Notice(d time.Duration) Option {
	return &option{"Notice", leaseOptions, atLeast("Notice", d, timing.ClockNoise), func(s *settings) { s.notice = d }}
}

// MaxHold makes a fixed lease: the lock is lost and released d after entry,
// even if the callback still runs. 0, the default, is no limit.
func MaxHold(d time.Duration) Option {
	return &option{"MaxHold", leaseOptions, atLeast("MaxHold", d, 0), func(s *settings) { s.maxHold = d }}
}

// MinHold has Redis keep the lock until d after entry, although the call
// returns as usual. It counts as held until then, even after [Client.Close].
// With [NoWait] it gives one cron run per tick. It may not exceed [MaxHold].
//
// If Redis is out of reach as the callback returns, the call goes on trying
// while its lease lasts, and is [ErrUnknown] if that was never confirmed.
func MinHold(d time.Duration) Option {
	return &option{"MinHold", minHoldOption, atLeast("MinHold", d, 0), func(s *settings) { s.minHold = d }}
}

// Permits sets how many of a [Semaphore]'s permits a call takes. The default is 1.
func Permits(n int) Option {
	return &option{"Permits", permitsOption, atLeast("Permits", n, 1), func(s *settings) { s.permits = n }}
}

// Label sets text, up to 1 KiB, that is shown to whoever inspects the lock.
func Label(text string) Option {
	return &option{"Label", leaseOptions, shortEnough("the label", text), func(s *settings) { s.label = text }}
}

// KeepFor has a [Flight] serve a run's result for d after the run. The option
// of the call that ran it decides. By default only those who waited get it. See also [Keep].
func KeepFor(d time.Duration) Option {
	return &option{"KeepFor", flightOptions, atLeast("KeepFor", d, 0), func(s *settings) { s.flight.KeepFor = d }}
}

// Detach runs a [Flight]'s job on a goroutine of its own, with the values of the
// caller's context but not its cancellation. If that context ends, Do returns its
// error and the run goes on for the others. A loss and [Client.Close] still end it.
func Detach() Option {
	return &option{"Detach", flightOptions, nil, func(s *settings) { s.flight.Detach = true }}
}

// Encoding sets how a [Flight], a [Value] or an [Election] stores its T. The default is
// encoding/json, which then refuses a value that it would not read back as it
// is. Numbers inside an interface are decoded as json.Number. [PlainJSON] has none of those checks.
func Encoding(codec Codec) Option {
	return &option{"Encoding", encodingOption, notNil("the codec", codec != nil), func(s *settings) { s.codec = codec }}
}

// Prefix sets the start of every key and channel. The default is "guard:".
// Clients exclude each other only under the same prefix.
func Prefix(prefix string) ClientOption {
	return clientOption(func(c *clientSettings) error {
		c.policy.Prefix = prefix
		return shortEnough("the prefix", prefix)
	})
}

// Interop makes a mutex's key its bare name, which Redisson's RLock, redsync
// and SET NX locks use, so that a fleet can move over one service at a time.
// It does not exclude a Client without Interop. See docs/migrating.md.
func Interop() ClientOption {
	return clientOption(func(c *clientSettings) error {
		c.interop = true
		return nil
	})
}

// Observe sends the Client's events to observer.
func Observe(observer Observer) ClientOption {
	return clientOption(func(c *clientSettings) error {
		c.observer = observer
		return notNil("the observer", observer != nil)
	})
}

// Logger sets where warnings go. The default is [slog.Default].
func Logger(logger *slog.Logger) ClientOption {
	return clientOption(func(c *clientSettings) error {
		c.logger = logger
		return notNil("the logger", logger != nil)
	})
}

// Replicas sets the fewest replicas that must acknowledge a grant, a renewal, a
// store or a Load. By default every replica must, and locks go on without one
// that has failed once it is clear that the master was not replaced; with
// Replicas(n) they stop while fewer than n are left. 0 turns all of this off.
func Replicas(n int) ClientOption {
	return clientOption(func(c *clientSettings) error {
		c.policy.Replicas = n
		return atLeast("Replicas", n, 0)
	})
}

// AckTimeout sets how long replicas get to acknowledge a write. One that takes
// longer pauses locks for some seconds, and then stops counting. The default is
// 1 s, and the range 1 ms to 1 min. Give every Client under a prefix the same.
func AckTimeout(d time.Duration) ClientOption {
	return clientOption(func(c *clientSettings) error {
		c.policy.AckTimeout = d
		if d > time.Minute {
			return fmt.Errorf("AckTimeout is %v, and may be at most %v", d, time.Minute)
		}
		return atLeast("AckTimeout", d, time.Millisecond)
	})
}

// RestartGrace sets how long after a master's restart no new holder gets in,
// since the old server may have granted leases that the new one forgot; 0 turns
// that off. The default is each call's own TTL, or the longest that a Client
// is known to have been holding. Set it to the longest TTL under which a name is
// held, if callers of one name disagree.
func RestartGrace(d time.Duration) ClientOption {
	return clientOption(func(c *clientSettings) error {
		c.policy.RestartGrace = d
		return atLeast("RestartGrace", d, 0)
	})
}

// AllowEviction lets the Client take locks on a server with an allkeys
// maxmemory-policy, which may drop a held lock or a Value at any time.
func AllowEviction() ClientOption {
	return clientOption(func(c *clientSettings) error {
		c.policy.AllowEviction = true
		return nil
	})
}

func atLeast[N int | int64 | time.Duration](what string, n, least N) error {
	if n < least {
		return fmt.Errorf("%s is %v, and must be at least %v", what, n, least)
	}
	return nil
}

func notNil(what string, present bool) error {
	if !present {
		return fmt.Errorf("%s is nil", what)
	}
	return nil
}

func shortEnough(what, text string) error {
	if len(text) > maxText {
		return fmt.Errorf("%s has %d bytes, and may have at most %d", what, len(text), maxText)
	}
	return nil
}

func validName(what, text string) error {
	if text == "" {
		return fmt.Errorf("%s is empty", what)
	}
	return shortEnough(what, text)
}
