package survey

import (
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/unitjson"
	"github.com/speedtest/speedtest/stats"
)

// Schema is the version of a [Result]'s JSON form, and Kind tells it from a test's.
const (
	Schema = 1
	Kind   = "survey"
)

// A Result holds the figures of a survey, as far as it got. A figure that was not measured
// is nil, and Steps says why. Text in it may come from the peer.
type Result struct {
	Schema int    `json:"schema"`
	Kind   string `json:"kind"`
	// Success is set if something was measured and no step failed. A step that the path or
	// the server does not allow is no failure.
	Success bool          `json:"success"`
	Error   string        `json:"error,omitempty"`
	Start   time.Time     `json:"start"`
	Elapsed time.Duration `json:"seconds"`
	// Client is the name of this host, and Peer describes the server, if the dialer can.
	Client   string   `json:"client,omitempty"`
	Peer     string   `json:"peer,omitempty"`
	Settings Settings `json:"settings"`

	// Verdict says in plain sentences what limits the path.
	Verdict []speedtest.Finding `json:"verdict,omitempty"`
	// Gates is for the caller to fill from [Result.Judge], so that reports show them.
	Gates []speedtest.Gate `json:"gates,omitempty"`
	Steps []Step           `json:"steps,omitempty"`

	Idle        *Latency     `json:"idle,omitempty"`
	MaxDatagram *MaxDatagram `json:"max_datagram,omitempty"`
	Download    *Load        `json:"download,omitempty"`
	Upload      *Load        `json:"upload,omitempty"`
	Both        *Load        `json:"both,omitempty"`
	UDPCapacity *UDPCapacity `json:"udp_capacity,omitempty"`

	// Probes follows the round trip from the first step until the last load has drained.
	// Its times count from Start.
	Probes []speedtest.LatencyInterval `json:"probes,omitempty"`
}

// Settings are what a survey ran with: a [Config] with its defaults filled in.
type Settings struct {
	Streams  int           `json:"streams"`
	Duration time.Duration `json:"duration_s"`
	MaxBytes int64         `json:"max_bytes,omitzero"`
}

// A StepName names a step of a survey.
type StepName string

// The steps.
const (
	StepIdle        StepName = "idle"
	StepMaxDatagram StepName = "max_datagram"
	StepDownload    StepName = "download"
	StepUpload      StepName = "upload"
	StepBoth        StepName = "both"
	StepUDPDownload StepName = "udp_download"
	StepUDPUpload   StepName = "udp_upload"
)

// StepNames returns the steps in the order in which they run.
func StepNames() []StepName {
	return []StepName{StepIdle, StepMaxDatagram, StepDownload, StepUpload, StepBoth, StepUDPDownload, StepUDPUpload}
}

// Subject says what the step measures, as part of a sentence.
func (n StepName) Subject() string {
	switch n {
	case StepIdle:
		return "latency"
	case StepMaxDatagram:
		return "the largest datagram"
	case StepDownload, StepUpload:
		return "the " + string(n)
	case StepBoth:
		return "the load in both directions"
	case StepUDPDownload:
		return "UDP download capacity"
	case StepUDPUpload:
		return "UDP upload capacity"
	}
	return string(n)
}

// A Status says how a step ended.
type Status string

// The ways in which a step can end.
const (
	Done Status = "done"
	// NotAllowed means that the path, the dialer or the server rules the step out.
	NotAllowed Status = "not_allowed"
	Failed     Status = "failed"
	// Interrupted means that the context ended. Later steps are not listed.
	Interrupted Status = "interrupted"
)

// A Step is the record of one step. Its Start counts from that of the survey.
type Step struct {
	Name   StepName `json:"name"`
	Status Status   `json:"status"`
	// Reason says why it is not [Done].
	Reason  string        `json:"reason,omitempty"`
	Start   time.Duration `json:"start_s"`
	Elapsed time.Duration `json:"seconds"`
}

// Latency sums up the probes of one step.
type Latency struct {
	Sent int64 `json:"sent"`
	Lost int64 `json:"lost"`
	// OverStream is set if the probes were on a stream line, where loss shows as delay.
	OverStream bool `json:"over_stream,omitzero"`
	// RTT is nil if no probe was answered.
	RTT *stats.Distribution `json:"rtt_us,omitempty"`
	// Added is the median round trip under a load, less the idle one. AddedUpstream and
	// AddedDownstream are the same for the way to the server and the way back.
	Added           *time.Duration `json:"added_us,omitempty"`
	AddedUpstream   *time.Duration `json:"added_upstream_us,omitempty"`
	AddedDownstream *time.Duration `json:"added_downstream_us,omitempty"`
}

// A Load is a transfer on several streams, as fast as the path takes it.
type Load struct {
	// Rate is the sum of the flows' rates.
	Rate speedtest.Rate `json:"bits_per_second"`
	// Latency leaves out the time in which the load builds up.
	Latency *Latency `json:"latency,omitempty"`
	// MSS is set if full-sized TCP segments did not cross the path, and those of this size did.
	MSS int `json:"mss,omitzero"`
	// Limit is [LimitMaxBytes] or [LimitServer] if that held the load back, and otherwise empty.
	Limit CapacityLimit `json:"limit,omitempty"`
	// Undrained is set if the round trip did not return to the idle one afterwards.
	Undrained bool                `json:"undrained,omitzero"`
	Flows     []Flow              `json:"flows"`
	Findings  []speedtest.Finding `json:"findings,omitempty"`
}

// A Flow is one direction of a [Load].
type Flow struct {
	Direction speedtest.Direction `json:"direction"`
	// Rate is that of the payload that arrived, without TCP's slow start and the wait for
	// the last stream. Bytes counts all of it.
	Rate  speedtest.Rate `json:"bits_per_second"`
	Bytes int64          `json:"bytes"`
	// Path is the sender's view of the first hop, with the congestion control that it used.
	Path *stats.Path `json:"first_hop,omitempty"`
	// Intervals count from the start of the survey.
	Intervals []stats.Interval `json:"intervals,omitempty"`
}

// Flow returns the flow in one direction, or nil. The Load may be nil too.
func (l *Load) Flow(direction speedtest.Direction) *Flow {
	for i := 0; l != nil && i < len(l.Flows); i++ {
		if l.Flows[i].Direction == direction {
			return &l.Flows[i]
		}
	}
	return nil
}

// Loads yields the loads that were measured, in order. Range over the method value.
func (r *Result) Loads(yield func(StepName, *Load) bool) {
	names := []StepName{StepDownload, StepUpload, StepBoth}
	for i, load := range []*Load{r.Download, r.Upload, r.Both} {
		if load != nil && !yield(names[i], load) {
			return
		}
	}
}

// MarshalJSON implements [json.Marshaler].
func (r Result) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&r) }

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Result) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, r) }

// MarshalJSON implements [json.Marshaler].
func (s Settings) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&s) }

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Settings) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, s) }

// MarshalJSON implements [json.Marshaler].
func (s Step) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&s) }

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Step) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, s) }

// MarshalJSON implements [json.Marshaler].
func (l Latency) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&l) }

// UnmarshalJSON implements [json.Unmarshaler].
func (l *Latency) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, l) }
