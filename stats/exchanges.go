package stats

import (
	"time"

	"github.com/speedtest/speedtest/internal/unitjson"
)

// Exchanges are the figures of a test of requests and replies, over all its streams.
type Exchanges struct {
	// Count is of those that were answered, and Failed of those that were not.
	Count  int64 `json:"count"`
	Failed int64 `json:"failed"`
	// PerSecond is Count over Elapsed.
	PerSecond float64       `json:"per_second"`
	Elapsed   time.Duration `json:"seconds,omitzero"`
	// RTT runs from when a request was due, and any dial began, to the reply's last byte.
	// It is nil if none was answered. Only a client knows it, and the rest.
	RTT *Distribution `json:"rtt_us,omitempty"`
	// LongestStall is the longest time in which none was answered.
	LongestStall *Stall `json:"longest_stall,omitempty"`
	// Intervals add up to the totals.
	Intervals []ExchangeInterval `json:"intervals,omitempty"`
}

// Loss returns the share that failed, from 0 to 1. It reports false if there were none.
func (e *Exchanges) Loss() (share float64, known bool) {
	if e.Failed == 0 {
		return 0, e.Count > 0
	}
	return float64(e.Failed) / (float64(e.Count) + float64(e.Failed)), true
}

// An ExchangeInterval has the exchanges that were answered, or found to have failed, in
// one slice of a test. Times count from the end of the warm-up.
type ExchangeInterval struct {
	Start     time.Duration `json:"start_s"`
	End       time.Duration `json:"end_s"`
	Count     int64         `json:"count"`
	Failed    int64         `json:"failed"`
	PerSecond float64       `json:"per_second"`
	RTT       *Distribution `json:"rtt_us,omitempty"`
}

// MarshalJSON implements [json.Marshaler].
func (e Exchanges) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&e) }

// UnmarshalJSON implements [json.Unmarshaler].
func (e *Exchanges) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, e) }

// MarshalJSON implements [json.Marshaler].
func (i ExchangeInterval) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&i) }

// UnmarshalJSON implements [json.Unmarshaler].
func (i *ExchangeInterval) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, i) }
