package stats

import (
	"time"

	"github.com/speedtest/speedtest/internal/unitjson"
)

// A Distribution describes a set of durations. Percentiles are within 1%; the
// other figures are exact.
type Distribution struct {
	Min  time.Duration `json:"min"`
	Mean time.Duration `json:"mean"`
	// Deviation is the sample standard deviation.
	Deviation time.Duration `json:"stddev"`
	P50       time.Duration `json:"p50"`
	P90       time.Duration `json:"p90"`
	P99       time.Duration `json:"p99"`
	Max       time.Duration `json:"max"`
}

// MarshalJSON implements [json.Marshaler].
func (d Distribution) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&d) }

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Distribution) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, d) }
