package stats

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Rate is a number of bits per second. It prints as "9.41 Gbit/s", parses
// from that or from "10M", and is a plain number in JSON.
type Rate float64

// Common rates. Prefixes are decimal.
const (
	BitPerSecond  Rate = 1
	KbitPerSecond Rate = 1e3
	MbitPerSecond Rate = 1e6
	GbitPerSecond Rate = 1e9

	// Unlimited is above every other rate. As a target it means no pacing.
	Unlimited Rate = math.MaxFloat64
)

// ratePrefixes are the decimal prefixes, each a thousand times the one before.
const ratePrefixes = "kMGT"

// RateOf returns the rate at which bytes pass in elapsed, or 0 if no time passed.
func RateOf(bytes int64, elapsed time.Duration) Rate {
	if elapsed <= 0 {
		return 0
	}
	return Rate(float64(bytes) * 8e9 / float64(elapsed))
}

// ParseRate parses a number of bits per second with an optional decimal prefix
// (k, M, G or T, in either case) and an optional unit ("bit/s", "bps" and the
// like), or the word "unlimited".
func ParseRate(text string) (Rate, error) {
	s := strings.TrimSpace(text)
	if _, unit, found := strings.Cut(s, "B"); found && slices.Contains([]string{"", "/s", "/sec", "ps"}, strings.ToLower(unit)) ||
		strings.Contains(strings.ToLower(s), "byte") {
		return 0, fmt.Errorf("rate %q is in bytes; give bits per second, such as 10M or 10Mbit/s", text)
	}
	s = strings.ToLower(s)
	if s == "unlimited" {
		return Unlimited, nil
	}
	for _, unit := range []string{"bits/sec", "bits/s", "bit/s", "b/s", "bps", "bit"} {
		if rest, ok := strings.CutSuffix(s, unit); ok {
			s = rest
			break
		}
	}
	exponent := ""
	if s != "" {
		if i := strings.IndexByte(strings.ToLower(ratePrefixes), s[len(s)-1]); i >= 0 {
			s, exponent = s[:len(s)-1], "e"+strconv.Itoa(3*(i+1))
		}
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(s)+exponent, 64)
	if err != nil || !(n >= 0 && n < 1<<64) {
		return 0, fmt.Errorf("rate %q is not a number of bits per second from 0 to 2^64, such as 10M or 1.5Gbit/s", text)
	}
	return Rate(math.Abs(n)), nil // "-0" is 0
}

// String returns the rate to three significant digits.
func (r Rate) String() string {
	if r == Unlimited {
		return "unlimited"
	}
	n, prefix := float64(r), ""
	for i := 0; n >= 999.5 && i < len(ratePrefixes); i++ {
		n, prefix = n/1000, ratePrefixes[i:i+1]
	}
	// An exponent beside a prefix would not parse.
	n, _ = strconv.ParseFloat(strconv.FormatFloat(n, 'g', 3, 64), 64)
	return strconv.FormatFloat(n, 'f', -1, 64) + " " + prefix + "bit/s"
}

// UnmarshalText parses text as [ParseRate] does.
func (r *Rate) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRate(string(text))
	return err
}

// UnmarshalJSON accepts a number, or a string that [ParseRate] accepts.
func (r *Rate) UnmarshalJSON(b []byte) error {
	var text string
	if json.Unmarshal(b, &text) == nil && text != "" {
		return r.UnmarshalText([]byte(text))
	}
	return json.Unmarshal(b, (*float64)(r))
}
