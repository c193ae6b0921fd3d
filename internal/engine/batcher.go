package engine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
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
var zeros [largeBuffer]byte

// A batcher lays DATA frames out in the way that suits a link, and writes them.
type batcher struct {
	link    *Link
	params  *Params
	group   *Group
	bodies  bodies
	content frame.Content
	wrote   bool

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

func newBatcher(l *Link, p *Params, group *Group, content frame.Content, direction frame.Flags, purse *purse) *batcher {
	size, stride := p.PayloadSize, frame.HeaderSize+p.PayloadSize
	b := &batcher{link: l, params: p, group: group, content: content, bodies: newBodies(p, content, direction, purse), batch: 1, max: 1}
	b.gathers = l.fast != nil && size >= minGather && (content == frame.Zeros || b.bodies.pools)
	if !b.gathers || content != frame.Zeros {
		b.prepareBuffer(size, stride, purse)
	}
	if b.gathers {
		b.prepareGather(size, &purse.shared.lending)
	}
	return b
}

func (b *batcher) prepareBuffer(size, stride int, purse *purse) {
	if !b.link.batches {
		// A caller's line gets each frame in one write.
		b.buf = make([]byte, frame.HeaderSize+min(size, largeBuffer))
		return
	}
	room := purse.buffer(largeBuffer)
	if b.link.MaxDatagram == 0 && stride > room {
		b.buf = make([]byte, frame.HeaderSize+room)
		return
	}
	b.packs, b.max = true, max(room/stride, 1)
	if whole := udp.SegmentsPerMessage(stride); b.link.udp != nil && b.max > whole {
		b.max -= b.max % whole
	}
	b.buf = make([]byte, b.max*stride)
}

func (b *batcher) prepareGather(size int, lending *splice.Pool) {
	b.max = max(maxGather/size, 1)
	b.headers, b.zeros = make([]byte, b.max*frame.HeaderSize), zeros[:]
	if size >= minLend {
		if b.lender = b.link.fast.NewLender(lending); b.content == frame.Zeros {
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
	b.wrote = true
	switch {
	case took > slowWrite:
		b.batch = max(frames/2, 1)
	case took < quickWrite && frames == b.batch:
		b.batch = min(2*b.batch, b.max)
	}
}

// explain names the size as the cause of a failed write, where it is likely.
func (b *batcher) explain(err error, payload int) error {
	if size := frame.HeaderSize + payload; b.link.MaxDatagram > 0 && size > SafeDatagram {
		// Lines have errors of their own for this. One on the first DATA, after the
		// handshake's small frames went through, is very likely among them.
		gone := errors.Is(err, net.ErrClosed) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, syscall.ECONNREFUSED)
		if errors.Is(err, syscall.EMSGSIZE) || !b.wrote && !gone {
			return &SizeError{size, err}
		}
	}
	return err
}

// SafeDatagram is a size that every path carries: IPv4's least reassembly buffer.
const SafeDatagram = 576

// A SizeError is a line's refusal of a DATA datagram.
type SizeError struct {
	Size int
	Err  error
}

func (e *SizeError) Error() string {
	return fmt.Sprintf("the line refused a datagram of %d bytes, and the size is the likely cause: %v", e.Size, e.Err)
}

func (e *SizeError) Unwrap() error { return e.Err }

// write sends frames that are like h, and advances h.Sequence past them.
func (b *batcher) write(h *frame.Header, frames int, now time.Duration) error {
	poolOffset, repeat := ownBytes, false
	if b.bodies.pools {
		size := frames * (frame.HeaderSize + h.Length)
		if b.gathers {
			size = frames * h.Length // which keeps lent bodies on whole pages
		}
		poolOffset, repeat = b.group.nextBodies(b.params, size, now, b.packs && b.link.udp != nil)
	}
	if b.gathers && (poolOffset != ownBytes || b.content == frame.Zeros) {
		return b.gather(h, frames, poolOffset)
	}
	// A batch that was sized for gathering may be more than buf holds.
	for most := max(len(b.buf)/(frame.HeaderSize+h.Length), 1); frames > 0; frames -= most {
		var err error
		if b.packs {
			err = b.pack(h, min(frames, most), poolOffset, repeat)
		} else {
			err = b.piecemeal(h, poolOffset)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *batcher) number(h *frame.Header) uint64 {
	return b.bodies.number(h.Sequence, h.Flags&frame.Warmup != 0)
}

// shift tells a receiver that verifies where the bodies from h on lie.
func (b *batcher) shift(h *frame.Header, poolOffset int) extension.Shift {
	if poolOffset == ownBytes || !b.params.Has(frame.Verify) {
		return 0
	}
	return extension.ShiftTo(poolOffset, h.Sequence, b.params.PayloadSize)
}

// pack puts the frames side by side in one buffer.
func (b *batcher) pack(h *frame.Header, frames, poolOffset int, repeat bool) error {
	stride := frame.HeaderSize + h.Length
	packed := b.buf[:frames*stride]
	// Bodies can stay put: only the last frame is short, so no header moves onto one.
	switch {
	case b.content == frame.Zeros, repeat && b.repeating:
	case repeat:
		b.fillEach(b.buf, 0, b.params.PayloadSize, poolOffset)
	case b.content == frame.Random && !b.params.Has(frame.Verify):
		// Any random bytes will do, and they come faster in one piece.
		b.bodies.fill(packed, b.number(h), poolOffset, 0)
	default:
		b.fillEach(packed, b.number(h), h.Length, poolOffset)
	}
	b.repeating = repeat
	extension.PutRun(packed, stride, h, b.shift(h, poolOffset))
	return b.link.write(packed, stride)
}

// fillEach writes the body of each frame in packed.
func (b *batcher) fillEach(packed []byte, number uint64, size, poolOffset int) {
	stride := frame.HeaderSize + size
	if poolOffset == ownBytes {
		for ; len(packed) > 0; packed, number = packed[stride:], number+1 {
			b.bodies.own.Fill(packed[frame.HeaderSize:stride], number, 0)
		}
		return
	}
	for pooled := b.bodies.window(poolOffset, len(packed)/stride*size); len(packed) > 0; packed = packed[stride:] {
		pooled = pooled[copy(packed[frame.HeaderSize:stride], pooled):]
	}
}

// gather has the kernel collect headers and bodies from where they lie.
func (b *batcher) gather(h *frame.Header, frames, poolOffset int) error {
	var pooled []byte
	if poolOffset != ownBytes {
		pooled = b.bodies.window(poolOffset, frames*h.Length)
	}
	lends := b.lender != nil && (pooled == nil || b.bodies.memory.Lendable())
	headers := b.headers[:frames*frame.HeaderSize]
	if lends {
		headers = b.lender.Take(len(headers))
	}
	b.pieces = b.pieces[:0]
	for i := range frames {
		b.pieces = append(b.pieces, headers[i*frame.HeaderSize:][:frame.HeaderSize])
		if pooled != nil {
			b.pieces = append(b.pieces, pooled[i*h.Length:][:h.Length])
			continue
		}
		for left := h.Length; left > 0; left -= len(b.zeros) {
			b.pieces = append(b.pieces, b.zeros[:min(left, len(b.zeros))])
		}
	}
	extension.PutRun(headers, frame.HeaderSize, h, b.shift(h, poolOffset))
	defer clear(b.pieces)
	if lends {
		return b.lender.WriteBuffers(b.pieces)
	}
	return b.link.fast.WriteBuffers(b.pieces)
}

// piecemeal makes and writes one frame, a buffer at a time.
func (b *batcher) piecemeal(h *frame.Header, poolOffset int) error {
	number, room := b.number(h), len(b.buf)-frame.HeaderSize
	extension.PutRun(b.buf, len(b.buf), h, b.shift(h, poolOffset))
	for offset, from := 0, 0; offset < h.Length; offset, from = offset+room, frame.HeaderSize {
		end := frame.HeaderSize + min(room, h.Length-offset)
		if b.content != frame.Zeros {
			b.bodies.fill(b.buf[frame.HeaderSize:end], number, poolOffset, offset)
		}
		if err := b.link.write(b.buf[from:end], end-from); err != nil {
			return err
		}
	}
	return nil
}
