package flow

import (
	"sync"

	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// poolLap is longer than the window of a stream compressor, which is 8 MiB at most
	// (RFC 9659).
	poolLap = 9 << 20
	// poolGrain is the unit in which lanes notes what has been sent.
	poolGrain = 32 << 10
)

// lanes deals out the pool to a test's senders. No bytes recur within a lap of one
// stream, and few within a lap of all the streams together.
type lanes struct {
	mu sync.Mutex
	// freeAt gives the test's count of bytes from which each grain may be sent again.
	freeAt []int64
}

// A cursor is one sender's place in the pool.
type cursor struct {
	offset int
	// credit is how far it may step ahead. Each byte sent earns four, up to maxCredit,
	// so a round of the pool always has more than a lap of its own bytes.
	credit int
}

const maxCredit = 16 << 20

// next returns where a sender's write of size bytes begins, given the bytes that the
// whole test has sent.
func (l *lanes) next(spec *measure.Spec, c *cursor, size int, sent int64) (offset int) {
	// A write that begins within the lap may end beyond it.
	width := poolLap + (max(spec.PayloadSize, maxGather)+poolChunk-1)/poolChunk*poolChunk
	if spec.Streams <= poolSize/width {
		// Each stream goes round a lane of its own, which stays in the cache.
		offset, c.offset = spec.Stream*width+c.offset, (c.offset+size)%poolLap
		return offset
	}
	// Each goes round the whole pool, and steps over what others have just sent. They
	// start apart, and a step leaves a gap, or they would soon go round as one.
	const grains = poolSize / poolGrain
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.freeAt == nil {
		l.freeAt = make([]int64, grains)
	}
	if c.offset == 0 {
		*c = cursor{grains * spec.Stream / spec.Streams * poolGrain, maxCredit}
	}
	offset, c.credit = c.offset, min(c.credit+4*size, maxCredit)
	for grain := (offset + poolGrain - 1) / poolGrain; ; grain++ {
		if offset+size > poolSize {
			offset, grain = 0, 0
		}
		if grain*poolGrain >= offset+size {
			break
		}
		if past := grain + 1 + poolLap/poolGrain/spec.Streams; l.freeAt[grain] > sent && past*poolGrain-offset <= c.credit {
			c.credit -= past*poolGrain - offset
			offset, grain = past*poolGrain, past-1
		}
	}
	for grain := offset / poolGrain; grain*poolGrain < offset+size; grain++ {
		l.freeAt[grain] = sent + int64(size) + poolLap
	}
	c.offset = offset + size
	return offset
}
