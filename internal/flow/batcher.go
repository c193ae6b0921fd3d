package flow

import (
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/splice"
)

const (
	// minGather is the body size from which the kernel takes a list of pieces
	// faster than we can copy them together.
	minGather = 8 << 10
	// minLend is the size from which lending pages is faster than copying them.
	minLend = 32 << 10
	// maxGather is the payload of one gathered write. With the headers of
	// large frames, it fits in a lender's pipe.
	maxGather = 896 << 10
	// A batch doubles after a write that took less than quickWrite, and halves
	// after one that took more than slowWrite. On a slow path it stays small, so
	// that control frames and the end of the test do not wait behind it.
	quickWrite = time.Millisecond
	slowWrite  = 4 * time.Millisecond
)

// zeros is only ever read, so its pages are all the kernel's one page of zeros.
var zeros [LargeBuffer]byte

// An outlet is what a batcher needs of its line.
type outlet struct {
	write       func(b []byte, size int) error
	noteWriting func(bytes int)
	gather      func(pieces [][]byte) error // nil if it cannot
	fast        splice.Conn                 // nil unless the line is a bare kernel stream
	maxDatagram int
	batches     bool
	kernelUDP   bool
}

// A batcher lays frames out in the way that suits a line, and writes them.
type batcher struct {
	line    outlet
	spec    *measure.Spec
	group   *Group
	framing Framing
	header  int // its size
	bodies  bodies
	content frame.Content

	batch, max int // frames in one write: now, and at most

	// buf holds whole frames if packs is set, and otherwise a part of one. It is nil
	// if all writes are gathered.
	buf   []byte
	packs bool
	// repeating is set while buf holds the bodies at the start of the pool.
	repeating bool

	// For gathering, which needs bodies that lie ready: zeros, or the pool.
	gathers bool
	lender  splice.Lender // nil if the kernel copies
	headers []byte
	zeros   []byte
	pieces  [][]byte
}

func newBatcher(line outlet, c Config) *batcher {
	b := &batcher{
		line: line, spec: c.Spec, group: c.Lease.group, framing: c.Framing, header: c.Framing.HeaderSize(),
		bodies: newBodies(c), content: c.Payload.Content, batch: 1, max: 1,
	}
	size := c.Spec.PayloadSize
	b.gathers = line.gather != nil && size >= minGather && (b.content == frame.Zeros || b.bodies.pools)
	if !b.gathers || b.content != frame.Zeros {
		b.prepareBuffer(size, c.Lease)
	}
	if b.gathers {
		b.prepareGather(size, &c.Lease.shared.lending)
	}
	return b
}

func (b *batcher) prepareBuffer(size int, lease *Lease) {
	if !b.line.batches {
		// A caller's line gets each frame in one write, if there is the memory.
		if b.line.maxDatagram == 0 && size > smallBuffer {
			size = lease.Buffer(min(size, LargeBuffer))
		}
		b.buf = make([]byte, b.header+size)
		return
	}
	room, stride := lease.Buffer(LargeBuffer), b.header+size
	if b.line.maxDatagram == 0 && stride > room {
		b.buf = make([]byte, b.header+room)
		return
	}
	b.packs, b.max = true, max(room/stride, 1)
	if whole := udp.SegmentsPerMessage(stride); b.line.kernelUDP && b.max > whole {
		b.max -= b.max % whole
	}
	b.buf = make([]byte, b.max*stride)
}

func (b *batcher) prepareGather(size int, lending *splice.Pool) {
	b.max = max(maxGather/size, 1)
	b.headers, b.zeros = make([]byte, b.max*b.header), zeros[:]
	if size >= minLend && b.line.fast != nil {
		if b.lender = b.line.fast.NewLender(lending); b.content == frame.Zeros {
			b.zeros = b.lender.Zeros()
		}
	}
}

// release is for the goroutine that wrote.
func (b *batcher) release() {
	// Go's heap may come to lie where the freed memory was.
	b.zeros, b.pieces = nil, nil
	b.bodies.release()
	if b.lender != nil {
		b.lender.Release()
	}
}

// adapt takes note of a write that succeeded.
func (b *batcher) adapt(frames int, took time.Duration) {
	switch {
	case took > slowWrite:
		b.batch = max(frames/2, 1)
	case took < quickWrite && frames == b.batch:
		b.batch = min(2*b.batch, b.max)
	}
}

