package admit

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
)

const both = measure.Upload | measure.Download

// newTable has a budget of 8 MiB, 8 MiB and 800, of which one client may have 7 MiB, 7 MiB and 700.
func newTable() *Table {
	return &Table{Limits: Limits{MaxDuration: time.Hour, MaxLines: 1000, MaxLinesPerAddress: 1000, Budget: Cost{8 << 20, 8 << 20, 800}}}
}

func specOf(streams int, directions measure.Direction) *measure.Spec {
	return &measure.Spec{TestID: 1, Streams: streams, Directions: directions, PayloadSize: 1000, Options: measure.Options{Interval: time.Second}}
}

// start brings a line as far as running, and returns the first error on the way.
func start(table *Table, client string, spec *measure.Spec, cost Cost, unproven bool) (*Slot, error) {
	s, err := table.Arrive(ClientAt(client), unproven, func(error) {})
	if err == nil {
		_, err = s.Admit(spec, cost, unproven)
	}
	if err == nil {
		err = s.Claim()
	}
	return s, err
}

func mustStart(t *testing.T, table *Table, client string, cost Cost) *Slot {
	t.Helper()
	s, err := start(table, client, specOf(1, measure.Upload), cost, false)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func expect(t *testing.T, err error, code measure.Code, says string) {
	t.Helper()
	if err == nil || measure.CodeOf(err) != code || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want code %d and %q", err, code, says)
	}
}

func TestSlotsGiveBackAllThatTheyTook(t *testing.T) {
	for seed := range uint64(100) {
		random, table := rand.New(rand.NewPCG(seed, 0)), newTable()
		table.Limits.MaxTests, table.Limits.MaxLines, table.Limits.MaxLinesPerAddress = random.IntN(3), 12, 8
		table.Trusted = []netip.Prefix{netip.MustParsePrefix("192.0.2.1/32")}
		coin := func() bool { return random.IntN(2) == 0 }
		client := func() Client {
			return ClientAt([]string{"192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2", "name"}[random.IntN(5)])
		}
		cost := func() Cost { return Cost{random.Int64N(2 << 20), random.Int64N(2 << 20), random.Int64N(200)} }
		var slots []*Slot
		leave := func(i int) {
			var record *measure.Line
			if s := slots[i]; s.test != nil && coin() {
				record = &measure.Line{Stream: s.spec.Stream}
			}
			slots[i].Leave(record)
			slots = slices.Delete(slots, i, i+1)
		}
		asked, admitted := map[*Slot]bool{}, map[*Slot]bool{}
		for range 500 {
			if len(slots) == 0 || random.IntN(5) == 0 {
				s, _ := table.Arrive(client(), coin(), func(error) {})
				slots = append(slots, s)
			}
			i := random.IntN(len(slots))
			switch s, step := slots[i], random.IntN(8); {
			case step == 0:
				leave(i)
			case !asked[s]:
				spec := specOf(3, measure.Direction(1+random.IntN(3)))
				spec.Stream, spec.TestID = random.IntN(3), random.Uint64N(4)
				if spec.Plain = spec.TestID == 0; !spec.Plain && coin() {
					spec.Workload, spec.Stream, spec.Streams, spec.LoadFollows = measure.Probes, 0, 1, coin()
				}
				unproven := s.unproven && spec.Plain
				_, err := s.Admit(spec, cost(), unproven)
				if asked[s], admitted[s] = true, err == nil && random.IntN(8) > 0; !admitted[s] {
					s.Refuse(unproven)
				}
			case !admitted[s]:
			case step == 1:
				_ = s.Claim()
			case step == 2:
				_ = s.Grow(cost())
			case step == 3:
				_ = s.Grow(Cost{Buffers: -cost().Buffers})
			case step == 4:
				_ = s.Move(client())
			case step == 5:
				_ = s.SetSilent(coin())
			case step == 6:
				s.Finish(int(cost().Buffers))
			}
			// Memory is left out, since records are kept without asking.
			if proven, most := table.spent.aheadOf(false), table.Limits.Budget; proven.Buffers > most.Buffers || proven.Reports > most.Reports ||
				slices.ContainsFunc(slots, func(s *Slot) bool { return s.cost.Buffers < 0 }) {
				t.Fatalf("seed %d: a cost is negative, or %+v is over the budget", seed, proven)
			}
		}
		for len(slots) > 0 {
			leave(0)
		}
		if table.spent != (spending{}) || table.running != (tally{}) || slices.ContainsFunc([]int{
			len(table.spentBy), len(table.byClient), len(table.tests.byKey), table.tests.withTurn,
			table.waiting.Len(), table.unproven.Len(), table.strangers, table.evicted, table.reporting,
		}, func(n int) bool { return n != 0 }) {
			t.Fatalf("seed %d left %+v", seed, table)
		}
	}
}

func TestALineCannotMoveToAnAddressThatHasSpentItsShare(t *testing.T) {
	table := newTable()
	mustStart(t, table, "full", Cost{Memory: 7 << 20})
	s := mustStart(t, table, "first", Cost{Memory: 1 << 20})
	if err := s.Move(ClientAt("second")); err != nil {
		t.Error(err)
	}
	expect(t, s.Move(ClientAt("full")), measure.Busy, "this address is at its limit on memory")
}

