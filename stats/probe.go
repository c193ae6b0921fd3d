package stats

import (
	"time"

	"github.com/speedtest/speedtest/internal/unitjson"
)

// ProbeStatus says what became of a probe.
type ProbeStatus string

// A probe is answered, late or lost. A lost one may still turn up, as late.
const (
	// ProbeAnswered is a first reply, in order and in time.
	ProbeAnswered ProbeStatus = "answered"
	// ProbeLate is a first reply that came behind that of a later probe, or
	// after the probe was reported lost. It is measured like any other.
	ProbeLate ProbeStatus = "late"
	// ProbeDuplicate is a further reply. It is not measured.
	ProbeDuplicate ProbeStatus = "duplicate"
	// ProbeLost means that the reply is overdue.
	ProbeLost ProbeStatus = "lost"
)

// A Probe is one event of a latency run. [Latency] explains the figures.
type Probe struct {
	// Sequence counts from 0. A missed slot takes no number.
	Sequence uint64      `json:"sequence"`
	Status   ProbeStatus `json:"status"`
	Sent     time.Time   `json:"sent_at"`
	// RTT is set if the probe is [Probe.Measured], and is otherwise 0.
	RTT             time.Duration  `json:"rtt_us"`
	ServerTime      *time.Duration `json:"server_time_us,omitempty"`
	UpstreamDelay   *time.Duration `json:"upstream_delay_with_clock_offset_us,omitempty"`
	DownstreamDelay *time.Duration `json:"downstream_delay_with_clock_offset_us,omitempty"`
	// IPDV is RTT less that of the probe before, if that has been answered.
	IPDV *time.Duration `json:"ipdv_us,omitempty"`
}

// Measured reports whether the event is a probe's first reply.
func (p Probe) Measured() bool { return p.Status == ProbeAnswered || p.Status == ProbeLate }

// MarshalJSON implements [json.Marshaler]. It leaves out an unmeasured RTT.
func (p Probe) MarshalJSON() ([]byte, error) {
	if p.Measured() {
		return unitjson.Marshal(&p)
	}
	return unitjson.Marshal(&struct {
		Sequence uint64      `json:"sequence"`
		Status   ProbeStatus `json:"status"`
		Sent     time.Time   `json:"sent_at"`
	}{p.Sequence, p.Status, p.Sent})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Probe) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, p) }
