package iperf

import (
	"cmp"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/cpu"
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
		s.acked = state.Acked - s.base.Acked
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

// settleReceived stretches the span over any silence in which data was due.
func (t *test) settleReceived(s *stream) {
	got, due := s.local.Receiving, t.measuredFrom()
	if t.role == measure.Server && t.spec.Warmup == 0 {
		due += t.spec.RTT // for the client to hear that it may begin
	}
	window := s.stoppedAt - due
	if t.spec.Duration > 0 {
		window = min(window, t.spec.Duration)
	}
	if t.spec.Bytes > 0 && (t.spec.Duration == 0 || got.Bytes >= t.spec.Share(t.spec.Bytes)) {
		window = got.To - due
	}
	if got.Bytes > 0 {
		s.silence = due + window - got.To
		length := max(got.To-got.From, window, t.scheduled(got.Bytes))
		got.To = max(got.To, min(got.From+length, due+window))
		got.From = got.To - length
	}
}

// scheduled returns how long a paced stream takes to send so much. Less would count a block
// that went at the end of the window as if it had taken no time.
func (t *test) scheduled(bytes int64) time.Duration {
	if t.spec.Rate == 0 {
		return 0
	}
	return time.Duration(min(float64(bytes)*8e9/float64(t.spec.Rate), float64(t.now()+longTail)+8e9*float64(t.spec.PayloadSize*max(t.spec.Burst, 1))/float64(t.spec.Rate)))
}

// An ending is what a client saw of the end of its upload.
type ending struct {
	// It told the server at toldAt, which answered at answeredAt. lost is set if the path
	// dropped its first try, so that the server went on counting nothing.
	toldAt, answeredAt time.Duration
	lost               bool
	// idle is how long before toldAt the last of the upload is known to have arrived, if
	// nothing was queued.
	idle time.Duration
	// fillsWindow is set if the upload went on until the answer.
	fillsWindow bool
}

// reconcile completes a stream's figures, once it has both accounts.
func (t *test) reconcile(s *stream) {
	if !s.sends {
		got := s.local.Receiving
		if t.spec.Lossy && s.silence > longTail+2*t.scheduled(int64(t.spec.PayloadSize*max(t.spec.Burst, 1))) {
			got.Lost = max(s.peer.Sending.Packets-got.Packets, got.Lost)
		}
		return
	}
	sent, got := s.local.Sending, s.peer.Receiving
	if !t.spec.Lossy {
		t.addPartialBlock(s)
	}
	if t.spec.Warmup == 0 {
		sent.Bytes = max(sent.Bytes, got.Bytes) // a write that was cut off had not been counted
		sent.Packets = sent.Bytes / int64(t.spec.PayloadSize)
	}
	window, sending := t.downloadWindow(got.To), sent.To-sent.From
	if t.role == measure.Client {
		window = t.uploadWindow(s, got.To)
		tail := s.written/int64(t.spec.PayloadSize) - s.highest
		if t.spec.Lossy && s.local.SentAll && float64(tail)*float64(sending) > float64(sent.Packets)*float64(longTail) && tail > 1 {
			got.Lost += tail
		}
	}
	if t.spec.Warmup == 0 && sent.Bytes > 0 { // it came no faster than it was sent
		window = max(window, time.Duration(float64(sending)*float64(got.Bytes)/float64(sent.Bytes)))
	}
	got.From = t.measuredFrom()
	got.To = got.From + max(window, t.scheduled(got.Bytes), time.Microsecond)
}

// addPartialBlock corrects a stock receiver, which counts only whole blocks: on a slow path,
// that leaves out a tenth. TCP's acknowledgments have the rest, if they agree with its count
// to within a block, as they do when nothing between holds data.
func (t *test) addPartialBlock(s *stream) {
	got, length := s.peer.Receiving, int64(t.spec.PayloadSize)
	if acked := s.acked; t.role == measure.Client && s.conn.IsBare() && acked > 0 && got.Bytes%length == 0 && max(acked-got.Bytes, got.Bytes-acked) < length {
		got.Bytes = min(acked, s.written)
	}
}

// downloadWindow returns the time in which a client counted, given its claim.
func (t *test) downloadWindow(claimed time.Duration) time.Duration {
	if claimed == 0 {
		return t.stopped - t.measuredFrom() - t.spec.RTT
	}
	return claimed
}

// uploadWindow returns the time in which the bytes that a server counted arrived, given its claim.
func (t *test) uploadWindow(s *stream, claimed time.Duration) time.Duration {
	e := &t.ending
	// The news of the end cannot have travelled faster than the first data did. The server's
	// clock started a round trip before those came, which a warm-up covers.
	least, window := e.toldAt-t.measuredFrom(), e.answeredAt-t.measuredFrom()
	unqueued := least + t.spec.RTT
	if t.spec.Warmup == 0 {
		window, unqueued = window-t.spec.RTT, least
	}
	if claimed > 0 {
		window = min(window, claimed)
	}
	if window = max(window, least); e.lost && !e.fillsWindow {
		window = min(window, unqueued)
	}
	if window-unqueued < settleTime/2 && (t.spec.Lossy || s.peer.Receiving.Bytes >= s.local.Sending.Bytes) {
		window -= e.idle
	}
	return window
}

// records returns one for each stream of the request, with both its directions.
func (t *test) records(err error) []measure.Line {
	records := make([]measure.Line, max(t.spec.Streams, 1))
	for i := range records {
		records[i] = measure.Line{Role: t.role, Stream: i}
	}
	for _, s := range t.streams {
		if !s.stopped {
			continue
		}
		r, whole := &records[s.index], measure.Completion{SentAll: t.exchanged, Final: t.exchanged}
		own := s.record.Local
		if s.sends {
			own.Receiving, r.Peer.Receiving = r.Local.Receiving, s.peer.Receiving
		} else {
			own.Sending, own.Path, r.Peer.Sending, r.Peer.Path = r.Local.Sending, r.Local.Path, s.peer.Sending, s.peer.Path
		}
		r.Spec, r.Local, r.Dial = &t.spec, own, s.dial()
		r.Local.Completion, r.Peer.Completion = whole, whole
		r.Local.CPU, r.Peer.CPU = t.thousandths(t.outcome.CPU), t.thousandths(t.outcome.PeerCPU)
	}
	records[0].Err, records[0].Local.CPULimit = err, int64(math.Round(1000*cpu.Limit()))
	return records
}

func (s *stream) dial() *time.Duration {
	if s.conn.DialTime == 0 {
		return nil
	}
	return new(s.conn.DialTime)
}

// thousandths are those of a core. A short test is below the kernel's accounting.
func (t *test) thousandths(used *CPU) *int64 {
	if used == nil || t.stopped-t.began < cpu.MinSpan {
		return nil
	}
	return new(int64(math.Round(10 * (used.User + used.System))))
}
