package spt1

import (
	"slices"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/udp"
)

const (
	// A status goes at least every maxHeartbeat, as a keepalive, and with each
	// interval down to minHeartbeat.
	maxHeartbeat = time.Second
	minHeartbeat = 100 * time.Millisecond
	// reportLinger is how long a server that has reported waits on a silent
	// client, whose last acknowledgement may have been lost.
	reportLinger = 5 * time.Second
	// quietTime is how long after a request or a reply no keepalive is needed.
	quietTime = 10 * time.Second
	// marksPerFrame fits in a small datagram beside the rest of a status.
	marksPerFrame = 8
)

// extended is the dialect of two ends that both have the extension. Each sends
// its whole status, and repeats it until the peer's shows that it arrived.
type extended struct {
	serial, peerSerial uint64
	// told holds those of reached that have been written.
	reached, told, peerReached  extension.Milestones
	beatAt, askedAt, reportedAt time.Time
	answerAt                    uint64 // the timestamp of a repeated ANSWER
	// asks is set while a quiet peer is being asked to answer, as it last was at probedAt.
	asks     bool
	probedAt time.Time
	// A client signs the nonce of the newest MOVE, and cannot have moved more often than it has signed.
	nonce       []byte
	movesSigned int64

	// marks are the server's that the client may not have. newest is the last that the
	// client holds, or that the server has written.
	marks  []measure.Mark
	newest measure.Mark

	probes probeLine
}

func (x *extended) has(m extension.Milestones) bool     { return x.reached&m != 0 }
func (x *extended) peerHas(m extension.Milestones) bool { return x.peerReached&m != 0 }

// reach records a step, and has the peer told of it.
func (x *extended) reach(m *Machine, step extension.Milestones) {
	if !x.has(step) {
		x.reached |= step
		m.queue(sayStatus)
	}
}

func (x *extended) receive(m *Machine, h *frame.Header, whole []byte) error {
	// A frame of the handshake may come again on a lossy line.
	repeated := func(fits bool) error {
		if !fits || !m.spec.Lossy {
			return errUnexpected
		}
		return nil
	}
	server := m.role == measure.Server
	if h.Type == frame.Hello {
		return repeated(server && extension.Offered(h) && h.Aux2 == m.spec.TestID)
	}
	if !m.wire.owns(h) {
		return errForeign
	}
	body, intact := extension.Open(whole)
	if !intact {
		return errChecksum
	}
	switch h.Type {
	case frame.Answer:
		if server && m.accepted() && m.spec.Lossy {
			x.answerAt = h.Time
			m.queue(sayAck)
		}
		return repeated(server)
	case frame.Challenge, frame.Ack:
		return repeated(!server)
	case frame.Probe, frame.Echo:
		return x.probes.receive(m, h, body)
	case frame.Move:
		return x.receiveMove(m, body)
	}
	status, err := extension.DecodeStatus(body)
	if err != nil {
		return err
	}
	m.observe(h)
	// The spec of a refused request may be invalid, so no figures can be held against it.
	switch refused := m.agreement.Refusal != nil; {
	case h.Type == frame.Error:
		if !refused {
			x.adopt(m, h, status)
		}
		m.peerFailed(status)
	case m.phase == control.Agreed:
		return errUnexpected
	case !refused:
		return x.receiveStatus(m, h, status)
	}
	return nil
}

func (x *extended) receiveStatus(m *Machine, h *frame.Header, status *extension.Status) error {
	if status.Reached&extension.Ended != 0 {
		if status.Sending == nil && m.receives() {
			return errUnexpected
		}
		if err := m.peerEnded(status.Sending); err != nil {
			return err
		}
		x.reach(m, extension.SawEnd)
		m.actions.EndSending = m.spec.Exchanges() && m.role == measure.Server
	}
	if x.adopt(m, h, status); x.peerHas(extension.Reported) {
		x.reach(m, extension.SawReport)
	}
	if err := x.receiveMarks(m, status); err != nil {
		return err
	}
	if m.spec.Lossy && (h.Type != frame.Progress || len(status.Marks) > 0) && m.accepted() {
		m.queue(sayStatus) // the peer is waiting for an acknowledgement
	}
	return nil
}

