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
	// Full is closed once every stream of a plain test has come. Our own clients open
	// all their lines before any ends.
	Full chan struct{}

	key      testKey
	client   Client // of its first line
	unproven bool   // as that line was
	all      *tests
	came     map[int]bool // the streams of a plain test
	lines    int
	probes   Cost // of its line for probes, if it has had one
	turns    int  // lines that carry load now
	outcome  Outcome
	records  map[int]measure.Line // by stream, which bounds them
}

// An Outcome is what the lines of a test have left behind.
type Outcome struct {
	Start time.Time
	// Spec and Lines are those of its load, or of its probes if it asked for none. ProbesErr
	// is the failure of probes beside a load.
	Spec      *measure.Spec
	Lines     []measure.Line
	ProbesErr error
}

// A testKey names a test. Plain lines have no test id, so each joins the oldest
// test of its client that lacks its stream.
type testKey struct {
	id      uint64
	client  Client
	streams int
}

// tests are those that a server has lines of.
type tests struct {
	byKey    map[testKey][]*Test
	withTurn int // tests that carry load now
}

func (all *tests) join(spec *measure.Spec, client Client, unproven bool) *Test {
	key := testKey{id: spec.TestID}
	if spec.Plain {
		key.client, key.streams = client, spec.Streams
	}
	if all.byKey == nil {
		all.byKey = map[testKey][]*Test{}
	}
	i := slices.IndexFunc(all.byKey[key], func(t *Test) bool { return !t.came[spec.Stream] })
	if i < 0 {
		i = len(all.byKey[key])
		all.byKey[key] = append(all.byKey[key], &Test{
			Group: flow.NewGroup(), Full: make(chan struct{}), key: key, client: client, unproven: unproven, all: all,
			came: map[int]bool{}, outcome: Outcome{Start: time.Now()}, records: map[int]measure.Line{},
		})
	}
	t := all.byKey[key][i]
	if t.lines++; spec.Plain {
		if t.came[spec.Stream] = true; len(t.came) == spec.Streams {
			close(t.Full)
		}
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
	if all.byKey[t.key] = slices.DeleteFunc(all.byKey[t.key], func(other *Test) bool { return other == t }); len(all.byKey[t.key]) == 0 {
		delete(all.byKey, t.key)
	}
	if t.outcome.Spec == nil {
		return nil
	}
	t.outcome.Lines = slices.SortedFunc(maps.Values(t.records), func(a, b measure.Line) int { return cmp.Compare(a.Stream, b.Stream) })
	return &t.outcome
}

func (t *Test) keep(spec *measure.Spec, record *measure.Line) {
	o := &t.outcome
	if spec.Workload == measure.Probes && (spec.LoadFollows || o.Spec != nil) {
		o.ProbesErr = record.Err
		return
	}
	o.Spec, t.records[record.Stream] = spec, *record
}
