package stats

import (
	"time"

	"github.com/speedtest/speedtest/internal/unitjson"
)

// Path is what the transport under a line knows of its own sending. It covers
// the first hop only: behind a proxy, it says nothing of the rest of the way.
type Path struct {
	// Protocol is "tcp" or "quic".
	Protocol string `json:"protocol"`
	// Congestion names the congestion control, if it is known.
	Congestion string `json:"congestion,omitempty"`
	// Retransmits counts TCP segments sent again, or QUIC packets declared lost.
	Retransmits int64 `json:"retransmits"`
	// Segments counts the TCP segments of data, or the QUIC packets, that were sent,
	// retransmits included. It is 0 if that is unknown.
	Segments int64 `json:"segments,omitzero"`
	// RTT is the transport's smoothed round-trip time, and MinRTT its lowest.
	RTT    time.Duration `json:"rtt_us,omitzero"`
	MinRTT time.Duration `json:"min_rtt_us,omitzero"`
	// Window is the congestion window in bytes, or 0 if it is unknown.
	Window int64 `json:"window_bytes,omitzero"`
	// Busy is the time spent with data to send. ReceiveWindowLimited and
	// SendBufferLimited are the parts of it for which the peer's window, or the
	// local send buffer, held the sender back.
	Busy                 *time.Duration `json:"busy_us,omitempty"`
	ReceiveWindowLimited *time.Duration `json:"receive_window_limited_us,omitempty"`
	SendBufferLimited    *time.Duration `json:"send_buffer_limited_us,omitempty"`
}

// MarshalJSON implements [json.Marshaler].
func (p Path) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&p) }

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Path) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, p) }