func TestAReportingLineKeepsItsMemoryAndWhatIsQueued(t *testing.T) {
	table := newTable()
	s := mustStart(t, table, "a", Cost{1000, 1 << 20, 10})
	for _, queued := range []int{5000, 0} {
		if s.Finish(MinSocketBuffer + queued); table.spent.all != (Cost{1000, int64(queued), 0}) || table.Running() != 0 {
			t.Errorf("with %d queued, it holds %+v", queued, table.spent.all)
		}
	}
}

func TestARecordCostsMemoryUntilItsTestEnds(t *testing.T) {
	table := newTable()
	first, last := mustStart(t, table, "a", Cost{}), mustStart(t, table, "a", Cost{})
	if first.Leave(new(measure.Line)); table.spent.all.Memory != 4<<10 {
		t.Errorf("a record costs %+v", table.spent.all)
	}
	if outcome := last.Leave(nil); len(outcome.Lines) != 1 || table.spent.all.Memory != 0 {
		t.Errorf("%d records came back, and left %+v", len(outcome.Lines), table.spent.all)
	}
}

func TestUnprovenLinesSpendApart(t *testing.T) {
	table, spec, share := newTable(), specOf(1, measure.Upload), Cost{7 << 20, 7 << 20, 700}
	if _, err := start(table, "a", spec, share, true); err != nil {
		t.Fatal(err)
	}
	mustStart(t, table, "a", share)
	_, err := start(table, "b", spec, Cost{Memory: 1}, true)
	expect(t, err, measure.Busy, "other tests")

	table = newTable()
	table.Limits.Budget.Memory, spec.Lossy, spec.Plain = 1<<30, true, true
	var last *Slot
	for range maxUnproven {
		if last, err = start(table, "a", spec, CostOf(spec, Kind{Shared: true}), true); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, last.Grow(Cost{Memory: 1}), measure.Busy, "unproven")
}

func TestWhatALineCosts(t *testing.T) {
	const bare = 48<<10 + 16<<10
	for name, c := range map[string]struct {
		directions measure.Direction
		buffer     int
		kind       Kind
		want       Cost
	}{
		"no socket":                    {measure.Upload, 0, Kind{}, Cost{bare, 0, 1}},
		"a stream socket":              {measure.Upload, 0, Kind{StreamSocket: true}, Cost{bare + 128<<10, 0, 1}},
		"a layer":                      {measure.Upload, 0, Kind{Layered: true, ReadBuffer: 1000}, Cost{bare + 64<<10 + 1000, 0, 1}},
		"a buffer":                     {measure.Download, 1000, Kind{StreamSocket: true}, Cost{bare + 128<<10, 2000, 1}},
		"a buffer each way":            {both, 1000, Kind{StreamSocket: true}, Cost{bare + 144<<10, 4000, 1}},
		"a shared socket's":            {measure.Upload, 1000, Kind{Shared: true}, Cost{bare, 0, 1}},
		"more than any socket has":     {both, math.MaxInt, Kind{StreamSocket: true}, Cost{bare + 144<<10, 1<<32 - 4, 1}},
		"probes that are sure to come": {measure.Upload, 0, Kind{Probes: 100}, Cost{bare, 0, 101}},
	} {
		spec := specOf(1, c.directions)
		if spec.SocketBuffer = c.buffer; CostOf(spec, c.kind) != c.want {
			t.Errorf("%s: %+v, want %+v", name, CostOf(spec, c.kind), c.want)
		}
	}
}

func TestATestIsRefusedTogetherWithItsProbes(t *testing.T) {
	for says, cost := range map[string]Cost{"1 stream and a line for probes would take": {Memory: 4 << 20}, "would make 800 reports": {Reports: 400}} {
		table, probes := newTable(), specOf(1, measure.Upload)
		probes.Workload = measure.Probes
		if _, err := start(table, "a", probes, cost, false); err != nil {
			t.Fatal(err)
		}
		_, err := start(table, "a", specOf(1, measure.Upload), cost, false)
		expect(t, err, measure.Refused, says)
	}
}

func TestManyStreamsShareTheBuffersEvenly(t *testing.T) {
	for spec, want := range map[*measure.Spec]int{
		specOf(16, both):           math.MaxInt32,
		specOf(28, measure.Upload): MinSocketBuffer + 256<<10,
		specOf(28, both):           MinSocketBuffer + 128<<10,
	} {
		if got := newTable().Limits.MostBuffer(spec); got != want {
			t.Errorf("%d streams in directions %d: %d, want %d", spec.Streams, spec.Directions, got, want)
		}
	}
}

func TestABufferIsOfUseOnlyForWhatItCarries(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*measure.Spec)
		up, down int
	}{
		"an upload":            {func(*measure.Spec) {}, math.MaxInt32, 0},
		"a paced download":     {func(s *measure.Spec) { s.Directions, s.Rate = measure.Download, 8000 }, 0, 2000},
		"a long round trip":    {func(s *measure.Spec) { s.Rate, s.RTT = 8000, 2*time.Second }, 8000, 0},
		"the highest rate":     {func(s *measure.Spec) { s.Rate = math.MaxUint64 }, math.MaxInt32, 0},
		"a ping":               {func(s *measure.Spec) { s.Workload = measure.Probes }, math.MaxInt32, math.MaxInt32},
		"probes beside a load": {func(s *measure.Spec) { s.Workload, s.LoadFollows = measure.Probes, true }, 0, 0},
	} {
		spec := specOf(1, measure.Upload)
		c.change(spec)
		if up, down := UsefulBuffer(spec, measure.Upload), UsefulBuffer(spec, measure.Download); up != c.up || down != c.down {
			t.Errorf("%s: %d up and %d down", name, up, down)
		}
	}
}
