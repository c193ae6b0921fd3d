package stats

import (
	"time"

	"github.com/speedtest/speedtest/internal/unitjson"
)

// An Interval is what arrived in one direction, over all streams, in one slice
// of a test. Times count from the direction's first measured arrival.
type Interval struct {
	Start   time.Duration `json:"start_s"`
	End     time.Duration `json:"end_s"`
	Bytes   int64         `json:"bytes"`
	Packets int64         `json:"packets"`
	Rate    Rate          `json:"bits_per_second"`
	// Lost counts the packets found missing, and Jitter is the worst stream's.
	// Both are unknown if nothing arrived.
	Lost   *int64         `json:"lost_packets,omitempty"`
	Jitter *time.Duration `json:"jitter_us,omitempty"`
	// Retransmits and Window come from the sender's transport, and cover the
	// first hop only. Window is the sum of the streams' congestion windows.
	Retransmits *int64 `json:"retransmits,omitempty"`
	Window      int64  `json:"window_bytes,omitzero"`
	// Offered marks an interval that shows what was sent, not what arrived,
	// because a plain server does not say.
	Offered bool `json:"offered,omitzero"`
	// StreamBytes splits Bytes by stream. It is in live reports only.
	StreamBytes []int64 `json:"stream_bytes,omitempty"`
	// RTT covers the latency probes that came back in the interval, if any did. It too is in
	// live reports only.
	RTT *Distribution `json:"rtt_us,omitempty"`
}

// MarshalJSON implements [json.Marshaler].
func (i Interval) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&i) }

// UnmarshalJSON implements [json.Unmarshaler].
func (i *Interval) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, i) }
