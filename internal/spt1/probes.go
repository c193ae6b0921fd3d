package spt1

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
)

const (
	// An ECHO's body begins with five 64-bit fields. A PROBE is padded to the
	// same size, so that echoing amplifies nothing.
	echoFields = 5 * 8
	// MinProbeSize is the size of the smallest PROBE, header and all.
	MinProbeSize = frame.HeaderSize + echoFields + extension.ChecksumSize
	// maxProbeGaps bounds the memory that tells a late probe from a repeated one.
	maxProbeGaps = 512
	// maxReportWait is longer than the wait for a silent server, which has its own reason.
	maxReportWait = 3 * control.MaxSilence
)

// Prober returns a function that makes the PROBEs of a round, each valid until the
// next. It is for a client that has its agreement, and any goroutine may use it.
func (m *Machine) Prober(round int) func(sequence uint64) []byte {
	h, padding := m.wire.header(frame.Probe, 0), make([]byte, m.spec.PayloadSize-extension.ChecksumSize)
	var buf []byte
	return func(sequence uint64) []byte {
		h.Sequence, h.Aux1 = sequence, uint64(round)
		buf = extension.AppendSealed(buf[:0], h, padding)
		return buf
	}
}

// probeLine is the state of a line that carries probes in place of DATA.
type probeLine struct {
	// These are the client's: its latest reply, and when it sent its last probe.
	reply   meter.ProbeReply
	endedAt time.Time

	rounds    [measure.Rounds]probeRound
	echoes    []echo
	echoBytes int
	dropped   int64
}

type probeRound struct {
	sequence        meter.Sequence
	count, distinct int64
	window          uint64 // bit k is set if the k'th probe before the newest came
}

type echo struct {
	round, sequence uint64
	size            int
	arrived         time.Time
	count, history  uint64
}

func (p *probeLine) receive(m *Machine, h *frame.Header, body []byte) error {
	switch {
	case m.spec.Workload != measure.Probes || h.Aux1 >= measure.Rounds || len(body) < echoFields || (h.Type == frame.Probe) != (m.role == measure.Server):
		return errUnexpected
	case m.role == measure.Client:
		p.reply = parseEcho(h.Sequence, body, m.arrived)
		m.actions.Echo, m.actions.Round = &p.reply, int(h.Aux1)
		return nil
	}
	switch m.actions.Load = h.Length; {
	case !m.accepted():
	case p.echoBytes >= m.spec.MaxEchoBytes():
		p.dropped++
	default:
		round := &p.rounds[h.Aux1]
		history := round.add(h.Sequence)
		p.echoBytes += frame.HeaderSize + h.Length
		p.echoes = append(p.echoes, echo{h.Aux1, h.Sequence, len(body), m.arrived, uint64(round.count), history})
		m.queue(sayEchoes)
		m.actions.Backlog = p.echoBytes >= m.spec.MaxEchoBytes()
	}
	return nil
}

// add records a probe, and returns which of the 63 before it have come.
func (r *probeRound) add(sequence uint64) (history uint64) {
	before := r.sequence.Next()
	r.sequence.MaxGaps = maxProbeGaps
	r.count++
	if verdict := r.sequence.Add(sequence); verdict == meter.InOrder || verdict == meter.OutOfOrder {
		r.distinct++
	}
	age := r.sequence.Next() - 1 - sequence
	r.window = r.window<<(r.sequence.Next()-before) | 1<<age
	return r.window>>age | 1
}

// awaitReport bounds a client's wait after its last probe or request, which keepalives would prolong for ever.
func (p *probeLine) awaitReport(m *Machine, ended bool) {
	if !ended || m.spec.Workload == measure.Bulk {
		return
	}
	if p.endedAt = cmp.Or(p.endedAt, m.Now); m.Due(p.endedAt.Add(maxReportWait)) {
		m.conclude(measure.TimedOut.Errorf("timed out before the last report: it did not come in %v", maxReportWait))
	}
}

// report adds a server's account of the probes.
func (p *probeLine) report(m *Machine, r *measure.Report) {
	if m.role == measure.Server && m.spec.Workload == measure.Probes {
		r.Probes = [...]int64{p.rounds[measure.Idle].distinct, p.rounds[measure.Loaded].distinct}
		r.ProbeDrops, r.Limit = r.ProbeDrops+p.dropped, m.watchdog.Limit()
	}
}

func (p *probeLine) appendEchoes(frames [][]byte, m *Machine) [][]byte {
	for _, echo := range p.echoes {
		body, held := make([]byte, 0, echo.size), m.Now.Sub(echo.arrived)
		for _, field := range [...]uint64{
			uint64(m.Now.Add(-held).UnixNano()), uint64(m.clock.At(echo.arrived)), uint64(held), echo.count, echo.history,
		} {
			body = binary.BigEndian.AppendUint64(body, field)
		}
		h := m.wire.header(frame.Echo, 0)
		h.Sequence, h.Aux1 = echo.sequence, echo.round
		frames = append(frames, extension.AppendSealed(nil, h, body[:echo.size]))
	}
	p.echoes, p.echoBytes = p.echoes[:0], 0
	return frames
}

func parseEcho(sequence uint64, body []byte, arrived time.Time) meter.ProbeReply {
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(body[8*i:])) }
	received := meter.ProbeStamp{Wall: time.Unix(0, field(0)), Monotonic: time.Duration(field(1)), HasMonotonic: true}
	held := time.Duration(field(2))
	return meter.ProbeReply{
		Sequence: sequence, Arrived: arrived,
		ServerReceive: received,
		ServerSend:    meter.ProbeStamp{Wall: received.Wall.Add(held), Monotonic: received.Monotonic + held, HasMonotonic: true},
		Count:         field(3), Window: uint64(field(4)),
	}
}
