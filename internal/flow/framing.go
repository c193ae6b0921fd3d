// Package flow has the one sender and the one receiver of bulk data, for both ends
// of a line and every protocol. A [Framing] is all that they know of the wire.
package flow

import (
	"time"

	"github.com/speedtest/speedtest/frame"
)

// A Frame is what a header says of one frame of data.
type Frame struct {
	// Sequence counts from 0, in the warm-up and again after it. In a controlled test, Parse
	// counts on, and leaves Warmup to the receiver.
	Sequence uint64
	Warmup   bool
	// Length is the size of the body.
	Length int
	// Sent is a reading of the sender's clock, or 0.
	Sent time.Duration
	// Shift locates a verified body in the pool. It is 0 for a frame's own bytes.
	Shift uint32
}

// A Framing reads and writes the headers of one line's data. The frames of one write
// form a run, and differ only in their sequence numbers. At tens of millions a second,
// handling a run as one is what keeps a frame's cost below that of copying it.
//
// The writer calls PutRun while the reader calls the rest.
type Framing interface {
	// HeaderSize is 0 if all that is sent counts as payload. A stream then has no frames,
	// and a datagram's header takes the place of its first bytes.
	HeaderSize() int
	// PutRun writes a header every stride bytes of b, for the run that begins with f.
	PutRun(b []byte, stride int, f *Frame)
	// Parse reads the start of b, which on a stream holds at least a header. For data of
	// this line it fills in f. For any other frame it returns the whole size.
	Parse(b []byte, f *Frame) (other int, err error)
	// RunLength counts the whole frames at the start of rest that continue the run of
	// f, which was parsed from header.
	RunLength(header, rest []byte, f *Frame) int
}

// A Payload says what the bodies of a flow hold.
type Payload struct {
	Content frame.Content
	// Salted lets random bodies differ with the test and the phase, and come from the
	// pool if the test allows that. A receiver that verifies must know of it.
	Salted bool
}
