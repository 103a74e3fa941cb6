package conn

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/script"
)

func TestWhichCallsShareAScript(t *testing.T) {
	lone := func(key string) script.Call { return (&script.Request{Key: key}).Release(0) }
	shared := func(key string) script.Call { return (&script.Request{Key: key}).Release(1) }
	peek := func(key string) script.Call { return script.Peek(key, script.Record{}) }
	renewal := (&script.Request{Key: "a"}).Renew()
	asking := shared("a")
	asking.Asking = true
	fourLone := []script.Call{lone("a"), lone("b"), lone("c"), lone("d")}

	for title, test := range map[string]struct {
		calls   []script.Call
		cluster bool
		want    string // the calls that each request stands for
	}{
		"two on one key":             {[]script.Call{shared("a"), renewal, shared("b"), shared("a")}, false, "[[0 3] [1] [2]]"},
		"on a cluster too":           {[]script.Call{shared("a"), shared("a")}, true, "[[0 1]]"},
		"but not after an ASK":       {[]script.Call{shared("a"), asking}, true, "[[0] [1]]"},
		"four on any keys":           {fourLone, false, "[[0 1 2 3]]"},
		"but not on a cluster":       {fourLone, true, "[[0] [1] [2] [3]]"},
		"and not three":              {[]script.Call{lone("a"), lone("b"), lone("c"), renewal}, false, "[[0] [1] [2] [3]]"},
		"each script has its own":    {slices.Concat(slices.Repeat([]script.Call{peek("v")}, 4), fourLone), false, "[[0 1 2 3] [4 5 6 7]]"},
		"and counts only those":      {[]script.Call{lone("a"), lone("b"), peek("v"), peek("w")}, false, "[[0] [1] [2] [3]]"},
		"one script's work is bound": {slices.Repeat([]script.Call{shared("a")}, mostOnOneKey+2), false, " 31] [32 33]]"},
	} {
		t.Run(title, func(t *testing.T) {
			scripts := &Scripts{Server: Server{Standalone: !test.cluster}}
			var got [][]int
			for _, r := range scripts.appendRequests(nil, &Batch{Calls: test.calls}) {
				if r.parts == nil {
					r.parts = []int{r.index}
				}
				got = append(got, r.parts)
			}
			require.Contains(t, fmt.Sprint(got), test.want)
		})
	}
}

func TestMergedCallWithoutAReplyGoesAgain(t *testing.T) {
	b := &Batch{Results: make([]Result, 4)}
	new(Scripts).split(b, []int{3, 0, 2}, []any{int64(7), int64(0)}, nil)
	require.Equal(t, []Result{{Err: ErrAgain}, {}, {Err: ErrAgain}, {Value: int64(7)}}, b.Results)
}
