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
	payload *frame.Payload
	content frame.Content
	wrote   bool

	// write sends frames that are like h, and advances h.Sequence past them.
	write      func(b *batcher, h *frame.Header, frames int) error
	buf        []byte
	batch, max int // frames in one write: now, and at most

	// For gathering.
	lender      splice.Lender // nil if the kernel copies
	headers     func(size int) []byte
	zeros       []byte
	pieces      [][]byte
	writePieces func([][]byte) error
}

func newBatcher(l *Link, p *Params, content frame.Content, direction frame.Flags, purse *purse) *batcher {
	size, stride := p.PayloadSize, frame.HeaderSize+p.PayloadSize
	// A caller's line gets each frame in one write, and so needs this much
	// memory for it with a table or without.
	needsWholeFrame := !l.batches && size <= largeBuffer
	table := 0
	if content == frame.Pattern && (needsWholeFrame || purse.affordTable(size)) {
		table = size
	}
	b := &batcher{link: l, content: content, payload: frame.NewPayload(content, uint32(p.Stream), direction, table), batch: 1, max: 1}

	switch {
	case l.fast != nil && size >= minGather && (table > 0 || content == frame.Zeros):
		b.prepareGather(size, &purse.shared.lending)
	case l.batches:
		room := purse.buffer(largeBuffer)
		if l.MaxDatagram == 0 && stride > room {
			b.write, b.buf = (*batcher).piecemeal, make([]byte, frame.HeaderSize+room)
			break
		}
		b.write, b.max = (*batcher).pack, max(room/stride, 1)
		if whole := udp.SegmentsPerMessage(stride); l.udp != nil && b.max > whole {
			b.max -= b.max % whole
		}
		b.buf = make([]byte, b.max*stride)
	case table > 0:
		b.write = (*batcher).inPlace
	default:
		b.write, b.buf = (*batcher).piecemeal, make([]byte, frame.HeaderSize+min(size, largeBuffer))
	}
	b.payload.Window(0, size) // fills the table before the clock runs
	return b
}

func (b *batcher) prepareGather(size int, lending *splice.Pool) {
	b.write, b.max = (*batcher).gather, max(maxGather/size, 1)
	if size >= minLend {
		b.lender = b.link.fast.NewLender(lending)
	}
	if b.lender == nil {
		b.buf = make([]byte, b.max*frame.HeaderSize)
		b.zeros, b.writePieces = zeros[:], b.link.fast.WriteBuffers
		b.headers = func(size int) []byte { return b.buf[:size] }
		return
	}
	b.zeros, b.writePieces = b.lender.Zeros(), b.lender.WriteBuffers
	b.headers, b.payload.NewTable = b.lender.NewArena(), b.lender.NewArena()
}

// release is for the goroutine that wrote.
func (b *batcher) release() {
	if b.lender != nil {
		b.lender.Release()
		// Go's heap may come to lie where the lender's memory was.
		b.payload, b.zeros, b.pieces = nil, nil, nil
	}
}

// capacity returns how many frames, from sequence on, the next write may hold.
func (b *batcher) capacity(sequence uint64) int {
	if b.content == frame.Pattern {
		return min(b.batch, frame.TableRun(sequence))
	}
	return b.batch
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

// pack puts the frames side by side in one buffer.
func (b *batcher) pack(h *frame.Header, frames int) error {
	stride := frame.HeaderSize + h.Length
	packed := b.buf[:frames*stride]
	// Zeros stay put: only the last frame is short, so no header moves onto a body.
	for i := 0; i < frames && b.content != frame.Zeros; i++ {
		b.payload.Fill(packed[i*stride+frame.HeaderSize:][:h.Length], h.Sequence+uint64(i), 0)
	}
	extension.PutRun(packed, stride, h)
	return b.link.write(packed, stride)
}

// gather has the kernel collect headers and bodies from where they lie.
func (b *batcher) gather(h *frame.Header, frames int) error {
	headers := b.headers(frames * frame.HeaderSize)
	b.pieces = b.pieces[:0]
	for i := range frames {
		b.pieces = append(b.pieces, headers[i*frame.HeaderSize:][:frame.HeaderSize])
		if b.content != frame.Zeros {
			b.pieces = append(b.pieces, b.payload.Window(h.Sequence+uint64(i), h.Length)[frame.HeaderSize:])
			continue
		}
		for left := h.Length; left > 0; left -= len(b.zeros) {
			b.pieces = append(b.pieces, b.zeros[:min(left, len(b.zeros))])
		}
	}
	extension.PutRun(headers, frame.HeaderSize, h)
	defer clear(b.pieces)
	return b.writePieces(b.pieces)
}

// inPlace writes one frame straight from the pattern's table, with its header
// laid over the bytes before it for the moment.
func (b *batcher) inPlace(h *frame.Header, _ int) (err error) {
	window := b.payload.Window(h.Sequence, h.Length)
	saved := [frame.HeaderSize]byte(window)
	extension.PutRun(window, len(window), h)
	for rest, limit := window, frame.HeaderSize+largeBuffer; len(rest) > 0 && err == nil; limit = largeBuffer {
		n := min(len(rest), limit)
		err, rest = b.link.write(rest[:n], n), rest[n:]
	}
	copy(window, saved[:])
	return err
}

// piecemeal makes and writes one frame, a buffer at a time.
func (b *batcher) piecemeal(h *frame.Header, _ int) error {
	sequence, room := h.Sequence, len(b.buf)-frame.HeaderSize
	extension.PutRun(b.buf, len(b.buf), h)
	for offset, from := 0, 0; offset < h.Length; offset, from = offset+room, frame.HeaderSize {
		end := frame.HeaderSize + min(room, h.Length-offset)
		if b.content != frame.Zeros {
			b.payload.Fill(b.buf[frame.HeaderSize:end], sequence, offset)
		}
		if err := b.link.write(b.buf[from:end], end-from); err != nil {
			return err
		}
	}
	return nil
}
