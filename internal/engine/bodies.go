package engine

import (
	"bytes"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
)

// Making new random bytes costs more than sending them does, so a test that is
// fast enough to notice takes them from the pool. Rates are in bytes per second,
// over all of a test's streams since it began.
const (
	poolRate = 2e9 / 8
	// Each stream goes round a lane of the pool, and streams share lanes only if
	// there are too few. A lap is longer than the window of a stream compressor,
	// which is 8 MiB at most (RFC 9659).
	poolLap  = 9 << 20
	maxLanes = extension.PoolSize / poolLap
	// A path's buffers fill at the speed of memory, however slow it is. So the rate
	// leaves out this much for each stream, up to maxBuffered in all.
	streamBuffered = 16 << 20
	maxBuffered    = 256 << 20
	// Over repeatRate, even a copy from the pool would slow a kernel datagram
	// socket, so each of its writes has the same bodies.
	repeatRate = 10e9 / 8
)

// ownBytes stands for an offset in the pool where a body is the frame's own.
const ownBytes = -1

// A bodies makes or checks the DATA bodies of one direction of one line.
type bodies struct {
	own *frame.Payload
	// salt and warmupSalt are added to a frame's number, so that its own bytes are
	// not also those of another test or phase.
	salt, warmupSalt uint64
	pools            bool // a sender may use the pool
	poolLease
}

func newBodies(p *Params, content frame.Content, direction frame.Flags, purse *purse) bodies {
	table := 0
	if content == frame.Pattern && purse.affordTable(p.PayloadSize) {
		table = p.PayloadSize
	}
	b := bodies{own: frame.NewPayload(content, uint32(p.Stream), direction, table), poolLease: poolLease{pool: &purse.shared.pool}}
	if content == frame.Random && (p.peerSalts || !p.Has(frame.Verify)) {
		b.salt, b.warmupSalt, b.pools = p.TestID, p.TestID+1<<63, p.Pooled
	}
	return b
}

// number returns what a frame's own bytes are made from.
func (b *bodies) number(sequence uint64, warmup bool) uint64 {
	if warmup {
		return sequence + b.warmupSalt
	}
	return sequence + b.salt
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
	if poolOffset+offset+len(piece) > extension.PoolSize {
		return 0
	}
	if bytes.Equal(piece, b.window(poolOffset+offset, len(piece))) {
		return -1
	}
	return poolBytes().Mismatch(piece, 0, poolOffset+offset)
}

// nextBodies says where the bodies of a write of size bytes come from: their offset
// in the pool or ownBytes, and whether they may be those of the write before.
func (g *Group) nextBodies(p *Params, size int, now time.Duration, kernelDatagrams bool) (poolOffset int, repeat bool) {
	g.sendingSince.offer(now)
	before := g.offered.Add(int64(size)) - int64(size)
	carried := float64(before - min(int64(p.Streams)*streamBuffered, maxBuffered))
	switch seconds := max(now-g.sendingSince.get(), 0).Seconds(); {
	case carried <= poolRate*seconds:
		return ownBytes, false
	case kernelDatagrams && carried > repeatRate*seconds:
		return 0, true
	}
	// A write that begins within the lap may end beyond it.
	width := poolLap + (max(p.PayloadSize, maxGather)+poolChunk-1)/poolChunk*poolChunk
	lane := p.Stream % (extension.PoolSize / width)
	return lane*width + int((g.lanes[lane].Add(int64(size))-int64(size))%poolLap), false
}
