package engine

import (
	"sync/atomic"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/splice"
)

// A Budget is an amount that many lines draw on. The zero value has nothing
// drawn.
type Budget struct{ drawn atomic.Int64 }

// Draw takes n, unless that would bring the total over limit.
func (b *Budget) Draw(n, limit int64) bool {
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

// Return gives back what Draw took.
func (b *Budget) Return(n int64) { b.drawn.Add(-n) }

// Spare memory is spent on speed: large buffers and pattern tables. A line that
// finds none left runs without.
const (
	// testMemory is for the lines of one test, and allMemory for all of a
	// server's. Large drawings may use only half of that, so that a few cannot
	// starve many.
	testMemory   = 64 << 20
	allMemory    = 256 << 20
	largeDrawing = 1 << 20

	smallBuffer = 16 << 10
	// largeBuffer is also the largest body that is written in one piece.
	largeBuffer = 256 << 10
)

// Shared is what all the lines of a server, or of a client's run, draw on. The
// zero value is ready.
type Shared struct {
	memory  Budget
	pool    pool
	lending splice.Pool
}

// A purse is one line's drawings on the spare memory.
type purse struct {
	test    *Budget
	shared  *Shared
	streams int
	drawn   int64
	// lacksTable is set if the pattern has to be computed for each frame.
	lacksTable bool
}

func (p *purse) afford(size int) bool {
	n, limit := int64(size), int64(allMemory)
	if n >= largeDrawing {
		limit /= 2
	}
	if !p.test.Draw(n, testMemory) {
		return false
	}
	if !p.shared.memory.Draw(n, limit) {
		p.test.Return(n)
		return false
	}
	p.drawn += n
	return true
}

func (p *purse) affordTable(payload int) bool {
	ok := p.afford(payload + frame.TableOverhead)
	p.lacksTable = p.lacksTable || !ok
	return ok
}

// buffer returns the size for a buffer that is best at wanted, and works at
// smallBuffer. A test of many streams gives each a smaller one.
func (p *purse) buffer(wanted int) int {
	if size := min(wanted, testMemory/2/p.streams); size > smallBuffer && p.afford(size) {
		return size
	}
	return smallBuffer
}

func (p *purse) release() {
	p.test.Return(p.drawn)
	p.shared.memory.Return(p.drawn)
}
