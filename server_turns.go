package speedtest

import (
	"net/netip"

	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/extension"
)

// A testKey names the test that a line belongs to. Plain lines have no test id, so
// those from one address are taken to fill one test after another.
type testKey struct {
	id              uint64
	address         netip.Prefix
	streams, serial int
}

// A sharedTest is a test that has lines at a server.
type sharedTest struct {
	*engine.Group
	key           testKey
	joined, lines int // ever, and now
	loading       int // lines that hold a turn
}

// tests are those that a server has lines of. The admission's lock guards them.
type tests struct {
	byKey   map[testKey]*sharedTest
	loading int   // tests that hold a turn
	ended   int64 // the payload that those which have left moved
}

// join adds a line to its test. A line that carries load needs the test to have a turn.
func (t *tests) join(p *place, params *engine.Params, address netip.Prefix, maxTests int) error {
	key := testKey{id: params.TestID}
	if key.id == 0 {
		key.address, key.streams = address, params.Streams
		for t.byKey[key] != nil && t.byKey[key].joined == key.streams {
			key.serial++
		}
	}
	test := t.byKey[key]
	if test == nil {
		test = &sharedTest{Group: engine.NewGroup(), key: key}
	}
	if !params.Probe {
		if test.loading == 0 {
			if maxTests > 0 && t.loading >= maxTests {
				return engine.Fail(extension.Busy, "it is running its limit of tests at once, which is %d", maxTests)
			}
			t.loading++
		}
		test.loading++
	}
	test.joined, test.lines = test.joined+1, test.lines+1
	t.byKey[key], p.test, p.hasTurn = test, test, !params.Probe
	return nil
}

// endTurn notes that a line carries no more load.
func (t *tests) endTurn(p *place) {
	if !p.hasTurn {
		return
	}
	p.hasTurn = false
	if p.test.loading--; p.test.loading == 0 {
		t.loading--
	}
}

func (t *tests) leave(p *place) {
	if p.test == nil {
		return
	}
	t.endTurn(p)
	if p.test.lines--; p.test.lines == 0 {
		t.ended += p.test.Moved()
		delete(t.byKey, p.test.key)
	}
	p.test = nil
}

// movedByOthers returns the payload that all other tests have moved.
func (t *tests) movedByOthers(own *sharedTest) int64 {
	moved := t.ended
	for _, test := range t.byKey {
		if test != own {
			moved += test.Moved()
		}
	}
	return moved
}
