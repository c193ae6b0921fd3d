package engine

import (
	"slices"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/meter"
)

const (
	// A status goes at least every maxHeartbeat, as a keepalive, and with each
	// interval down to minHeartbeat.
	maxHeartbeat = time.Second
	minHeartbeat = 100 * time.Millisecond
	// reportLinger is how long a server that has reported waits on a silent
	// client, whose last acknowledgement may have been lost.
	reportLinger = 5 * time.Second
	// marksPerFrame fits in a small datagram beside the rest of a status.
	marksPerFrame = 8
	// lastWordCopies is how often a frame that nobody will acknowledge is sent on
	// a lossy line.
	lastWordCopies = 3
)

// extended is the dialect of two ends that both have the extension. Each sends
// its whole status, and repeats it until the peer's shows that it arrived.
type extended struct {
	*Endpoint
	serial, peerSerial uint64
	// told holds the milestones that have been written.
	told                        extension.Milestones
	beatAt, askedAt, reportedAt time.Time
	marksThrough                int64 // the newest mark that the client holds, or the server has written
}

func (x *extended) receive(h *frame.Header, whole []byte) error {
	if h.Type == frame.Hello {
		return x.repeated(x.env.Server && extension.Offered(h) && h.Aux2 == x.params.TestID)
	}
	if !x.params.owns(h) {
		return errForeign
	}
	body, intact := extension.Open(whole)
	if !intact {
		return errChecksum
	}
	switch h.Type {
	case frame.Answer:
		if x.env.Server && !x.ending.begun() && x.params.lossy() {
			x.link.ackEcho = h.Time
			x.queue(sayAck)
		}
		return x.repeated(x.env.Server)
	case frame.Challenge, frame.Ack:
		return x.repeated(!x.env.Server)
	case frame.Probe, frame.Echo:
		return x.receiveProbe(h, body)
	}
	status, err := extension.DecodeStatus(body)
	if err != nil {
		return err
	}
	x.link.idle.observe(h, x.env.Group.clock(x.inputAt))
	if h.Type == frame.Error {
		x.adopt(h.Sequence, status)
		x.peerFailed(status.Code, status.Reason)
		return nil
	}
	return x.receiveStatus(h, status)
}

// repeated passes over a frame of the handshake, where one may come again.
func (x *extended) repeated(fits bool) error {
	if !fits || !x.params.lossy() {
		return errUnexpected
	}
	return nil
}

func (x *extended) receiveStatus(h *frame.Header, status *extension.Status) error {
	if status.Reached&extension.Ended != 0 {
		if status.Sending == nil && x.receiver != nil {
			return errUnexpected
		}
		var sent extension.Sending
		if status.Sending != nil {
			sent = *status.Sending
		}
		if err := x.peerEnded(sent); err != nil {
			return err
		}
	}
	if err := x.receiveMarks(status); err != nil {
		return err
	}
	hadMarks := len(status.Marks) > 0
	x.adopt(h.Sequence, status)
	if x.env.Server && x.peerHas(extension.Started) {
		x.begin(x.inputAt)
	}
	if x.peerHas(extension.Reported) {
		x.reach(extension.SawReport)
	}
	if x.params.lossy() && (h.Type != frame.Progress || hadMarks) && !x.ending.begun() {
		x.queue(sayStatus) // the peer is waiting for an acknowledgement
	}
	x.alert()
	return nil
}

// adopt keeps the peer's status, unless a newer one has overtaken it.
func (x *extended) adopt(serial uint64, status *extension.Status) {
	if serial <= x.peerSerial {
		return
	}
	if now, before := status.Receiving, x.peer.Receiving; now != nil && now.Heard > 0 && (before == nil || now.Heard > before.Heard) {
		x.watch.progressAt = x.inputAt
	}
	status.Reached |= x.peer.Reached
	status.Marks = nil
	x.peer, x.peerSerial = *status, serial
}

func (x *extended) receiveMarks(status *extension.Status) error {
	if x.env.Server {
		if x.receiver != nil {
			x.receiver.marker.drop(status.MarksThrough)
		}
		return nil
	}
	// No honest clock runs twice as fast as ours. The bound limits our memory.
	possible := int64(2*(x.inputAt.Sub(x.watch.opened)+time.Second)/x.params.Interval) + 1
	for _, mark := range status.Marks {
		if mark.Index > possible || x.sender == nil {
			return errUnexpected
		}
		if mark.Index > x.marksThrough {
			x.marks, x.marksThrough = append(x.marks, mark), mark.Index
		}
	}
	return nil
}

// waitingMarks returns the server's marks that the client may not have.
func (x *extended) waitingMarks() []meter.Mark {
	if !x.env.Server || x.receiver == nil {
		return nil
	}
	return x.receiver.marker.marks[:x.receiver.marker.released]
}

// unacknowledged returns the type that announces the first of this end's
// milestones that the peer may not know of, or PROGRESS.
func (x *extended) unacknowledged() frame.Type {
	waits := func(mine, acknowledgement extension.Milestones) bool {
		if !x.params.lossy() {
			return x.has(mine) && x.told&mine == 0
		}
		return x.has(mine) && !x.peerHas(acknowledgement)
	}
	switch {
	case waits(extension.Ended, extension.SawEnd):
		return frame.End
	case waits(extension.Reported, extension.SawReport):
		return frame.Report
	case !x.env.Server && waits(extension.Started, extension.Started):
		return frame.Start
	}
	return frame.Progress
}