// adopt keeps the peer's report, unless a newer one has overtaken it or it cannot be true.
func (x *extended) adopt(m *Machine, h *frame.Header, status *extension.Status) {
	if h.Sequence <= x.peerSerial {
		if status.Reached&^x.peerReached != 0 {
			m.believes(errStaleMilestone)
		}
		return
	}
	reached, report := x.peerReached|status.Reached, status.Report
	report.Completion = measure.Completion{
		SentAll: reached&extension.Ended != 0, SawEnd: reached&extension.SawEnd != 0, Final: reached&extension.Reported != 0,
	}
	if !m.sends() {
		report.Receiving = nil
	}
	if !m.receives() {
		report.Sending = nil
	}
	if !m.believes(m.checkReport(&report)) {
		return
	}
	m.bound(&report)
	if report.Moves = min(report.Moves, x.movesSigned); report.Receiving != nil {
		m.watchdog.PeerReceived(report.Receiving, m.arrived)
	}
	if sent := report.Sending; sent != nil && report.Path != nil && sent.Packets > 0 {
		m.actions.Hop = measure.HopSample{At: min(stampTime(h.Time)-sent.From, m.longestElapsed()), Path: report.Path}
	}
	m.peer, x.peerReached, x.peerSerial = report, reached, h.Sequence
}

// receiveMarks follows adopt, since no mark can be ahead of the newest report.
func (x *extended) receiveMarks(m *Machine, status *extension.Status) error {
	if m.role == measure.Server {
		x.dropMarks(status.MarksThrough)
		return nil
	}
	for _, mark := range status.Marks {
		if mark.Index > int64(m.longestElapsed()/m.spec.Interval) || m.peer.Receiving == nil {
			return errUnexpected
		}
		if mark.Index > x.newest.Index && m.believes(m.checkTotals(mark, x.newest, m.peer.Receiving.Mark())) {
			mark.Jitter = within(m.longestElapsed(), mark.Jitter)
			m.actions.Marks, x.newest = append(m.actions.Marks, mark), mark
		}
	}
	return nil
}

// addMarks keeps marks for the client. They are running totals, so one that gives way
// to a newer only joins two intervals.
func (x *extended) addMarks(marks []measure.Mark) {
	for _, mark := range marks {
		x.marks = append(x.marks[:min(len(x.marks), measure.MaxMarks-1)], mark)
	}
}

func (x *extended) dropMarks(through int64) {
	x.marks = slices.DeleteFunc(x.marks, func(mark measure.Mark) bool { return mark.Index <= through })
}

// unacknowledged returns the type that announces the first of this end's
// milestones that the peer may not know of, or PROGRESS.
func (x *extended) unacknowledged(m *Machine) frame.Type {
	waits := func(mine, acknowledgement extension.Milestones) bool {
		if !m.spec.Lossy {
			return x.has(mine) && x.told&mine == 0
		}
		return x.has(mine) && !x.peerHas(acknowledgement)
	}
	switch {
	case waits(extension.Ended, extension.SawEnd):
		return frame.End
	case waits(extension.Reported, extension.SawReport):
		return frame.Report
	case m.role == measure.Client && waits(extension.Started, extension.Started):
		return frame.Start
	}
	return frame.Progress
}

func (x *extended) advance(m *Machine) {
	// Data stands in for a START that was lost.
	if m.role == measure.Server && (x.peerHas(extension.Started) || m.traffic.HasData || m.traffic.Requested) {
		m.start()
	}
	if m.phase >= control.Running {
		if m.keepsQuiet() {
			x.reached |= extension.Started
		}
		x.reach(m, extension.Started)
		if m.traffic.SentAll && (m.sends() || m.spec.Workload != measure.Bulk && m.role == measure.Client) {
			x.reach(m, extension.Ended)
		}
	}
	if m.phase == control.Running && m.traffic.Over() && x.readyToReport(m) {
		m.phase, x.reportedAt = control.Reporting, m.Now
		x.reach(m, extension.Reported)
	}
	if x.over(m) {
		m.conclude(nil)
		return
	}
	x.probes.awaitReport(m, x.has(extension.Ended))
	switch n := len(x.marks); {
	case n > 0 && x.marks[n-1].Index > x.newest.Index:
		m.queue(sayStatus)
		x.askedAt = m.Now
	case !m.spec.Lossy || n == 0 && x.unacknowledged(m) == frame.Progress:
		x.askedAt = time.Time{}
	case x.askedAt.IsZero():
		x.askedAt = m.Now
	}
	if m.spec.Lossy && !x.askedAt.IsZero() && m.repeatDue(&x.askedAt) {
		m.queue(sayStatus)
	}
	if x.heartbeat(m); m.phase >= control.Running {
		x.watchSilence(m)
	}
}

// readyToReport is for an end whose traffic is over. The server speaks last, so that
// its transport's figures cover the drain. A client that received nothing has no more
// to say than its END did.
func (x *extended) readyToReport(m *Machine) bool {
	switch {
	case m.role == measure.Client:
		return m.receives()
	case m.spec.Workload != measure.Bulk:
		return x.has(extension.SawEnd)
	}
	return len(x.marks) == 0 && (!m.sends() || x.has(extension.SawReport))
}

