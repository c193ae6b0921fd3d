package engine

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/internal/probe"
)

// A Round is one run of probes on a line. Each counts from 0.
type Round uint64

// The rounds that a line may carry.
const (
	Idle Round = iota
	Loaded
)

const (
	// An ECHO's body begins with five 64-bit fields. A PROBE is padded to the
	// same size, so that echoing amplifies nothing.
	echoFields = 5 * 8
	// MinProbeSize is the size of the smallest PROBE, header and all.
	MinProbeSize = frame.HeaderSize + echoFields + extension.ChecksumSize
	// maxEchoBytes bounds the echoes that wait for a blocked writer.
	maxEchoBytes = 128 << 10
)

// probeLine is the state of a line that carries probes in place of DATA.
type probeLine struct {
	rounds    [Loaded + 1]probeRound
	echoes    []echo
	echoBytes int
}

type probeRound struct {
	prober *probe.Prober // at the client; the rest is the server's

	sequence        meter.Sequence
	count, distinct int64
	window          uint64 // bit k is set if the k'th probe before the newest came
}

type echo struct {
	round          Round
	sequence       uint64
	size           int
	arrived        time.Time
	count, history uint64
}

// NewProber returns a prober whose replies will come from this line.
func (e *Endpoint) NewProber(round Round, config probe.Config) *probe.Prober {
	config.Precise = e.link.socket != nil
	e.mu.Lock()
	defer e.mu.Unlock()
	e.probes.rounds[round].prober = probe.New(config)
	return e.probes.rounds[round].prober
}

// Probe runs a round's prober. Its goroutine writes the probes itself, so that no
// hand-over adds to their round trip.
func (e *Endpoint) Probe(ctx context.Context, round Round, prober *probe.Prober) error {
	padding := make([]byte, max(frame.HeaderSize+e.params.PayloadSize, MinProbeSize)-frame.HeaderSize-extension.ChecksumSize)
	var buf []byte
	return prober.Run(ctx, func(sequence uint64) error {
		h := e.params.header(frame.Probe, 0)
		h.Sequence, h.Aux1 = sequence, uint64(round)
		buf = extension.AppendSealed(buf[:0], h, padding)
		return e.writeControl(buf)
	})
}

func (e *Endpoint) receiveProbe(h *frame.Header, body []byte) error {
	if e.probes == nil || Round(h.Aux1) > Loaded || len(body) < echoFields || (h.Type == frame.Probe) != e.env.Server {
		return errUnexpected
	}
	round := &e.probes.rounds[h.Aux1]
	if !e.env.Server {
		if round.prober == nil || !round.prober.Receive(parseEcho(h.Sequence, body, e.inputAt)) {
			return errUnexpected
		}
		return nil
	}
	e.watch.payload += int64(h.Length)
	if line := e.probes; !e.ending.begun() && line.echoBytes < maxEchoBytes {
		history := round.add(h.Sequence)
		line.echoBytes += frame.HeaderSize + h.Length
		line.echoes = append(line.echoes, echo{Round(h.Aux1), h.Sequence, len(body), e.inputAt, uint64(round.count), history})
		e.queue(sayEchoes)
	}
	return nil
}

// add records a probe, and returns which of the 63 before it have come.
func (r *probeRound) add(sequence uint64) (history uint64) {
	before := r.sequence.Next()
	r.count++
	if verdict := r.sequence.Add(sequence); verdict == meter.InOrder || verdict == meter.OutOfOrder {
		r.distinct++
	}
	age := r.sequence.Next() - 1 - sequence
	r.window = r.window<<(r.sequence.Next()-before) | 1<<age
	return r.window>>age | 1
}

func (e *Endpoint) composeEchoes(now time.Time) (frames [][]byte) {
	for _, echo := range e.probes.echoes {
		body, held := make([]byte, 0, echo.size), now.Sub(echo.arrived)
		for _, field := range [...]uint64{
			uint64(now.Add(-held).UnixNano()), uint64(e.env.Group.clock(echo.arrived)), uint64(held), echo.count, echo.history,
		} {
			body = binary.BigEndian.AppendUint64(body, field)
		}
		h := e.params.header(frame.Echo, 0)
		h.Sequence, h.Aux1 = echo.sequence, uint64(echo.round)
		frames = append(frames, extension.AppendSealed(nil, h, body[:echo.size]))
	}
	e.probes.echoes, e.probes.echoBytes = e.probes.echoes[:0], 0
	return frames
}

func parseEcho(sequence uint64, body []byte, arrived time.Time) probe.Reply {
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(body[8*i:])) }
	received := probe.Stamp{Wall: time.Unix(0, field(0)), Monotonic: time.Duration(field(1)), HasMonotonic: true}
	held := time.Duration(field(2))
	return probe.Reply{
		Sequence: sequence, Arrived: arrived,
		ServerReceive: received,
		ServerSend:    probe.Stamp{Wall: received.Wall.Add(held), Monotonic: received.Monotonic + held, HasMonotonic: true},
		Count:         field(3), Window: uint64(field(4)),
	}
}
