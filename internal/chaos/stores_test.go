//go:build unix

package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// load is a Value.Load that succeeded.
type load struct {
	began time.Duration
	read  version
}

func (h *hold) confirmed() bool { return h.returnedAt != forever && !h.lost && !h.unknown }

// storeViolations checks one Value's history. Each store names the one that it
// replaced, so the final version leads back through exactly those that survived.
func storeViolations(l lock, holds []*hold, loads []load, final version) (found []violation) {
	stores := map[version]*hold{}
	for _, h := range holds {
		stores[h.wrote] = h
	}
	age := map[version]int{} // of the survivors: how many stores came after
	for v := final; v != 0; v = stores[v].read {
		if stores[v] == nil {
			return []violation{{valueInvented, l, 0, fmt.Sprint(v)}}
		}
		age[v] = len(age)
	}
	age[0] = len(age)

	var confirmed []*hold
	for _, h := range holds {
		switch _, survived := age[h.wrote]; {
		case h.confirmed() && survived:
			confirmed = append(confirmed, h)
		case h.confirmed():
			found = append(found, violation{storeLost, l, h.returnedAt, h.String()})
		case survived && h.lost && !h.unknown:
			found = append(found, violation{storeKept, l, h.returnedAt, h.String()})
		}
	}

	slices.SortFunc(confirmed, func(a, b *hold) int { return cmp.Compare(a.returnedAt, b.returnedAt) })
	slices.SortFunc(loads, func(a, b load) int { return cmp.Compare(a.began, b.began) })
	oldestAllowed := age[0]
	for _, load := range loads {
		for ; len(confirmed) > 0 && confirmed[0].returnedAt < load.began; confirmed = confirmed[1:] {
			oldestAllowed = min(oldestAllowed, age[confirmed[0].wrote])
		}
		if got, survived := age[load.read]; !survived {
			found = append(found, violation{loadUndone, l, load.began, fmt.Sprint("stored by ", stores[load.read])})
		} else if got > oldestAllowed {
			found = append(found, violation{loadStale, l, load.began, fmt.Sprint(got-oldestAllowed, " stores behind")})
		}
	}
	return found
}

func TestCheckerFollowsEachStore(t *testing.T) {
	first := hold{read: 0, wrote: 1, returnedAt: 10}
	second, rival := hold{read: 1, wrote: 2, returnedAt: 20}, hold{read: 1, wrote: 3, returnedAt: 30}
	unknown := func(h hold) hold { h.unknown = true; return h }
	lost := func(h hold) hold { h.lost = true; return h }
	killed := func(h hold) hold { h.returnedAt = forever; return h }
	for name, c := range map[string]struct {
		holds []hold
		loads []load
		final version
		want  []string
	}{
		"all kept":                     {[]hold{first, second}, []load{{5, 0}, {15, 1}, {15, 2}, {25, 2}}, 2, nil},
		"an unknown store kept":        {[]hold{first, unknown(second)}, []load{{25, 1}}, 2, nil},
		"an unknown store undone":      {[]hold{first, unknown(second), rival}, nil, 3, nil},
		"a killed worker's store":      {[]hold{first, killed(second)}, nil, 2, nil},
		"all lost":                     {[]hold{first, second}, nil, 0, []string{storeLost, storeLost}},
		"a loss that a total conceals": {[]hold{first, second, unknown(rival)}, nil, 3, []string{storeLost}},
		"a failed store kept":          {[]hold{first, lost(second)}, nil, 2, []string{storeKept}},
		"a value from nowhere":         {[]hold{first}, nil, 7, []string{valueInvented}},
		"a Load undone":                {[]hold{first, unknown(second), rival}, []load{{25, 2}}, 3, []string{loadUndone}},
		"a stale Load":                 {[]hold{first, second}, []load{{25, 1}, {15, 0}}, 2, []string{loadStale, loadStale}},
	} {
		var holds []*hold
		for _, h := range c.holds {
			h.process = &fate{killedAt: forever}
			holds = append(holds, &h)
		}
		var kinds []string
		for _, v := range storeViolations(lock{Kind: "value"}, holds, c.loads, c.final) {
			kinds = append(kinds, v.kind)
		}
		assert.Equal(t, c.want, kinds, name)
	}
}
