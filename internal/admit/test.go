package admit

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
)

// A Test is all the lines that a client opens for one run. The table's lock guards it.
type Test struct {
	Group *flow.Group
	// Full is closed once it has had as many lines as it has streams.
	Full chan struct{}

	key           testKey
	all           *tests
	joined, lines int // ever, and now
	turns         int // lines that carry load now
	outcome       Outcome
	records       map[int]measure.Line // by stream, which bounds them
}

// An Outcome is what the lines of a test have left behind.
type Outcome struct {
	Start time.Time
	// Spec and Lines are those of its load, or of its probes if it had none. ProbesErr
	// is the failure of probes beside a load.
	Spec      *measure.Spec
	Lines     []measure.Line
	ProbesErr error
}

// A testKey names a test. Plain lines have no test id, so those of one client are
// taken to fill one test after another.
type testKey struct {
	id              uint64
	client          Client
	streams, serial int
}

// tests are those that a server has lines of.
type tests struct {
	byKey    map[testKey]*Test
	withTurn int   // tests that carry load now
	ended    int64 // the payload that those which have left moved
}

func (all *tests) join(spec *measure.Spec, client Client) *Test {
	key := testKey{id: spec.TestID}
	if key.id == 0 {
		key.client, key.streams = client, spec.Streams
		for all.byKey[key] != nil && all.byKey[key].joined == key.streams {
			key.serial++
		}
	}
	if all.byKey == nil {
		all.byKey = map[testKey]*Test{}
	}
	t := all.byKey[key]
	if t == nil {
		t = &Test{Group: flow.NewGroup(), Full: make(chan struct{}), key: key, all: all, outcome: Outcome{Start: time.Now()}, records: map[int]measure.Line{}}
		all.byKey[key] = t
	}
	if t.joined, t.lines = t.joined+1, t.lines+1; t.joined == key.streams || t.joined == 1 && key.id != 0 {
		close(t.Full) // our own clients open every line before any ends
	}
	return t
}

// countTurn notes that a line has begun to run, or has stopped.
func (t *Test) countTurn(spec *measure.Spec, n int) {
	if !spec.Loads() {
		return
	}
	if t.turns += n; t.turns == max(n, 0) {
		t.all.withTurn += n
	}
}

func (all *tests) leave(t *Test, spec *measure.Spec, record *measure.Line) *Outcome {
	if record != nil {
		t.keep(spec, record)
	}
	if t.lines--; t.lines > 0 {
		return nil
	}
	all.ended += t.Group.Moved()
	if delete(all.byKey, t.key); t.outcome.Spec == nil {
		return nil
	}
	t.outcome.Lines = slices.SortedFunc(maps.Values(t.records), func(a, b measure.Line) int { return cmp.Compare(a.Stream, b.Stream) })
	return &t.outcome
}

func (t *Test) keep(spec *measure.Spec, record *measure.Line) {
	o := &t.outcome
	if spec.Workload == measure.Probes {
		if o.ProbesErr = record.Err; o.Spec != nil {
			return
		}
	}
	o.Spec, t.records[record.Stream] = spec, *record
}

func (all *tests) movedByOthers(own *Test) int64 {
	moved := all.ended
	for _, t := range all.byKey {
		if t != own {
			moved += t.Group.Moved()
		}
	}
	return moved
}
