package netsim

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// A kind is what runs on a link. Its value is for messages.
type kind string

const (
	streamKind   kind = "a stream line"
	datagramKind kind = "a datagram line"
	modelKind    kind = "a Model"
)

// check returns an error that names the first setting that k would ignore.
func (k kind) check(l Link) error {
	stream, model := k == streamKind, k == modelKind
	for _, field := range []struct {
		name    string
		ignored bool
	}{
		{"Duplicate", stream && l.Duplicate != 0},
		{"Outage", model && l.Outage == OutageUnreachable},
		{"MTU", stream && l.MTU != 0},
		{"MTUPolicy", stream && l.MTUPolicy != MTUDeclared || model && l.MTUPolicy == MTURefused},
		{"SendBuffer", !stream && l.SendBuffer != 0},
		{"Window", model && l.Window != 0},
		{"Script", stream && l.Script != nil},
		{"Observe", stream && l.Observe != nil},
	} {
		if field.ignored {
			return fmt.Errorf("%s has a setting with no effect on %s", field.name, k)
		}
	}
	return nil
}

// A line is what a Path keeps of a line until all its ends have closed.
type line struct {
	number int
	kind   kind
	err    error // a setting that it would ignore; its reads and writes fail
	ends   int   // that are open

	follow func(now time.Time) // if set, called when the links have changed
	rebind func()
}

func (p *Path) newLine(k kind) *line {
	l := &line{number: p.lines, kind: k, err: p.config.check(k.check)}
	p.lines++
	if l.err == nil {
		p.open[l.number] = l
	}
	return l
}

func (s *socket) join(l *line) {
	s.line = l
	l.ends++
}

func (p *Path) closeEnd(l *line) {
	if l.ends--; l.ends == 0 {
		delete(p.open, l.number)
	}
}

// openLines returns them oldest first, so that a change repeats exactly.
func (p *Path) openLines() []*line {
	return slices.SortedFunc(maps.Values(p.open), func(a, b *line) int { return a.number - b.number })
}
