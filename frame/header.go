// Package frame encodes and decodes SPT1, WaterWall's speed-test protocol, and
// generates and verifies its payloads. It uses no sockets and no clock.
//
// A frame is one message of the protocol: a [Header] followed by a body. A byte
// stream carries frames back to back, and a datagram carries one frame.
// docs/protocol.md specifies the format.
//
// Use this package to write your own peer or to inspect traffic. To run a test,
// you need at most its size constants, such as [HeaderSize].
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Sizes, in bytes.
const (
	HeaderSize = 48
	// MaxPayload is the largest body of a DATA frame, and MaxUDPPayload the
	// largest in UDP mode.
	MaxPayload    = 16 << 20
	MaxUDPPayload = 65000 - HeaderSize
	// MaxControlSize is the largest frame of any other type, header included.
	// It lets a probe fill a jumbo Ethernet frame.
	MaxControlSize = 9000
)

const (
	magic   = 0x53505431 // "SPT1"
	version = 1
)

// ErrMalformed is matched by every decoding error.
var ErrMalformed = errors.New("malformed frame")

// A Type says what a frame is for.
type Type uint8

// Frame types. Those from Challenge on belong to the extension.
const (
	Hello Type = iota + 1
	Ack
	Data
	End
	Report
	Error
	Challenge
	Answer
	Start
	Progress
	Probe
	Echo
	Move
)

func (t Type) String() string {
	names := [...]string{
		"HELLO", "ACK", "DATA", "END", "REPORT", "ERROR",
		"CHALLENGE", "ANSWER", "START", "PROGRESS", "PROBE", "ECHO", "MOVE",
	}
	if t < Hello || t > Move {
		return fmt.Sprintf("type %d", uint8(t))
	}
	return names[t-Hello]
}

// Flags is a set of header flags.
type Flags uint16

// Header flags.
const (
	Upload Flags = 1 << iota
	Download
	TCPMode
	UDPMode
	Warmup
	SenderReport
	ReceiverReport
	JSONSummary
	Verify

	// Extended offers the extension on a HELLO, and marks every later frame of
	// a test that uses it.
	Extended Flags = 1 << 15
)

// A Header begins every frame. Sequence, Aux1 and Aux2 depend on the type.
type Header struct {
	Type   Type
	Flags  Flags
	Stream uint32
	// Length is the size of the body.
	Length   int
	Sequence uint64
	// Time is the sender's monotonic clock in microseconds, or 0 for none.
	Time       uint64
	Aux1, Aux2 uint64
}

// Put writes the header to the first [HeaderSize] bytes of b.
func (h *Header) Put(b []byte) {
	_ = b[HeaderSize-1]
	binary.BigEndian.PutUint64(b, magic<<32|version<<24|uint64(h.Type)<<16|uint64(h.Flags))
	binary.BigEndian.PutUint64(b[8:], uint64(h.Stream)<<32|uint64(h.Length))
	binary.BigEndian.PutUint64(b[16:], h.Sequence)
	binary.BigEndian.PutUint64(b[24:], h.Time)
	binary.BigEndian.PutUint64(b[32:], h.Aux1)
	binary.BigEndian.PutUint64(b[40:], h.Aux2)
}

// Frame returns a whole frame: the header, with Length set, and then body.
func (h Header) Frame(body []byte) []byte {
	h.Length = len(body)
	b := make([]byte, HeaderSize, HeaderSize+len(body))
	h.Put(b)
	return append(b, body...)
}

// Decode reads the header at the start of b. It succeeds only if Length is one
// that the type allows, so Length is then safe to allocate.
func (h *Header) Decode(b []byte) error {
	if len(b) < HeaderSize {
		return fmt.Errorf("%w: %d bytes are too few for a header", ErrMalformed, len(b))
	}
	first, second := binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])
	if first>>24 != magic<<8|version {
		return fmt.Errorf("%w: it begins %q, not %q", ErrMalformed, string(b[:5]), "SPT1\x01")
	}
	h.Type, h.Flags = Type(first>>16), Flags(first)
	h.Stream, h.Length = uint32(second>>32), int(int32(second))
	h.Sequence = binary.BigEndian.Uint64(b[16:])
	h.Time = binary.BigEndian.Uint64(b[24:])
	h.Aux1 = binary.BigEndian.Uint64(b[32:])
	h.Aux2 = binary.BigEndian.Uint64(b[40:])
	if h.Type == Data && h.Length >= 1 && h.Length <= MaxPayload {
		return nil
	}
	return h.checkControl()
}

func (h *Header) checkControl() error {
	var allowed bool
	switch {
	case h.Type < Hello || h.Type > Move || h.Type > Error && h.Flags&Extended == 0:
		return fmt.Errorf("%w: unknown %v", ErrMalformed, h.Type)
	case h.Type == Data:
	case h.Type == Hello:
		allowed = h.Length == HelloSize
	case h.Flags&Extended != 0:
		allowed = h.Length >= 0 && h.Length <= MaxControlSize-HeaderSize
	case h.Type == Report:
		allowed = h.Length == ReportSize
	default:
		allowed = h.Length == 0
	}
	if !allowed {
		return fmt.Errorf("%w: %v with a body of %d bytes", ErrMalformed, h.Type, uint32(h.Length))
	}
	return nil
}

// DecodeDatagram reads the header of the frame that b holds, and returns its
// body. Bytes after the frame are ignored.
func (h *Header) DecodeDatagram(b []byte) (body []byte, err error) {
	if err := h.Decode(b); err != nil {
		return nil, err
	}
	if h.Length > len(b)-HeaderSize {
		return nil, fmt.Errorf("%w: a body of %d bytes is cut to %d", ErrMalformed, h.Length, len(b)-HeaderSize)
	}
	return b[HeaderSize : HeaderSize+h.Length], nil
}
