package stats

import (
	"bytes"
	"time"

	"github.com/speedtest/speedtest/internal/unitjson"
)

// Sent is a sender's account of the measured part of a test. Bytes are payload
// bytes, and a packet is a DATA frame.
type Sent struct {
	Bytes   int64 `json:"bytes"`
	Packets int64 `json:"packets"`
	// Rate is the rate offered to the path, which says nothing of what arrived.
	Rate Rate `json:"bits_per_second,omitzero"`
	// Elapsed is the sending time: when paced, up to the next frame's due time.
	Elapsed time.Duration `json:"seconds,omitzero"`
	// Forgiven is the lateness that a paced sender did not make up for.
	Forgiven time.Duration `json:"forgiven_s,omitzero"`
	// Paused is the time for which it sent only a trickle, because the other end was silent
	// or out of reach.
	Paused time.Duration `json:"paused_s,omitzero"`
	// LocalDrops counts datagrams that the sender's own kernel had no room for.
	// They are among the packets sent, and so among those lost.
	LocalDrops int64 `json:"local_drops,omitzero"`
	// Source says whose count this is. It is empty if the count is unknown.
	Source Source `json:"source"`
}

// Received is a receiver's account of the measured part of a test. Once the
// sender's count is in, packets sent = Packets + Lost.
type Received struct {
	// Bytes and Packets count each frame once, however often it came.
	Bytes   int64 `json:"bytes"`
	Packets int64 `json:"packets"`
	// Valid counts the packets that were verified and found intact.
	Valid      int64 `json:"valid_packets"`
	Lost       int64 `json:"lost_packets"`
	Duplicates int64 `json:"duplicate_packets"`
	// OutOfOrder counts the packets that came after a later one.
	OutOfOrder int64 `json:"out_of_order_packets"`
	// ValidationErrors counts the packets that were verified and found damaged.
	ValidationErrors int64 `json:"validation_errors"`
	// Jitter is RFC 3550's running estimate at the end of the test, and
	// DelayVariation the whole run's distribution of the samples behind it. For
	// several streams, both are those of the worst.
	Jitter         *time.Duration `json:"jitter_us,omitempty"`
	DelayVariation *Distribution  `json:"delay_variation_us,omitempty"`
	// Stray counts datagrams that were not valid frames of this test.
	Stray int64 `json:"stray_packets,omitzero"`
	// LocalDrops counts what the receiver's own socket dropped for lack of room.
	// One drop may stand for several coalesced datagrams, and a server's socket
	// is shared by all its tests.
	LocalDrops *int64 `json:"local_drops,omitempty"`
	// Source says whose count this is. It is empty if the count is unknown.
	Source Source `json:"source"`
}

// A Source says who kept a count.
type Source string

// The sources of a count.
const (
	// Local is this end of the test.
	Local Source = "local"
	// Peer is the other end, which counts as this one does.
	Peer Source = "peer"
	// PlainPeer is a peer without the protocol extension. Its counters are given
	// as it reported them: WaterWall's count a reordered datagram as lost,
	// duplicate and out of order at once.
	PlainPeer Source = "plain_peer"
	// IPerf3Peer is a peer that speaks iperf3, whose counters are its own too. It reports
	// no duplicates or reordering, so those counts are unknown, and JSON leaves them out.
	IPerf3Peer Source = "iperf3_peer"
)

// CountsRepeats reports whether Duplicates and OutOfOrder are known.
func (r Received) CountsRepeats() bool { return r.Source != IPerf3Peer }

// Loss returns the share of packets that were lost, from 0 to 1. It reports
// false if nothing is known to have been sent.
func (r Received) Loss() (share float64, known bool) {
	if r.Packets+r.Lost <= 0 {
		return 0, false
	}
	return float64(r.Lost) / float64(r.Packets+r.Lost), true
}

// MarshalJSON implements [json.Marshaler].
func (s Sent) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&s) }

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Sent) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, s) }

// MarshalJSON implements [json.Marshaler].
func (r Received) MarshalJSON() ([]byte, error) {
	text, err := unitjson.Marshal(&r)
	if !r.CountsRepeats() {
		text = bytes.Replace(text, []byte(`"duplicate_packets":0,"out_of_order_packets":0,`), nil, 1)
	}
	return text, err
}

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Received) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, r) }
