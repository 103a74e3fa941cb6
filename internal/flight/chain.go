package flight

import (
	"reflect"
	"strconv"
	"strings"

	"github.com/guard/guard/internal/script"
)

const (
	maxErrorText = 64 << 10

	// What a chain lists. A sentinel has a short message, and the errors around it may have long ones.
	maxChainErrors = 64
	maxChainText   = 1 << 10
)

// failed returns the record of a run that ended with err. Its chain has a line for each
// error that err wraps, with its type and its message.
func (j *Job[T]) failed(err error) script.Record {
	var chain strings.Builder
	message := err.Error()
	for queue, n := []error{err}, 0; n < min(len(queue), maxChainErrors); n++ {
		if isNil(queue[n]) {
			continue
		}
		if text := queue[n].Error(); len(text) <= maxChainText {
			chain.WriteString(typeOf(queue[n]) + strconv.Quote(text) + "\n")
		}
		chain.WriteString(j.Chain(queue[n]))
		switch e := queue[n].(type) { //nolint:errorlint // it walks the chain itself
		case interface{ Unwrap() error }:
			queue = append(queue, e.Unwrap())
		case interface{ Unwrap() []error }:
			queue = append(queue, e.Unwrap()...)
		}
	}
	return script.Record{Found: true, Failed: true, Data: message[:min(len(message), maxErrorText)], Chain: chain.String()}
}

// isNil also finds a nil pointer, which fmt.Errorf will wrap although its methods may panic.
func isNil(err error) bool {
	v := reflect.ValueOf(err)
	return err == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// InChain reports whether a chain lists an error of target's type and message.
func InChain(chain string, target error) bool {
	targetType := typeOf(target)
	for line := range strings.Lines(chain) {
		if text, sameType := strings.CutPrefix(line, targetType); sameType && text == strconv.Quote(target.Error())+"\n" {
			return true
		}
	}
	return false
}

// typeOf names a type with its import path, since two packages may have one name.
func typeOf(err error) string {
	t := reflect.TypeOf(err)
	named := t
	if t.Kind() == reflect.Pointer {
		named = t.Elem()
	}
	return strconv.Quote(named.PkgPath()+" "+t.String()) + " "
}
