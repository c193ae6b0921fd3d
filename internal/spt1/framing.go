package spt1

import (
	"errors"
	"math"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
)

const (
	directionFlags = frame.Upload | frame.Download
	modeFlags      = frame.TCPMode | frame.UDPMode
	// commonFlags are those of a HELLO that every later frame repeats.
	commonFlags = modeFlags | frame.JSONSummary | frame.Verify | frame.Extended

	// MinDatagram is the least that a line must carry for the reports.
	MinDatagram = extension.MinDatagram
)

// These are made once, since a stranger can cause them at will.
var (
	errForeign    = errors.New("a frame of another stream or test")
	errUnwanted   = errors.New("DATA in a direction that was not asked for")
	errOversize   = errors.New("DATA longer than the payload size")
	errChecksum   = errors.New("a frame that fails its checksum")
	errUnexpected = errors.New("a frame that has no place here")
)

// framing is the [flow.Framing] of one line, and makes the headers of its other frames.
type framing struct {
	flags     frame.Flags // the HELLO's; Extended stays only if both ends agree
	stream    uint32
	testID    uint64
	peerSalts bool // its handshake had [extension.Salted]

	inbound, outbound frame.Flags
	payloadSize       int // of inbound DATA, or 0 if there is to be none
}

func directionFlag(d measure.Direction) frame.Flags {
	return flagIf(d&measure.Upload != 0, frame.Upload) | flagIf(d&measure.Download != 0, frame.Download)
}

func directionOf(flags frame.Flags) (d measure.Direction) {
	if flags&frame.Upload != 0 {
		d = measure.Upload
	}
	if flags&frame.Download != 0 {
		d |= measure.Download
	}
	return d
}

func flagIf(set bool, flag frame.Flags) frame.Flags {
	if set {
		return flag
	}
	return 0
}

// payloadOf says what DATA bodies hold. A plain peer can verify only the pattern.
func payloadOf(spec *measure.Spec, peerSalts bool) flow.Payload {
	switch {
	case spec.Random && (!spec.Plain || !spec.Verify):
		return flow.Payload{Content: frame.Random, Salted: peerSalts || !spec.Verify}
	case spec.Verify:
		return flow.Payload{Content: frame.Pattern}
	}
	return flow.Payload{Content: frame.Zeros}
}

// stampTime reads a header's timestamp, leaving room for arithmetic on it.
func stampTime(stamp uint64) time.Duration {
	return time.Duration(stamp%(math.MaxInt64/4/1000)) * time.Microsecond
}

// header returns a header with the fields that all frames of the line share.
func (w *framing) header(t frame.Type, flags frame.Flags) frame.Header {
	return frame.Header{Type: t, Flags: w.flags&(commonFlags|extension.OfProbes) | flags, Stream: w.stream, Aux2: w.testID}
}

// owns reports whether a frame belongs to this line.
func (w *framing) owns(h *frame.Header) bool {
	const identifying = modeFlags | frame.Extended
	return h.Stream == w.stream && (h.Flags^w.flags)&identifying == 0 && (h.Aux2 == w.testID || w.flags&frame.Extended == 0)
}

func (*framing) HeaderSize() int { return frame.HeaderSize }

func (w *framing) PutRun(b []byte, stride int, f *flow.Frame) {
	h := w.header(frame.Data, w.outbound|flagIf(f.Warmup, frame.Warmup))
	h.Length, h.Sequence, h.Time = f.Length, f.Sequence, uint64(f.Sent/time.Microsecond)
	extension.PutRun(b, stride, &h, f.Shift)
}

func (w *framing) Parse(b []byte, f *flow.Frame) (other int, err error) {
	var h frame.Header
	switch err := h.Decode(b); {
	case err != nil:
		return 0, err
	case h.Type != frame.Data:
		return frame.HeaderSize + h.Length, nil
	case !w.owns(&h):
		return 0, errForeign
	case w.payloadSize == 0 || h.Flags&directionFlags != w.inbound:
		return 0, errUnwanted
	case h.Length > w.payloadSize:
		return 0, errOversize
	}
	*f = flow.Frame{Sequence: h.Sequence, Warmup: h.Flags&frame.Warmup != 0, Length: h.Length, Sent: stampTime(h.Time)}
	if h.Flags&frame.Extended != 0 {
		var intact bool
		if f.Shift, intact = extension.OpenData(&h); !intact {
			return 0, errChecksum
		}
	}
	return 0, nil
}

func (w *framing) RunLength(header, rest []byte, f *flow.Frame) int {
	return extension.RunLength((*[frame.HeaderSize]byte)(header), rest, &frame.Header{Flags: w.flags, Length: f.Length, Sequence: f.Sequence})
}

// HeaderSource returns the direction and stream of the DATA header that b is the
// first 16 bytes or more of. The direction is 0 if it is no such thing.
func HeaderSource(b []byte) (measure.Direction, int) {
	var h frame.Header
	if len(b) < 16 || h.Decode(append(b[:16:16], make([]byte, frame.HeaderSize)...)) != nil || h.Type != frame.Data {
		return 0, 0
	}
	return directionOf(h.Flags), int(h.Stream)
}
