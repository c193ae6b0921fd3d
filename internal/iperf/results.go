package iperf

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/stats"
)

// results are what the two ends exchange after a test.
type results struct {
	CPU       float64 `json:"cpu_util_total"`
	UserCPU   float64 `json:"cpu_util_user"`
	SystemCPU float64 `json:"cpu_util_system"`
	// HasRetransmits is 1 or 0, or -1 from an end that only received.
	HasRetransmits count  `json:"sender_has_retransmits"`
	Congestion     string `json:"congestion_used,omitempty"`
	Output
	// Streams is a list of [streamResults]. Its length is checked before it is decoded.
	Streams json.RawMessage `json:"streams"`
}

// streamResults are one end's counts. Packets is the highest number that was sent or seen.
// It and Errors, the lost ones, include those omitted; Bytes does not.
type streamResults struct {
	ID          count   `json:"id"`
	Bytes       count   `json:"bytes"`
	Retransmits count   `json:"retransmits"`
	Jitter      float64 `json:"jitter"`
	Errors      count   `json:"errors"`
	Packets     count   `json:"packets"`
	// Versions before 3.14 lack these two.
	OmittedErrors  *count  `json:"omitted_errors"`
	OmittedPackets *count  `json:"omitted_packets"`
	Start          float64 `json:"start_time"`
	End            float64 `json:"end_time"`
}

// A count is -1 if it is unknown, which some versions print as 2^64-1.
type count int64

func (c *count) UnmarshalJSON(text []byte) error {
	var n float64
	err := json.Unmarshal(text, &n)
	if *c = -1; n >= 0 && n < math.MaxInt64/4/MaxStreams {
		*c = count(n)
	}
	return err
}

// maxResults bounds a peer's results, but for a server's output.
func (t *test) maxResults() int { return 4<<10 + 512*t.lines() }

// idOf returns that of the nth stream. There is no 2.
func idOf(n int) count { return count(n + 1 + min(n, 1)) }

// ownResults leaves the warm-up's loss out of Errors, so that every version shows the
// measured part's.
func (t *test) ownResults(output Output) []byte {
	own := results{HasRetransmits: -1, Congestion: t.outcome.Congestion, Output: output}
	if used := t.outcome.CPU; used != nil {
		own.CPU, own.UserCPU, own.SystemCPU = used.User+used.System, used.User, used.System
	}
	var all []streamResults
	for n, s := range t.streams {
		_, traffic := s.Account()
		c, omitted := receivedCounts(&s.local), traffic.Received.Omitted
		if s.sends {
			c, omitted = s.ownSent(), (traffic.Written-traffic.Sent.Bytes)/int64(t.spec.PayloadSize)
			own.HasRetransmits = 0
		}
		r := streamResults{ID: idOf(n), Bytes: count(c.Bytes), Retransmits: -1, End: c.Elapsed.Seconds(), OmittedErrors: new(count), OmittedPackets: new(count)}
		if c.Retransmits != nil {
			own.HasRetransmits, r.Retransmits = 1, count(*c.Retransmits)
		}
		if t.spec.Lossy {
			r.Jitter, r.Errors, r.Packets, *r.OmittedPackets = c.Jitter.Seconds(), count(c.Lost), count(omitted+c.Packets), count(omitted)
		}
		if r.End == 0 { // a stock client divides by it
			r.End = max(s.stoppedAt-t.measuredFrom(), time.Microsecond).Seconds()
		}
		all = append(all, r)
	}
	own.Streams, _ = json.Marshal(all) // they are finite numbers
	return message(own)
}

