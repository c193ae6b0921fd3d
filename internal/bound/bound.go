// Package bound compares a figure with a bound, and words the outcome.
package bound

import (
	"cmp"
	"fmt"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// A Kind is how one kind of bound is compared and worded.
type Kind struct {
	Figure, Bound string
	IsMinimum     bool
	Format        func(float64) string
	// Unknown is said of a figure that is missing, in place of "was not measured".
	Unknown string
}

// Judge reports whether a figure meets its bound, and says so in a sentence. One that is nil,
// or is that of a failed test, meets none. The direction may be empty.
func (k Kind) Judge(direction string, limit float64, measured *float64, success bool) (met bool, message string) {
	figure, bound := k.Figure, "the "+k.Bound+" of "+k.Format(limit)
	if direction != "" {
		figure = direction + " " + figure
	}
	if measured == nil {
		return false, fmt.Sprintf("%s %s, so %s is not met", figure, cmp.Or(k.Unknown, "was not measured"), bound)
	}
	switch figure += " " + k.Format(*measured); {
	case k.IsMinimum && *measured < limit:
		return false, fmt.Sprintf("%s is below %s, by %s", figure, bound, k.Format(limit-*measured))
	case !k.IsMinimum && *measured > limit:
		return false, fmt.Sprintf("%s is above %s", figure, bound)
	case !success:
		return false, fmt.Sprintf("%s is that of a failed test, so %s is not met", figure, bound)
	}
	return true, fmt.Sprintf("%s meets %s", figure, bound)
}

// Microseconds returns a time in the unit of gates.
func Microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// FormatTime takes microseconds.
func FormatTime(n float64) string { return time.Duration(n * 1e3).Round(time.Microsecond).String() }

// FormatRate takes bits per second.
func FormatRate(n float64) string { return stats.Rate(n).String() }