func (x *extended) over(m *Machine) bool {
	if m.role == measure.Client {
		return x.has(extension.SawReport) && m.traffic.Over()
	}
	// The client closes first: closing a QUIC connection, or a TCP socket with
	// input unread, discards what the peer has yet to read.
	out := &m.output
	return out.reported && (x.peerHas(extension.SawReport) || out.readErr != nil || out.writeErr != nil ||
		m.Due(m.traffic.HeardAt.Add(reportLinger+2*m.spec.RTT)) || m.Due(x.reportedAt.Add(control.MaxSilence)))
}

func (m *Machine) heartbeatPeriod() time.Duration {
	return min(max(m.spec.Interval, minHeartbeat), maxHeartbeat)
}

// heartbeat keeps step with the intervals, so that each has fresh figures from
// the sender's transport.
func (x *extended) heartbeat(m *Machine) {
	period, started := m.heartbeatPeriod(), m.watchdog.Started
	if x.beatAt.Before(started) {
		x.beatAt = started
	}
	step := func() time.Duration {
		if !m.receives() {
			return period
		}
		// Two early beats leave the sender figures for a test that is soon cut short.
		return min(max(x.beatAt.Sub(started), period/4), period)
	}
	if m.Due(x.beatAt.Add(step())) {
		x.beatAt = started.Add(m.Now.Sub(started).Truncate(step()))
		if m.Due(x.beatAt.Add(step())); !m.keepsQuiet() || m.Now.Sub(m.traffic.SpokeAt) >= quietTime {
			m.queue(sayStatus)
		}
	}
}

// keepsQuiet reports whether the line's requests and replies stand in for START and keepalives.
// Any other small frame would make a proxy that has Nagle's algorithm on hold the next one back.
func (m *Machine) keepsQuiet() bool {
	return m.spec.Workload == measure.RequestResponse && !m.spec.Lossy
}

func (x *extended) compose(m *Machine, queued message, local *measure.Report) (frames [][]byte) {
	seal := func(t frame.Type, sequence, aux1 uint64, body []byte) []byte {
		h := m.wire.header(t, m.wire.flags&directionFlags)
		h.Sequence, h.Time, h.Aux1 = sequence, m.stamp(), aux1
		return extension.AppendSealed(nil, h, body)
	}
	if queued&sayAck != 0 {
		frames = append(frames, seal(frame.Ack, 0, max(x.answerAt, m.request.header.Time), nil))
	}
	if queued&sayMove != 0 {
		frames = append(frames, x.moveAnswer(m))
	}
	if queued&sayEchoes != 0 {
		frames = x.probes.appendEchoes(frames, m)
	}
	if queued&(sayStatus|sayError) == 0 {
		return frames
	}
	status, t := extension.Status{Reached: x.reached, Report: *local}, x.unacknowledged(m)
	if x.probes.report(m, &status.Report); x.asks && t == frame.Progress {
		t = frame.Start // which is always answered
	}
	if err := m.closing.err; err != nil {
		t, status.Code, status.Reason, status.Objection = frame.Error, measure.CodeOf(err), err.Error(), measure.ObjectionOf(err)
	} else {
		x.attachMarks(m, &status)
	}
	x.serial++
	x.told = x.reached
	limit := udp.MinPayload
	for _, lineLimit := range []int{m.maxDatagram, m.spec.MaxDatagram} {
		if lineLimit > 0 {
			limit = min(limit, lineLimit)
		}
	}
	sealed := seal(t, x.serial, 0, status.EncodeWithin(limit-frame.HeaderSize-extension.ChecksumSize))
	if m.spec.Lossy && (m.phase >= control.Closing || m.role == measure.Client && x.has(extension.SawReport)) {
		return append(frames, slices.Repeat([][]byte{sealed}, lastWordCopies)...)
	}
	return append(frames, sealed)
}

// attachMarks sends the oldest marks that have not been sent, and in the room
// left repeats those before them.
func (x *extended) attachMarks(m *Machine, status *extension.Status) {
	if m.role == measure.Client {
		status.MarksThrough = x.newest.Index
		return
	}
	sent := 0
	for sent < len(x.marks) && x.marks[sent].Index <= x.newest.Index {
		sent++
	}
	if end := min(sent+marksPerFrame, len(x.marks)); end > 0 {
		status.Marks, x.newest = slices.Clone(x.marks[max(end-marksPerFrame, 0):end]), x.marks[end-1]
	}
	if !m.spec.Lossy {
		x.dropMarks(x.newest.Index)
	}
}