// takeResults gives each stream the peer's account, or none of them any.
func (t *test) takeResults(text []byte) error {
	var peer results
	var all []streamResults
	err := json.Unmarshal(text, &peer)
	if err == nil && len(peer.Streams) > t.maxResults() {
		err = fmt.Errorf("they take %d bytes for %d streams", len(peer.Streams), len(t.streams))
	} else if err == nil {
		err = json.Unmarshal(peer.Streams, &all)
	}
	if err != nil {
		return measure.ProtocolError.Errorf("the peer's results cannot be read: %w", err)
	}
	byID := map[count]*streamResults{}
	for i := range all {
		byID[all[i].ID] = &all[i]
	}
	reports := make([]measure.Report, len(t.streams))
	for n, s := range t.streams {
		switch r := byID[idOf(n)]; {
		case r == nil || r.Bytes < 0:
			return measure.ProtocolError.Errorf("the peer's results lack stream %d", idOf(n))
		case s.sends:
			reports[n].Receiving = t.peerReceived(s, r)
		default:
			reports[n] = t.peerSent(r, &peer)
		}
	}
	if err := t.checkClaims(reports); err != nil {
		return measure.ProtocolError.Errorf("the peer %w", err)
	}
	for n, s := range t.streams {
		s.peer = reports[n]
	}
	t.reconcile()
	t.exchanged = true
	const mostCores = 1 << 16
	if min(peer.UserCPU, peer.SystemCPU) >= 0 && max(peer.UserCPU, peer.SystemCPU) < 100*mostCores {
		t.outcome.PeerCPU = &CPU{peer.UserCPU, peer.SystemCPU}
	}
	if t.outcome.PeerCongestion = peer.Congestion[:min(len(peer.Congestion), maxCongestion)]; t.role == measure.Client {
		t.outcome.Output = peer.Output
	}
	return nil
}

// maxCongestion is the longest name that Linux has room for.
const maxCongestion = 15

// seconds returns a time that the peer has measured, or 0 if it cannot be one.
func (t *test) seconds(s float64) time.Duration {
	if s < 0 || s > meter.Longest(t.now()).Seconds() {
		return 0
	}
	return time.Duration(s * float64(time.Second))
}

func (t *test) peerSent(r *streamResults, peer *results) (report measure.Report) {
	report.Sending = &measure.Sending{Bytes: int64(r.Bytes), Packets: int64(r.Bytes) / int64(t.spec.PayloadSize)}
	report.Sending.To = t.seconds(r.End - r.Start)
	if !t.spec.Lossy && peer.HasRetransmits == 1 && r.Retransmits >= 0 {
		report.Path = &stats.Path{Protocol: "tcp", Congestion: peer.Congestion[:min(len(peer.Congestion), maxCongestion)], Retransmits: int64(r.Retransmits)}
	}
	return report
}

// peerReceived has the peer's own time in its span, for reconcile to judge.
func (t *test) peerReceived(s *stream, r *streamResults) *measure.Receiving {
	got, length := new(measure.Receiving), int64(t.spec.PayloadSize)
	got.Bytes, got.Packets, got.To = int64(r.Bytes), int64(r.Bytes)/length, t.seconds(r.End-r.Start)
	if !t.spec.Lossy {
		return got
	}
	s.highest = max(int64(r.Packets), 0)
	lost := min(max(int64(r.Errors), 0), s.highest)
	switch arrived := s.highest - lost; {
	case r.OmittedPackets != nil && r.OmittedErrors != nil && min(*r.OmittedPackets, *r.OmittedErrors) >= 0:
		measured := max(s.highest-int64(*r.OmittedPackets), 0)
		got.Lost = min(max(lost-int64(*r.OmittedErrors), 0), measured)
		got.Packets = measured - got.Lost
	case t.spec.Warmup > 0:
		// It does not say how many were lost in the warm-up, so the share is the whole run's.
		t.doubts.LossCoversWarmup, got.Packets = lost > 0 || t.doubts.LossCoversWarmup, min(got.Packets, arrived)
		got.Lost = int64(float64(lost) * float64(got.Packets) / float64(max(arrived, 1)))
	default:
		got.Packets, got.Lost = arrived, lost
	}
	got.Bytes = min(got.Bytes, min(got.Packets, s.written/length)*length) // it counts duplicates, and stray datagrams
	if got.Packets > 1 && r.Jitter > 0 {
		got.Jitter = new(t.seconds(r.Jitter))
	}
	return got
}

// checkClaims goes by totals, since a proxy may have changed the order of the streams.
func (t *test) checkClaims(reports []measure.Report) error {
	var written, bytes, datagrams int64
	for n, s := range t.streams {
		if got := reports[n].Receiving; got != nil {
			written, bytes, datagrams = written+s.written, bytes+got.Bytes, datagrams+s.highest
		}
	}
	switch sent := written / int64(t.spec.PayloadSize); {
	case bytes > written:
		return fmt.Errorf("claims to have received %d bytes, but at most %d were sent", bytes, written)
	case t.spec.Lossy && datagrams > sent:
		return fmt.Errorf("claims to have seen datagrams numbered up to %d, but at most %d were sent", datagrams, sent)
	}
	return nil
}
