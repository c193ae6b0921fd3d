package line

import (
	"net"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

const (
	// SlotSize holds any datagram, and any run of them that the kernel coalesces.
	SlotSize = 1 << 16
	// maxBatch is the most datagrams that one read asks of a batch line.
	maxBatch = 128
)

// A Message is one datagram, or several of one size that arrived together.
type Message = udp.Message

// Cut takes the first datagram off m.
func Cut(m *Message) []byte {
	datagram := m.Data[:min(m.Segment, len(m.Data))]
	m.Data = m.Data[len(datagram):]
	return datagram
}

// A Reader reads the datagrams of a line or a [Socket], for one goroutine.
type Reader struct {
	read   func() ([]Message, error)
	unread []Message
	line   *Line    // nil for a Socket
	from   net.Addr // of the last datagram, if only package net can say
}

// Read waits for messages, which are valid until the next Read. That of a [Socket]
// outlasts errors about a route, and that of a line does after [Line.Endure].
func (r *Reader) Read() ([]Message, error) {
	if unread := r.unread; len(unread) > 0 {
		r.unread = nil
		return unread, nil
	}
	messages, err := r.read()
	for failures := 0; err != nil && r.outlasts(err, failures); failures++ {
		messages, err = r.read()
	}
	if r.line != nil && r.line.Unproven() {
		for i := range messages {
			r.line.earn(len(messages[i].Data))
		}
	}
	return messages, err
}

// NewReader returns a Reader of a datagram line. Given memory for it, and a line
// that allows it, each read takes a batch.
func (l *Line) NewReader(memory int) *Reader {
	if memory == 0 && l.peeker != nil {
		return l.peeker
	}
	if !l.Batches {
		memory = 0
	}
	r := &Reader{line: l}
	batcher, batches := l.conn.(transport.BatchLine)
	switch {
	case l.udp != nil:
		r.read = l.udp.NewReader(max(memory/SlotSize, 1), SlotSize).Read
	case batches && memory > 0:
		r.read = readBatches(batcher, min(max(memory/l.MaxDatagram, 1), maxBatch), l.MaxDatagram)
	default:
		r.read = readSingly(l.MaxDatagram, l.conn.Read)
	}
	return r
}

func readSingly(size int, read func([]byte) (int, error)) func() ([]Message, error) {
	buf, messages, opened := make([]byte, size), make([]Message, 1), finetime.Now()
	return func() ([]Message, error) {
		n, err := read(buf)
		if err != nil {
			return nil, err
		}
		messages[0] = Message{Data: buf[:n], Segment: n, Time: Now(opened)}
		return messages, nil
	}
}

// Now returns the time, given an earlier one, at half the cost of time.Now. Its wall
// clock follows the monotonic one from then on.
func Now(earlier time.Time) time.Time { return earlier.Add(finetime.Since(earlier)) }

func readBatches(conn transport.BatchLine, slots, size int) func() ([]Message, error) {
	all, sizes, messages := make([]byte, slots*size), make([]int, slots), make([]Message, slots)
	buffers := slices.Collect(slices.Chunk(all, size))
	return func() ([]Message, error) {
		n, err := conn.ReadBatch(buffers, sizes)
		if err != nil {
			return nil, err
		}
		// Full slots lie end to end, as the kernel's coalesced datagrams do.
		now, read := finetime.Now(), messages[:0]
		for first, i := 0, 0; i < n; i++ {
			if i == n-1 || sizes[i] < size || sizes[i+1] == 0 {
				read = append(read, Message{Data: all[first*size : i*size+sizes[i]], Segment: sizes[first], Time: now})
				first = i + 1
			}
		}
		return read, nil
	}
}
