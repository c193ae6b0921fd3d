package flow

import (
	"sync/atomic"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/splice"
)

// A budget is an amount that many lines draw on. The zero value has nothing
// drawn.
type budget struct{ drawn atomic.Int64 }

// draw takes n, unless that would bring the total over limit.
func (b *budget) draw(n, limit int64) bool {
	for {
		drawn := b.drawn.Load()
		if n > limit-drawn {
			return false
		}
		if b.drawn.CompareAndSwap(drawn, drawn+n) {
			return true
		}
	}
}

// giveBack returns what draw took.
func (b *budget) giveBack(n int64) { b.drawn.Add(-n) }

// Spare memory is spent on speed: large buffers and pattern tables. A line that
// finds none left runs without.
const (
	// testMemory is for the lines of one test, and allMemory for all of a
	// server's. Large drawings may use only three quarters of that, so that a few
	// cannot starve many.
	testMemory   = 56 << 20
	allMemory    = 64 << 20
	largeDrawing = 1 << 20

	smallBuffer = 16 << 10
	// LargeBuffer is the best size for one, and the largest body that is written in
	// one piece.
	LargeBuffer = 256 << 10
)

// Memory returns the most that a line's flows hold at a server, if they get no spare memory.
func Memory(spec *measure.Spec) (bytes int64) {
	if spec.Carries(measure.Upload) {
		bytes += smallBuffer
	}
	if spec.Carries(measure.Upload) && spec.Lossy {
		bytes += int64(gapsKept(spec)) * meter.GapSize
	}
	if spec.Carries(measure.Download) {
		bytes += smallBuffer
	}
	if spec.Carries(measure.Download) && spec.Lossy {
		bytes += int64(max(spec.PayloadSize-smallBuffer, 0))
	}
	return bytes
}

// gapsKept shares out the memory for runs of missing frames among a test's streams.
func gapsKept(spec *measure.Spec) int {
	return max(meter.MaxGaps/max(spec.Streams, 1), meter.MaxGaps/16)
}

// Shared is what all the lines of a server, or of a client's run, draw on. The
// zero value is ready.
type Shared struct {
	memory  budget
	pool    pool
	lending splice.Pool
	moved   atomic.Int64 // as in a Group, over all
}

// A Lease is one line's share of the spare memory.
type Lease struct {
	group   *Group
	shared  *Shared
	streams int
	drawn   int64
	// lacksTable is set if the pattern has to be computed for each frame.
	lacksTable bool
}

// NewLease returns an empty Lease for a line of a test with so many streams.
func NewLease(group *Group, shared *Shared, streams int) *Lease {
	return &Lease{group: group, shared: shared, streams: max(streams, 1)}
}

// Count notes payload that the line has moved. The order here and in MovedByOthers keeps
// a test's own from ever showing as another's.
func (l *Lease) Count(payload int64) {
	l.group.moved.Add(payload)
	l.shared.moved.Add(payload)
}

// MovedByOthers returns the payload that the other tests of a server have moved.
func (l *Lease) MovedByOthers() int64 {
	all := l.shared.moved.Load()
	return all - l.group.moved.Load()
}

// MovedSinceFirstLine returns how much of that they have moved since the first call for
// this test.
func (l *Lease) MovedSinceFirstLine(byOthers int64) int64 {
	l.group.othersAtFirst.CompareAndSwap(nil, &byOthers)
	return max(byOthers-*l.group.othersAtFirst.Load(), 0)
}

// Fallback says what the line had to do without, or returns "".
func (l *Lease) Fallback() string {
	if l.lacksTable {
		return "no memory was left for a table of the pattern"
	}
	return ""
}

func (l *Lease) afford(size int) bool {
	n, limit := int64(size), int64(allMemory)
	if n >= largeDrawing {
		limit -= limit / 4
	}
	if !l.group.memory.draw(n, testMemory) {
		return false
	}
	if !l.shared.memory.draw(n, limit) {
		l.group.memory.giveBack(n)
		return false
	}
	l.drawn += n
	return true
}

func (l *Lease) affordTable(payload int) bool {
	ok := l.afford(payload + frame.TableOverhead)
	l.lacksTable = l.lacksTable || !ok
	return ok
}

// Buffer returns the size for a buffer that is best at wanted, and works at
// 16 KiB. A test of many streams gives each a smaller one.
func (l *Lease) Buffer(wanted int) int {
	if size := min(wanted, testMemory/2/l.streams); size > smallBuffer && l.afford(size) {
		return size
	}
	return smallBuffer
}

// Release gives the memory back.
func (l *Lease) Release() {
	l.group.memory.giveBack(l.drawn)
	l.shared.memory.giveBack(l.drawn)
}