// write sends frames that are like f, and advances f.Sequence past them.
func (b *batcher) write(f *Frame, frames int) error {
	poolOffset, repeat := ownBytes, false
	if b.bodies.pools {
		size := frames * (b.header + f.Length)
		if b.gathers {
			size = frames * f.Length // which keeps lent bodies on whole pages
		}
		poolOffset, repeat = b.group.nextBodies(b.spec, &b.bodies.cursor, size, f.Sent, b.packs && b.line.kernelUDP)
	}
	if b.gathers && (poolOffset != ownBytes || b.content == frame.Zeros) {
		return b.gather(f, frames, poolOffset)
	}
	// A batch that was sized for gathering may be more than buf holds.
	for most := max(len(b.buf)/(b.header+f.Length), 1); frames > 0; frames -= most {
		var err error
		if b.packs {
			err = b.pack(f, min(frames, most), poolOffset, repeat)
		} else {
			err = b.piecemeal(f, poolOffset)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// putRun writes the headers of a run, and advances f past it. They tell a receiver that
// verifies where the bodies lie.
func (b *batcher) putRun(headers []byte, stride int, f *Frame, frames, poolOffset int) {
	if f.Shift = 0; poolOffset != ownBytes && b.spec.Verify {
		f.Shift = shiftTo(poolOffset, f.Sequence, b.spec.PayloadSize)
	}
	b.framing.PutRun(headers, stride, f)
	f.Sequence += uint64(frames)
}

// pack puts the frames side by side in one buffer.
func (b *batcher) pack(f *Frame, frames, poolOffset int, repeat bool) error {
	stride := b.header + f.Length
	packed := b.buf[:frames*stride]
	// Bodies can stay put: a short frame goes alone, so no header moves onto one.
	switch {
	case b.content == frame.Zeros, repeat && b.repeating:
	case repeat:
		b.fillEach(b.buf, 0, b.spec.PayloadSize, poolOffset)
	case b.content == frame.Random && !b.spec.Verify:
		// Any random bytes will do, and they come faster in one piece.
		b.bodies.fill(packed, b.bodies.number(f), poolOffset, 0)
	default:
		b.fillEach(packed, b.bodies.number(f), f.Length, poolOffset)
	}
	b.repeating = repeat
	b.putRun(packed, stride, f, frames, poolOffset)
	return b.line.write(packed, stride)
}

// fillEach writes the body of each frame in packed.
func (b *batcher) fillEach(packed []byte, number uint64, size, poolOffset int) {
	stride := b.header + size
	if poolOffset == ownBytes {
		for ; len(packed) > 0; packed, number = packed[stride:], number+1 {
			b.bodies.own.Fill(packed[b.header:stride], number, 0)
		}
		return
	}
	for pooled := b.bodies.window(poolOffset, len(packed)/stride*size); len(packed) > 0; packed = packed[stride:] {
		pooled = pooled[copy(packed[b.header:stride], pooled):]
	}
}

// gather has the kernel collect headers and bodies from where they lie.
func (b *batcher) gather(f *Frame, frames, poolOffset int) error {
	var pooled []byte
	if poolOffset != ownBytes {
		pooled = b.bodies.window(poolOffset, frames*f.Length)
	}
	lends := b.lender != nil && (pooled == nil || b.bodies.memory.Lendable())
	headers := b.headers[:frames*b.header]
	if lends {
		headers = b.lender.Take(len(headers))
	}
	b.pieces = b.pieces[:0]
	bodies, length := frames, f.Length
	if b.header == 0 { // a lender cuts one long piece so that segments come out whole
		bodies, length = 1, frames*length
	}
	for i := range bodies {
		if b.header > 0 {
			b.pieces = append(b.pieces, headers[i*b.header:][:b.header])
		}
		if pooled != nil {
			b.pieces = append(b.pieces, pooled[i*length:][:length])
			continue
		}
		for left := length; left > 0; left -= len(b.zeros) {
			b.pieces = append(b.pieces, b.zeros[:min(left, len(b.zeros))])
		}
	}
	b.putRun(headers, b.header, f, frames, poolOffset)
	defer clear(b.pieces)
	b.line.noteWriting(frames * (b.header + f.Length))
	if lends {
		return b.lender.WriteBuffers(b.pieces)
	}
	return b.line.gather(b.pieces)
}

// piecemeal makes and writes one frame, a buffer at a time.
func (b *batcher) piecemeal(f *Frame, poolOffset int) error {
	number, room := b.bodies.number(f), len(b.buf)-b.header
	for offset, from := 0, 0; offset < f.Length; offset, from = offset+room, b.header {
		end := b.header + min(room, f.Length-offset)
		if b.content != frame.Zeros {
			b.bodies.fill(b.buf[b.header:end], number, poolOffset, offset)
		}
		if offset == 0 {
			b.putRun(b.buf, len(b.buf), f, 1, poolOffset)
		}
		if err := b.line.write(b.buf[from:end], end-from); err != nil {
			return err
		}
	}
	return nil
}
