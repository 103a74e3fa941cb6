package flight

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/script"
)

func TestMemoryDropsTheOldestToStayWithinItsLimit(t *testing.T) {
	var m Memory
	now, record, how := time.Now(), script.Record{Data: strings.Repeat("x", 1<<20)}, &Options{KeepLocal: time.Hour}
	for i := range 200 { // each key twice
		m.put(&entry{key: Key{"f", strconv.Itoa(i / 2)}, record: record, checked: now, ends: now.Add(time.Hour)}, time.Hour, 0)
	}
	for i := range 100 {
		assert.Equal(t, i >= 100-63, m.Get(Key{"f", strconv.Itoa(i)}, how) != nil, i)
	}
}
