package engine

import (
	"math"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
)

const (
	directionFlags = frame.Upload | frame.Download
	modeFlags      = frame.TCPMode | frame.UDPMode
	// commonFlags are those of a HELLO that every later frame repeats.
	commonFlags = modeFlags | frame.JSONSummary | frame.Verify | frame.Extended

	maxHelloTime = math.MaxUint32 * time.Millisecond
	// maxRTT bounds the waits that a peer's word on the round trip can cause.
	maxRTT = 10 * time.Second
)

// Params are the settings of one line.
type Params struct {
	// Flags are the HELLO's. [frame.Extended] stays set only if both ends agree.
	Flags           frame.Flags
	TestID          uint64
	Stream, Streams int
	PayloadSize     int
	// Rate is in payload bits per second, or 0 for no limit.
	Rate uint64
	extension.Options
	// OverStream is set for UDP mode on a line that is a stream at this end.
	OverStream bool

	peerSalts bool // its handshake had [extension.Salted]
}

// Has reports whether any of flags is set.
func (p *Params) Has(flags frame.Flags) bool { return p.Flags&flags != 0 }

// lossy reports whether frames may go missing.
func (p *Params) lossy() bool { return p.Has(frame.UDPMode) }

// header returns a header with the fields that all frames of the line share.
func (p *Params) header(t frame.Type, flags frame.Flags) frame.Header {
	return frame.Header{Type: t, Flags: p.Flags&commonFlags | flags, Stream: uint32(p.Stream), Aux2: p.TestID}
}

// owns reports whether a frame belongs to this line.
func (p *Params) owns(h *frame.Header) bool {
	const identifying = modeFlags | frame.Extended
	return h.Stream == uint32(p.Stream) && (h.Flags^p.Flags)&identifying == 0 &&
		(h.Aux2 == p.TestID || !p.Has(frame.Extended))
}

func (p *Params) hello() frame.HelloBody {
	millis := func(d time.Duration) uint32 { return uint32((d + time.Millisecond - 1) / time.Millisecond) }
	return frame.HelloBody{
		DurationMillis: max(millis(p.Duration), 1),
		WarmupMillis:   millis(p.Warmup),
		IntervalMillis: millis(p.Interval),
		PayloadSize:    uint32(p.PayloadSize),
		Rate:           p.Rate,
		Streams:        uint32(p.Streams),
		Stream:         uint32(p.Stream),
	}
}

// requested reads a client's request. The options are nil for a plain client.
// The flags and ids are good for a refusal even beside an error.
func requested(h *frame.Header, helloBody []byte, options *extension.Options) (Params, error) {
	hello, err := frame.DecodeBody[frame.HelloBody](helloBody)
	p := Params{
		Flags:       h.Flags & (commonFlags | directionFlags) &^ frame.Extended,
		Stream:      int(h.Stream),
		Streams:     int(int32(hello.Streams)),
		PayloadSize: int(int32(hello.PayloadSize)),
		Rate:        hello.Rate,
	}
	if options != nil {
		p.Flags, p.TestID, p.Options = p.Flags|frame.Extended, h.Aux2, *options
		p.RTT, p.peerSalts = min(p.RTT, maxRTT), h.Flags&extension.Salted != 0
	} else {
		p.Duration = time.Duration(hello.DurationMillis) * time.Millisecond
		p.Warmup = time.Duration(hello.WarmupMillis) * time.Millisecond
		p.Interval = time.Duration(hello.IntervalMillis) * time.Millisecond
	}
	maxPayload := frame.MaxPayload
	if p.lossy() {
		maxPayload = frame.MaxUDPPayload
	}
	switch {
	case err != nil:
		return p, protocolError("%w", err)
	case !p.Has(directionFlags) || p.Has(frame.TCPMode) == p.lossy():
		return p, protocolError("HELLO has flags %#04x, and needs a direction and one mode", uint16(h.Flags))
	case p.Streams < 1 || hello.Stream >= hello.Streams || hello.Stream != h.Stream:
		return p, protocolError("HELLO on stream %d is for stream %d of %d", h.Stream, hello.Stream, hello.Streams)
	case p.PayloadSize < 1 || p.PayloadSize > maxPayload:
		return p, protocolError("payload size %d is not between 1 and %d", hello.PayloadSize, maxPayload)
	case p.Duration == 0 && p.Bytes == 0 && !p.Probe:
		return p, protocolError("the test has neither a duration nor a byte limit")
	case p.Interval < time.Millisecond || max(p.Duration, p.Warmup, p.Interval) > maxHelloTime:
		return p, protocolError("duration %v, warm-up %v or interval %v is out of range", p.Duration, p.Warmup, p.Interval)
	case p.DSCP > 63:
		return p, protocolError("DSCP %d is not between 0 and 63", p.DSCP)
	}
	return p, nil
}

// Share returns this stream's part of a number of bytes that all the streams
// move together. Whole frames are dealt in turn, so only the last is short.
func (p *Params) Share(total int64) int64 {
	size, streams, stream := int64(p.PayloadSize), int64(p.Streams), int64(p.Stream)
	frames := total / size
	share := frames / streams * size
	switch turn := frames % streams; {
	case stream < turn:
		share += size
	case stream == turn:
		share += total % size
	}
	return share
}

// content says what DATA bodies hold.
func (p *Params) content() frame.Content {
	switch {
	case p.Random && (p.Has(frame.Extended) || !p.Has(frame.Verify)):
		// A plain peer can verify only the pattern.
		return frame.Random
	case p.Has(frame.Verify):
		return frame.Pattern
	}
	return frame.Zeros
}
