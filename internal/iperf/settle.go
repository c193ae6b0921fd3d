package iperf

import (
	"cmp"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/stats"
)

// This file makes true figures of counts that were cut off. A receiver stops when it is told
// to, so what is on its way is neither received nor lost, and the time is that of its window.

// longTail is more than the last datagrams of a test can have been overtaken by its end. If
// so long a run of them is missing, they were lost.
const longTail = time.Second

func (t *test) settleSent(s *stream) {
	sent := s.local.Sending
	if sent.Packets = sent.Bytes / int64(t.spec.PayloadSize); sent.Bytes > 0 && !s.local.SentAll && t.spec.Rate == 0 {
		sent.To = s.stoppedAt // it was waiting for room
	}
	if state := sock.StateOf(s.conn.Socket()); state != nil && s.base != nil {
		s.acked, s.sacked = state.Acked-s.base.Acked, state.Sacked-s.base.Sacked
		s.local.Path = &stats.Path{Protocol: "tcp", Congestion: state.Congestion, Retransmits: state.Retransmits - s.base.Retransmits}
		if bytes, known := s.transmittedBy(state); known {
			t.settleTransmitted(s, bytes)
		}
	}
}

// transmittedBy returns how much payload has left the host since s.base.
func (s *stream) transmittedBy(state *sock.TCPState) (bytes int64, known bool) {
	return state.Transmitted - s.base.Transmitted, state.Transmitted > 0 && s.conn.IsBare()
}

// ownSent returns the totals of a sender that has stopped.
func (s *stream) ownSent() *Counts { return cmp.Or(s.transmitted, sentCounts(&s.local)) }

// settleTransmitted makes the figure that iperf3 prints for a sender. Writes would not do: on
// a slow path the socket takes many seconds' worth at once, and then none.
func (t *test) settleTransmitted(s *stream, bytes int64) {
	s.transmitted = sentCounts(&s.local)
	if bytes != s.transmitted.Bytes || s.drainedAt != 0 {
		s.transmitted.Bytes, s.transmitted.Elapsed = bytes, max(cmp.Or(s.drainedAt, s.stoppedAt)-t.measuredFrom(), s.transmitted.Elapsed)
	}
}

// settleHeld counts what has arrived and cannot be read, since it waits behind a lost segment.
func (s *stream) settleHeld() {
	if state := sock.StateOf(s.conn.Socket()); state != nil && s.base != nil && s.conn.IsBare() && s.local.Receiving.Bytes > 0 {
		gained := state.Held - s.base.Held
		s.local.Receiving.Bytes, s.early = s.local.Receiving.Bytes+max(gained, 0), max(-gained, 0)
	}
}

// direction returns the streams that this end sends on, or the others.
func (t *test) direction(sends bool) []*stream {
	return slices.DeleteFunc(slices.Clone(t.streams), func(s *stream) bool { return s.sends != sends })
}

// settleReceived gives the streams one window, since iperf3 divides their sum by the time of
// any. It covers any silence in which data was due.
func (t *test) settleReceived(streams []*stream) {
	var bytes, early int64
	from, to := measure.Never, time.Duration(0)
	for _, s := range streams {
		if got := s.local.Receiving; got.Bytes > 0 {
			bytes, early, from, to = bytes+got.Bytes, early+s.early, min(from, got.From), max(to, got.To)
		}
	}
	if bytes == 0 {
		return
	}
	due := t.measuredFrom()
	if t.role == measure.Server && t.spec.Warmup == 0 {
		due += t.spec.RTT // for the client to hear that it may begin
	}
	end := min(streams[0].stoppedAt, due+cmp.Or(t.spec.Duration, measure.Never))
	if t.spec.Bytes > 0 && (t.spec.Duration == 0 || bytes >= t.spec.Bytes) {
		end = to
	}
	// A stream of few arrivals has allowed a round trip for its first.
	from = max(from, min(due, t.env.Line.Group.Arrival.Get()))
	length := max(to-from, end-due, t.scheduled(bytes), time.Microsecond)
	if 0 < early && early < bytes { // intervals have shown them, so they are given their time
		length += time.Duration(float64(length) * float64(early) / float64(bytes-early))
	}
	to = max(to, min(from+length, end))
	for _, s := range streams {
		got := s.local.Receiving
		s.silence, got.From, got.To = end-max(got.To, due), to-length, to
	}
}

// scheduled returns how long the streams of a paced test take to send so much. Less would count
// blocks that went at the end of the window as if they had taken no time.
func (t *test) scheduled(bytes int64) time.Duration {
	if t.spec.Rate == 0 {
		return 0
	}
	// A peer's claim of more than it had time for is not made good with time that never passed.
	return time.Duration(min(float64(bytes)*8e9/float64(t.spec.Rate)/float64(t.spec.Streams), float64(t.now()+longTail+t.gap())))
}

