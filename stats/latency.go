package stats

import (
	"time"

	"github.com/speedtest/speedtest/internal/unitjson"
)

// Latency is the summary of a run of probes. Upstream is from the prober to
// the server, and downstream is the way back.
type Latency struct {
	// Sent = Received + Lost + InFlight. Received counts each probe once.
	Sent     int64 `json:"sent"`
	Received int64 `json:"received"`
	Lost     int64 `json:"lost"`
	// InFlight counts probes that were neither answered nor overdue when the
	// summary was made. It is 0 for a run that was not cut short.
	InFlight int64 `json:"in_flight,omitzero"`

	// LostUpstream and LostDownstream count the losses that the server's
	// reports place in that direction, and are nil if it made none.
	// LostUndetermined is the rest of Lost.
	LostUpstream     *int64 `json:"lost_upstream,omitempty"`
	LostDownstream   *int64 `json:"lost_downstream,omitempty"`
	LostUndetermined int64  `json:"lost_undetermined"`
	// LocalDrops counts datagrams that the prober's own socket had no room for,
	// where the platform says. Probes and replies among them are in Lost too.
	LocalDrops *int64 `json:"local_drops,omitempty"`
	// ServerDrops counts those that the server had no room for. Up to so many losses
	// are undetermined, and not upstream. A server's UDP socket is shared by all its tests.
	ServerDrops int64 `json:"server_drops,omitzero"`
	// LongestStall runs from the sending of a probe that was given up to that of the next
	// one that was not. It is nil if none was.
	LongestStall *Stall `json:"longest_stall,omitempty"`
	// LostInOutages counts the losses that came three or more in a row, over a second or
	// more. It is nil if no probe was lost.
	LostInOutages *int64 `json:"lost_in_outages,omitempty"`
	// Moves counts the times that the server followed the prober to a new port or address,
	// and Reconnects the new lines that the prober opened. LastFailure says why the latest
	// line that failed did.
	Moves       int64  `json:"moves,omitzero"`
	Reconnects  int64  `json:"reconnects,omitzero"`
	LastFailure string `json:"last_failure,omitempty"`

	// OverStream is set if the probes were on a stream line. It resends what the
	// path drops, so loss shows as delay.
	OverStream bool `json:"over_stream,omitzero"`

	// Duplicates counts further replies to an answered probe.
	Duplicates int64 `json:"duplicates"`
	// Late counts the received probes whose reply came behind that of a later
	// probe, or after they had been given up.
	Late int64 `json:"late"`
	// Stray counts datagrams that were dropped: malformed, unauthenticated, or
	// about no probe on record.
	Stray int64 `json:"stray"`
	// MissedSlots counts the times at which a probe was due and none was sent.
	MissedSlots int64 `json:"missed_slots"`

	// RTT is the round-trip time, less ServerTime where that is known.
	RTT *Distribution `json:"rtt_us,omitempty"`
	// ServerTime is how long the server held each probe.
	ServerTime *Distribution `json:"server_time_us,omitempty"`
	// UpstreamDelay and DownstreamDelay compare two hosts' wall clocks, so they
	// include the offset between those, and may be negative. Their percentiles
	// are within 1% of the value or of Max − Min, whichever is less.
	UpstreamDelay   *Distribution `json:"upstream_delay_with_clock_offset_us,omitempty"`
	DownstreamDelay *Distribution `json:"downstream_delay_with_clock_offset_us,omitempty"`
	// IPDV is the size of the change in RTT from one probe to the next (RFC
	// 3393). UpstreamIPDV and DownstreamIPDV are the same for each direction;
	// clock offset cancels out of them.
	IPDV           *Distribution `json:"ipdv_us,omitempty"`
	UpstreamIPDV   *Distribution `json:"upstream_ipdv_us,omitempty"`
	DownstreamIPDV *Distribution `json:"downstream_ipdv_us,omitempty"`
	// TimerError is how long after it was due each probe was sent.
	TimerError *Distribution `json:"timer_error_us,omitempty"`

	// RTTHistogram has at most 64 bins, ascending, on a roughly logarithmic
	// scale. Empty bins are left out.
	RTTHistogram []LatencyBin `json:"rtt_histogram,omitempty"`
}

// Loss returns the lost share, from 0 to 1, of the probes whose fate is known.
// It returns false if there are none.
func (l Latency) Loss() (float64, bool) {
	settled := l.Received + l.Lost
	if settled <= 0 {
		return 0, false
	}
	return float64(l.Lost) / float64(settled), true
}

// A LatencyBin counts the samples from From up to, but not including, To.
type LatencyBin struct {
	From  time.Duration `json:"from_us"`
	To    time.Duration `json:"to_us"`
	Count int64         `json:"count"`
}

// MarshalJSON implements [json.Marshaler].
func (b LatencyBin) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&b) }

// UnmarshalJSON implements [json.Unmarshaler].
func (b *LatencyBin) UnmarshalJSON(data []byte) error { return unitjson.Unmarshal(data, b) }
