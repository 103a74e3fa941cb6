package simredis

import (
	"bytes"
	"strconv"
)

// reply is a value in RESP, the protocol of Redis, whose versions 2 and 3 differ in some types.
type reply interface {
	encode(out []byte, resp3 bool) []byte
}

type (
	integer  int64
	bulk     string
	verbatim string // text for people, such as INFO's
	status   string
	failure  string
	null     struct{}
	array    []reply
	pairs    []reply // a map's keys and values in turn
	push     []reply // what a subscriber gets
	several  []reply // no replies or many, for one command
)

const ok = status("OK")

func header(out []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(out, kind), n, 10), "\r\n"...)
}

func line(out []byte, text string) []byte { return append(append(out, text...), "\r\n"...) }

func (r integer) encode(out []byte, _ bool) []byte { return header(out, ':', int64(r)) }
func (r status) encode(out []byte, _ bool) []byte  { return line(append(out, '+'), string(r)) }
func (r failure) encode(out []byte, _ bool) []byte { return line(append(out, '-'), string(r)) }

func (r bulk) encode(out []byte, _ bool) []byte {
	return line(header(out, '$', int64(len(r))), string(r))
}

func (r verbatim) encode(out []byte, resp3 bool) []byte {
	if !resp3 {
		return bulk(r).encode(out, resp3)
	}
	const format = "txt:"
	return line(append(header(out, '=', int64(len(format)+len(r))), format...), string(r))
}

func (null) encode(out []byte, resp3 bool) []byte {
	if resp3 {
		return line(out, "_")
	}
	return line(out, "$-1")
}

func (r array) encode(out []byte, resp3 bool) []byte {
	return several(r).encode(header(out, '*', int64(len(r))), resp3)
}

func (r pairs) encode(out []byte, resp3 bool) []byte {
	if !resp3 {
		return array(r).encode(out, resp3)
	}
	return several(r).encode(header(out, '%', int64(len(r)/2)), resp3)
}

func (r push) encode(out []byte, resp3 bool) []byte {
	if !resp3 {
		return array(r).encode(out, resp3)
	}
	return several(r).encode(header(out, '>', int64(len(r))), resp3)
}

func (r several) encode(out []byte, resp3 bool) []byte {
	for _, item := range r {
		out = item.encode(out, resp3)
	}
	return out
}

func bulks(texts ...string) array {
	out := make(array, len(texts))
	for i, text := range texts {
		out[i] = bulk(text)
	}
	return out
}

func oneIf(condition bool) integer {
	if condition {
		return 1
	}
	return 0
}

// parseCommand returns the first command in data and what follows it, or no
// arguments if it has not all arrived.
func parseCommand(data []byte) (args []string, rest []byte) {
	count, rest, found := parseLength(data)
	if !found {
		return nil, data
	}
	args = make([]string, count)
	for i := range args {
		size, body, found := parseLength(rest)
		if !found || len(body) < size+2 {
			return nil, data
		}
		args[i], rest = string(body[:size]), body[size+2:]
	}
	return args, rest
}

func parseLength(data []byte) (n int, rest []byte, found bool) {
	end := bytes.IndexByte(data, '\n')
	if end < 0 {
		return 0, data, false
	}
	for _, digit := range data[1 : end-1] {
		n = n*10 + int(digit-'0')
	}
	return n, data[end+1:], true
}
