package codec

import (
	"slices"
	"strings"
)

// parse reads JSON that encoding/json has written or accepted, so it checks nothing.
func parse(text string) *node {
	p := parser{text: text}
	p.count()
	root := &node{}
	p.value(root)
	return root
}

// parser goes over the text twice, so that all the nodes take one allocation.
type parser struct {
	text  string
	at    int
	sizes []int  // of the objects and arrays that are still to be read, in the order in which they begin
	free  []node // as many as they have parts
}

func (p *parser) count() {
	var open []int // indexes of sizes
	total, last := 0, byte(0)
	for ; p.at < len(p.text); p.at++ {
		c := p.text[p.at]
		if c <= ' ' {
			continue
		}
		if c == ',' || opens(last) && !closes(c) {
			p.sizes[open[len(open)-1]]++
			total++
		}
		last = c
		switch {
		case c == '"':
			p.toEndOfString()
		case opens(c):
			open, p.sizes = append(open, len(p.sizes)), append(p.sizes, 0)
		case closes(c):
			open = open[:len(open)-1]
		}
	}
	p.at, p.free = 0, make([]node, total)
}

func (p *parser) value(n *node) {
	first := p.peek()
	if !opens(first) {
		n.text = p.scalar()
		return
	}
	start, size := p.at, p.sizes[0]
	n.parts, p.free, p.sizes = slices.Clip(p.free[:size]), p.free[size:], p.sizes[1:]
	p.at++
	for i := range n.parts {
		if first == '{' {
			n.parts[i].key = p.scalar()
		}
		p.value(&n.parts[i])
	}
	p.peek()
	p.at++
	n.text = p.text[start:p.at]
}

func (p *parser) scalar() string {
	quoted := p.peek() == '"'
	start := p.at
	if quoted {
		p.toEndOfString()
		p.at++
	}
	for !quoted && p.at < len(p.text) && !separates(p.text[p.at]) && !closes(p.text[p.at]) {
		p.at++
	}
	return p.text[start:p.at]
}

// toEndOfString moves from an opening quote to the closing one, which an even number of backslashes precedes.
func (p *parser) toEndOfString() {
	for escaped := true; escaped; {
		p.at += 1 + strings.IndexByte(p.text[p.at+1:], '"')
		escaped = false
		for i := p.at - 1; p.text[i] == '\\'; i-- {
			escaped = !escaped
		}
	}
}

// peek moves to the next value or closing bracket, and returns its first byte.
func (p *parser) peek() byte {
	for separates(p.text[p.at]) {
		p.at++
	}
	return p.text[p.at]
}

func separates(c byte) bool { return c <= ' ' || c == ',' || c == ':' }
func opens(c byte) bool     { return c == '{' || c == '[' }
func closes(c byte) bool    { return c == '}' || c == ']' }