// gap returns the time between a paced stream's blocks, or its bursts.
func (t *test) gap() time.Duration {
	if t.spec.Rate == 0 {
		return 0
	}
	return time.Duration(min(8e9*float64(t.spec.PayloadSize*max(t.spec.Burst, 1))/float64(t.spec.Rate), float64(MaxTime)))
}

// An ending is what a client saw of the end of its upload.
type ending struct {
	// overAt is when it found the test over.
	overAt time.Duration
	// It told the server at toldAt, which answered at answeredAt. lost is set if the path
	// dropped its first try, so that the server went on counting nothing.
	toldAt, answeredAt time.Duration
	lost               bool
	// idle is how long before toldAt the last of the upload is known to have arrived, if
	// nothing was queued.
	idle time.Duration
	// fillsWindow is set if the upload went on until the answer, and countedToAnswer if its
	// count runs until then too, whatever time the server claims.
	fillsWindow, countedToAnswer bool
}

// reconcile completes the figures, once each stream has both accounts.
func (t *test) reconcile() {
	for _, s := range t.direction(false) {
		if got := s.local.Receiving; t.spec.Lossy && s.silence > longTail+2*t.gap() {
			got.Lost = max(s.peer.Sending.Packets-got.Packets, got.Lost)
		}
	}
	var sent, received int64
	var sending, claimed time.Duration
	senders := t.direction(true)
	for _, s := range senders {
		t.reconcileCounts(s)
		own, got := s.local.Sending, s.peer.Receiving
		sent, received, sending, claimed = sent+own.Bytes, received+got.Bytes, max(sending, own.To-own.From), max(claimed, got.To)
	}
	window := cmp.Or(claimed, t.stopped-t.measuredFrom()-t.spec.RTT)
	if t.role == measure.Client {
		window = t.uploadWindow(claimed, t.spec.Lossy || received >= sent)
	}
	if t.spec.Warmup == 0 && sent > 0 && !t.ending.fillsWindow { // it came no faster than it was sent
		window = max(window, time.Duration(float64(sending)*float64(received)/float64(sent)))
	}
	for _, s := range senders {
		s.peer.Receiving.Span = measure.Span{From: t.measuredFrom(), To: t.measuredFrom() + max(window, t.scheduled(received), time.Microsecond)}
	}
}

// reconcileCounts does that for the counts of a stream that this end sent on.
func (t *test) reconcileCounts(s *stream) {
	sent, got, size := s.local.Sending, s.peer.Receiving, int64(t.spec.PayloadSize)
	if !t.spec.Lossy && t.role == measure.Client {
		t.addUnread(s)
	}
	if t.spec.Warmup == 0 {
		sent.Bytes = max(sent.Bytes, got.Bytes) // a write that was cut off had not been counted
		sent.Packets = sent.Bytes / size
	}
	// A client's end follows its last datagram. A server's may wait long in a queue.
	tail := s.written/size - s.highest
	if t.spec.Lossy && t.role == measure.Client && s.local.SentAll && tail > 1 && float64(tail)*float64(sent.To-sent.From) > float64(sent.Packets)*float64(longTail) {
		got.Lost += tail
	}
}

// addUnread adds to a server's count what had reached it and could not yet be read. A stock one
// counts only whole blocks, and any leaves out what waits behind a lost segment: on a slow path,
// each is a tenth or more. TCP's acknowledgments have both, if they agree with its count to
// within a block, as they do when nothing between holds data.
func (t *test) addUnread(s *stream) {
	got, length := s.peer.Receiving, int64(t.params.Length)
	inBlocks := got.Bytes%length == 0
	switch acked := s.acked; {
	case got.Bytes >= s.written:
	case s.conn.IsBare() && acked > 0 && max(acked-got.Bytes, got.Bytes-acked) < length:
		if t.fillsWindow() && s.sacked != 0 {
			// A server that counts bytes may have ended its time with the last that it could read.
			got.Bytes, t.ending.countedToAnswer = min(max(acked+s.sacked, 0), s.written), t.ending.countedToAnswer || !inBlocks
		} else if inBlocks {
			got.Bytes = min(acked, s.written)
		}
	case inBlocks:
		t.doubts.Uncounted += length
	}
}

// uploadWindow returns the time in which the bytes that a server counted arrived, given its
// claim, and whether nothing was left on the way.
func (t *test) uploadWindow(claimed time.Duration, complete bool) time.Duration {
	e := &t.ending
	// The news of the end cannot have travelled faster than the first data did. The server's
	// clock started a round trip before those came, which a warm-up covers.
	least, window := e.toldAt-t.measuredFrom(), e.answeredAt-t.measuredFrom()
	unqueued := least + t.spec.RTT
	if t.spec.Warmup == 0 {
		window, unqueued = window-t.spec.RTT, least
	}
	if claimed > 0 && !e.countedToAnswer {
		window = min(window, claimed)
	}
	if window = max(window, least); e.lost && !e.fillsWindow {
		window = min(window, unqueued)
	}
	if window-unqueued < settleTime/2 && complete {
		window -= e.idle
	}
	return window
}
