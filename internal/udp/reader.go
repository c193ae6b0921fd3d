package udp

import (
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
)

// A Message is one datagram, or several from one peer that the kernel
// coalesced.
type Message struct {
	// Data is valid until the next Read. A datagram may be empty.
	Data []byte
	// Segment is the size of each datagram in Data; the last may be shorter.
	// It is len(Data) when nothing was coalesced.
	Segment int
	// From is the zero Peer on a connected socket.
	From Peer
	// Time is when the kernel received the message, or else when it was read.
	// It has a monotonic reading, is never in the future, and is never before
	// the Time of the Reader's previous message.
	Time time.Time
	// Stamped is set if Time is the kernel's.
	Stamped bool
	// MaxWhole is 0 unless the datagram came in fragments, on Linux. It is then the
	// largest datagram that a packet the size of the largest fragment would hold.
	MaxWhole int
	// Truncated reports that Data is only the part that fitted in a slot.
	Truncated bool
}

// A Reader receives messages, for one goroutine.
type Reader struct {
	read func() ([]Message, error)
}

// NewReader returns a Reader that takes up to slots messages at a time, each
// of up to slotSize bytes. With [Options.Coalesce], slotSize must be at least
// 65,535.
func (c *Conn) NewReader(slots, slotSize int) *Reader {
	slots, slotSize = max(slots, 1), max(slotSize, 1)
	if c.portable {
		return c.newPortableReader(slotSize)
	}
	return c.newBatchReader(slots, slotSize)
}

// Read waits for at least one message. The result is valid until the next Read.
//
// A past read deadline or Close on the socket frees it. On a connected socket
// it also returns ICMP errors, such as [syscall.ECONNREFUSED], after which the
// Reader remains usable. The kernel gives one ahead of the messages in its queue.
func (r *Reader) Read() ([]Message, error) {
	for {
		// EMSGSIZE is only a router's news of the path's MTU, which the kernel has
		// taken in. Later writes are fragmented, or fail if they may not be.
		if messages, err := r.read(); !errors.Is(err, syscall.EMSGSIZE) {
			return messages, err
		}
	}
}

func (c *Conn) newPortableReader(slotSize int) *Reader {
	// Platforms report truncation in different ways, so leave none to them.
	buffer := make([]byte, maxLength)
	control := make([]byte, receiveControlSize)
	messages := make([]Message, 1)
	return &Reader{read: func() ([]Message, error) {
		n, controlLen, _, from, err := c.socket.ReadMsgUDPAddrPort(buffer, control)
		if err != nil {
			return nil, err
		}
		kept := min(n, slotSize)
		said := parseControl(control[:controlLen])
		messages[0] = Message{Data: buffer[:kept:kept], Segment: kept, Time: finetime.Now(), MaxWhole: said.maxWhole, Truncated: kept < n}
		if !c.connected() {
			messages[0].From = Peer{Addr: netip.AddrPortFrom(from.Addr().Unmap(), from.Port()), Local: said.local}
		}
		return messages, nil
	}}
}

// received is what the control messages of one message said. A field is zero
// if they did not mention it.
type received struct {
	local    netip.Addr
	segment  int
	maxWhole int
	stamp    int64 // wall clock, in nanoseconds since 1970
}