func (x *extended) advance(a *alarm) {
	if !x.has(extension.Reported) && x.readyToReport() {
		x.reportedAt = a.now
		x.report()
	}
	if x.over(a) {
		x.conclude(nil)
		return
	}
	marks := x.waitingMarks()
	switch {
	case len(marks) > 0 && marks[len(marks)-1].Index > x.marksThrough:
		x.queue(sayStatus)
		x.askedAt = a.now
	case !x.params.lossy() || len(marks) == 0 && x.unacknowledged() == frame.Progress:
		x.askedAt = time.Time{}
	case x.askedAt.IsZero():
		x.askedAt = a.now
	}
	if x.params.lossy() && !x.askedAt.IsZero() && x.repeatDue(a, &x.askedAt) {
		x.queue(sayStatus)
	}
	x.heartbeat(a)
}

// readyToReport reports whether this end's figures are final. The server speaks
// last, so that its transport's figures cover the drain. A client that received
// nothing has no more to say than its END did.
func (x *extended) readyToReport() bool {
	switch {
	case !x.has(extension.Started) || !x.trafficOver():
		return false
	case !x.env.Server:
		return x.receiver != nil
	case x.probes != nil:
		return x.has(extension.SawEnd)
	}
	return len(x.waitingMarks()) == 0 && (x.sender == nil || x.has(extension.SawReport))
}

func (x *extended) over(a *alarm) bool {
	if !x.env.Server {
		return x.has(extension.SawReport) && x.trafficOver()
	}
	// The client closes first: closing a QUIC connection, or a TCP socket with
	// input unread, discards what the peer has yet to read.
	return x.told&extension.Reported != 0 && (x.peerHas(extension.SawReport) ||
		x.readErr != nil || x.writeErr != nil || a.due(x.watch.heardAt.Add(reportLinger+2*x.params.RTT)) ||
		a.due(x.reportedAt.Add(maxSilence)))
}

// heartbeat keeps step with the intervals, so that each has fresh figures from
// the sender's transport.
func (x *extended) heartbeat(a *alarm) {
	period := min(max(x.params.Interval, minHeartbeat), maxHeartbeat)
	if x.beatAt.Before(x.watch.started) {
		x.beatAt = x.watch.started
	}
	step := func() time.Duration {
		if x.receiver == nil {
			return period
		}
		// Two early beats leave the sender figures for a test that is soon cut short.
		return min(max(x.beatAt.Sub(x.watch.started), period/4), period)
	}
	if a.due(x.beatAt.Add(step())) {
		x.beatAt = x.watch.started.Add(a.now.Sub(x.watch.started).Truncate(step()))
		a.due(x.beatAt.Add(step()))
		x.queue(sayStatus)
	}
}

func (x *extended) compose(queued message, local *extension.Status, now time.Time) (frames [][]byte) {
	seal := func(t frame.Type, sequence, aux1 uint64, body []byte) []byte {
		h := x.params.header(t, x.params.Flags&directionFlags)
		h.Sequence, h.Time, h.Aux1 = sequence, x.env.Group.stamp(now), aux1
		return extension.AppendSealed(nil, h, body)
	}
	if queued&sayAck != 0 {
		frames = append(frames, seal(frame.Ack, 0, x.link.ackEcho, nil))
	}
	if queued&sayEchoes != 0 {
		frames = append(frames, x.composeEchoes(now)...)
	}
	if queued&(sayStatus|sayError) == 0 {
		return frames
	}
	t := x.unacknowledged()
	if err := x.ending.err; err != nil {
		t, local.Code, local.Reason = frame.Error, CodeOf(err), err.Error()
	} else {
		x.attachMarks(local)
	}
	x.serial++
	x.told = x.reached
	limit := SafeDatagram
	if x.link.MaxDatagram > 0 {
		limit = min(limit, x.link.MaxDatagram)
	}
	status := seal(t, x.serial, 0, local.EncodeWithin(limit-frame.HeaderSize-extension.ChecksumSize))
	if x.params.lossy() && (x.ending.begun() || !x.env.Server && x.has(extension.SawReport)) {
		return append(frames, slices.Repeat([][]byte{status}, lastWordCopies)...)
	}
	return append(frames, status)
}

// attachMarks sends the oldest marks that have not been sent, and in the room
// left repeats those before them. Marks are running totals, so one that never
// arrives only joins two intervals.
func (x *extended) attachMarks(local *extension.Status) {
	if !x.env.Server {
		local.MarksThrough = x.marksThrough
		return
	}
	marks, sent := x.waitingMarks(), 0
	for sent < len(marks) && marks[sent].Index <= x.marksThrough {
		sent++
	}
	end := min(sent+marksPerFrame, len(marks))
	if end == 0 {
		return
	}
	local.Marks, x.marksThrough = slices.Clone(marks[max(end-marksPerFrame, 0):end]), marks[end-1].Index
	if !x.params.lossy() {
		x.receiver.marker.drop(x.marksThrough)
	}
}
