package stats

import (
	"time"

	"github.com/speedtest/speedtest/internal/unitjson"
)

// A Stall is a time in which nothing got through.
type Stall struct {
	// Start counts from the start of the run, as the times of its intervals do.
	Start  time.Duration `json:"start_s"`
	Length time.Duration `json:"seconds"`
}

// MarshalJSON implements [json.Marshaler].
func (s Stall) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&s) }

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Stall) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, s) }
