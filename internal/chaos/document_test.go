//go:build unix

package chaos

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/guard/guard"
)

// document is a Value with the things that an encoding is likely to lose.
type document struct {
	Revision int
	Large    int64
	Fraction float64
	When     time.Time
	Text     string
	Bytes    []byte
	Sections map[string][]*document
}

// revision returns the document as it must be after n stores.
func revision(n int) document {
	if n == 0 {
		return document{}
	}
	return document{
		Revision: n, Large: math.MaxInt64 - int64(n), Fraction: 1 / float64(n+2), When: time.Unix(1e9, int64(n)).UTC(),
		Text:     strings.Repeat("库存 <&>\"\\\x00\r\n", 10_000+n),
		Bytes:    []byte{0, 0xff, byte(n)},
		Sections: map[string][]*document{"": {}, "a b": {nil, {Revision: -n}}},
	}
}

// revise stores the next revision of the document. It reports a failure unless
// both Load and WithLock find the present one whole.
func (w *worker) revise() {
	client, giveBack := w.borrow()
	defer giveBack()
	ctx, value := context.Background(), guard.NewValue[document](client, "document")
	loaded, err := value.Load(ctx)
	if err == nil {
		err = value.WithLock(ctx, func(opened *document) error {
			want := revision(loaded.Revision)
			if !reflect.DeepEqual(loaded, want) || !reflect.DeepEqual(*opened, want) {
				return fmt.Errorf("revision %d is not whole", loaded.Revision)
			}
			*opened = revision(loaded.Revision + 1)
			return nil
		})
	}
	if err != nil {
		report(event{Failure: err.Error()})
	}
	report(event{Step: answered, Revision: loaded.Revision})
}
