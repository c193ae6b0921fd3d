package engine

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// udpSlot holds any datagram, and any run of them that the kernel coalesces.
const udpSlot = 1 << 16

// icmpGrace is how long a datagram has to show that an ICMP error is not the end.
const icmpGrace = 50 * time.Millisecond

// A datagramReader reads a datagram line that one test has to itself.
type datagramReader struct {
	link    *Link
	read    func() ([]udp.Message, error)
	pending []udp.Message // read during the handshake, and not yet used
}

func newDatagramReader(l *Link) *datagramReader {
	r := &datagramReader{link: l}
	if l.udp != nil {
		r.read = l.socketReader(1)
		return r
	}
	buf, messages := make([]byte, l.MaxDatagram), make([]udp.Message, 1)
	opened := time.Now()
	r.read = func() ([]udp.Message, error) {
		n, err := l.line.Read(buf)
		for errors.Is(err, syscall.EMSGSIZE) {
			// A socket under the line has heard of a smaller MTU.
			n, err = l.line.Read(buf)
		}
		if err != nil {
			return nil, err
		}
		messages[0] = single(buf[:n], advanced(opened))
		return messages, nil
	}
	return r
}

// socketReader reads a kernel socket. An ICMP error overtakes what is queued, such
// as the report of a peer that has since gone, so it stands only if nothing
// follows. If the peer is gone, our next frame draws another.
func (l *Link) socketReader(slots int) func() ([]udp.Message, error) {
	reader, socket := l.udp.NewReader(slots, udpSlot), l.udp
	return func() ([]udp.Message, error) {
		messages, first := reader.Read()
		if !fromKernel(first) {
			return messages, first
		}
		// Setting a deadline fails only on a closed socket, as Read will tell.
		_ = socket.SetReadDeadline(time.Now().Add(icmpGrace))
		defer func() { _ = socket.SetReadDeadline(time.Time{}) }()
		for err := first; fromKernel(err); {
			if messages, err = reader.Read(); err == nil {
				return messages, nil
			}
		}
		return nil, first
	}
}

func fromKernel(err error) bool {
	_, ok := errors.AsType[syscall.Errno](err)
	return ok
}

func single(datagram []byte, arrived time.Time) udp.Message {
	return udp.Message{Data: datagram, Segment: len(datagram), Time: arrived}
}

// cutDatagram takes the first datagram off m.
func cutDatagram(m *udp.Message) []byte {
	datagram := m.Data[:min(m.Segment, len(m.Data))]
	m.Data = m.Data[len(datagram):]
	return datagram
}

func (r *datagramReader) peek() (h frame.Header, whole []byte, err error) {
	for {
		for len(r.pending) == 0 {
			if r.pending, err = r.read(); err != nil {
				return h, nil, err
			}
		}
		first := r.pending[0]
		datagram := cutDatagram(&first)
		if body, err := h.DecodeDatagram(datagram); err == nil {
			return h, datagram[:frame.HeaderSize+len(body)], nil
		}
		r.skip()
	}
}

func (r *datagramReader) arrived() time.Time { return r.pending[0].Time }

func (r *datagramReader) skip() {
	r.link.earn(len(cutDatagram(&r.pending[0])))
	if len(r.pending[0].Data) == 0 {
		r.pending = r.pending[1:]
	}
}

func (r *datagramReader) attach(e *Endpoint) {
	if e.receiver == nil || !r.link.batches {
		return
	}
	size := e.purse.buffer(2 * largeBuffer)
	if line, ok := r.link.line.(transport.BatchLine); ok {
		r.read = batchReader(line, min(max(size/r.link.MaxDatagram, 1), 128), r.link.MaxDatagram)
	} else if size > udpSlot {
		r.read = r.link.socketReader(size / udpSlot)
	}
}

func batchReader(line transport.BatchLine, slots, slotSize int) func() ([]udp.Message, error) {
	buffers, sizes, messages := make([][]byte, slots), make([]int, slots), make([]udp.Message, slots)
	all := make([]byte, slots*slotSize)
	buffers = slices.AppendSeq(buffers[:0], slices.Chunk(all, slotSize))
	return func() ([]udp.Message, error) {
		n, err := line.ReadBatch(buffers, sizes)
		if err != nil {
			return nil, err
		}
		// Full slots lie end to end, as the kernel's coalesced datagrams do.
		now, read := time.Now(), messages[:0]
		for first, i := 0, 0; i < n; i++ {
			if i == n-1 || sizes[i] < slotSize || sizes[i+1] == 0 {
				read = append(read, udp.Message{Data: all[first*slotSize : i*slotSize+sizes[i]], Segment: sizes[first], Time: now})
				first = i + 1
			}
		}
		return read, nil
	}
}

func (r *datagramReader) pump(e *Endpoint) (err error) {
	for messages := r.pending; err == nil; messages, err = r.read() {
		for len(messages) > 0 {
			n := 1
			for n < len(messages) && messages[n].Time == messages[0].Time { //nolint:staticcheck // only copies of one reading count
				n++
			}
			e.datagrams(messages[:n]...)
			messages = messages[n:]
		}
	}
	return err
}

// datagrams takes messages that arrived at one time, and empties them.
func (e *Endpoint) datagrams(messages ...udp.Message) {
	e.beginInput(messages[0].Time)
	size := 0
	for i := range messages {
		size += len(messages[i].Data)
		e.link.earn(len(messages[i].Data))
		e.message(&messages[i])
		if e.receiver != nil {
			e.receiver.stamped, e.receiver.maxWhole = messages[i].Stamped, max(e.receiver.maxWhole, messages[i].MaxWhole)
		}
	}
	e.endInput(size)
}

// message counts and drops what is not a valid frame of this test.
func (e *Endpoint) message(m *udp.Message) {
	var h frame.Header
	for more := true; more; more = len(m.Data) > 0 {
		datagram := cutDatagram(m)
		body, err := h.DecodeDatagram(datagram)
		switch {
		case err != nil:
		case h.Type != frame.Data:
			err = e.control(h, datagram[:frame.HeaderSize+len(body)])
		default:
			if err = e.data(&h); err == nil {
				e.receiver.body(body)
				if len(m.Data) > 0 && m.Segment == frame.HeaderSize+h.Length {
					m.Data = m.Data[e.receiver.run(datagram, m.Data, &h):]
				}
			}
		}
		if err != nil {
			e.strays++
			e.strayBytes += len(datagram)
		}
	}
}
