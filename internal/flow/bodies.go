package flow

import (
	"bytes"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
)

// Making new random bytes costs more than sending them does, so a test that is
// fast enough to notice takes them from the pool. Rates are in bytes per second,
// over all of a test's streams since it began.
const (
	poolRate = 2e9 / 8
	// A path's buffers fill at the speed of memory, however slow it is. So the rate
	// leaves out this much for each stream, up to maxBuffered in all.
	streamBuffered = 16 << 20
	maxBuffered    = 256 << 20
	// Over repeatRate, even a copy from the pool would slow a kernel datagram
	// socket, so each of its writes has the same bodies.
	repeatRate = 10e9 / 8
)

// A bodies makes or checks the bodies of one flow.
type bodies struct {
	own *frame.Payload
	// salt and warmupSalt are added to a frame's number, so that its own bytes are
	// not also those of another test or phase.
	salt, warmupSalt uint64
	pools            bool // a sender may use the pool
	cursor           cursor
	poolUse
}

func newBodies(c Config) bodies {
	spec, table, direction := c.Spec, 0, frame.Upload
	if c.Payload.Content == frame.Pattern && c.Lease.affordTable(spec.PayloadSize) {
		table = spec.PayloadSize
	}
	if c.Direction == measure.Download {
		direction = frame.Download
	}
	b := bodies{own: frame.NewPayload(c.Payload.Content, uint32(spec.Stream), direction, table), poolUse: poolUse{pool: &c.Lease.shared.pool}}
	if c.Payload.Content == frame.Random && c.Payload.Salted {
		b.salt, b.warmupSalt, b.pools = spec.TestID, spec.TestID+1<<63, spec.Pooled
	}
	return b
}

// number returns what a frame's own bytes are made from.
func (b *bodies) number(f *Frame) uint64 {
	if f.Warmup {
		return f.Sequence + b.warmupSalt
	}
	return f.Sequence + b.salt
}

// fill writes to dst the part, from offset on, of a body that begins at poolOffset.
func (b *bodies) fill(dst []byte, number uint64, poolOffset, offset int) {
	if poolOffset == ownBytes {
		b.own.Fill(dst, number, offset)
		return
	}
	copy(dst, b.window(poolOffset+offset, len(dst)))
}

// mismatch compares piece with what fill would write. It returns the index of the
// first wrong byte, or -1.
func (b *bodies) mismatch(piece []byte, number uint64, poolOffset, offset int) int {
	if poolOffset == ownBytes {
		return b.own.Mismatch(piece, number, offset)
	}
	if poolOffset+offset+len(piece) > poolSize {
		return 0
	}
	if bytes.Equal(piece, b.window(poolOffset+offset, len(piece))) {
		return -1
	}
	return poolBytes().Mismatch(piece, 0, poolOffset+offset)
}

// nextBodies says where the bodies of a write of size bytes come from: their offset
// in the pool or ownBytes, and whether they may be those of the write before.
func (g *Group) nextBodies(spec *measure.Spec, c *cursor, size int, now time.Duration, kernelDatagrams bool) (poolOffset int, repeat bool) {
	g.sendingSince.Offer(now)
	before := g.offered.Add(int64(size)) - int64(size)
	carried := float64(before - min(int64(spec.Streams)*streamBuffered, maxBuffered))
	switch seconds := max(now-g.sendingSince.Get(), 0).Seconds(); {
	case carried <= poolRate*seconds:
		return ownBytes, false
	case kernelDatagrams && carried > repeatRate*seconds:
		return 0, true
	}
	return g.lanes.next(spec, c, size, before), false
}
