package stats

import (
	"encoding/json"
	"math"
	"testing"
)

// Whatever parses is a rate, and comes back from its text and from JSON.
func FuzzParseRate(f *testing.F) {
	for _, text := range []string{"10M", "1.5 Gbit/s", "unlimited", "3MB/s", "1e-3kbps", "0x1p4", "NaN", "-1k", "-0"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rate, err := ParseRate(text)
		if err != nil {
			return
		}
		if math.Signbit(float64(rate)) || rate != Unlimited && !(rate < 1<<64) {
			t.Fatalf("%q is %v", text, rate)
		}
		if again, err := ParseRate(rate.String()); err != nil || math.Abs(float64(again-rate)) > float64(rate)/100 {
			t.Errorf("%q prints as %v, which is %v, %v", text, rate, again, err)
		}
		var again Rate
		if encoded, err := json.Marshal(rate); err != nil || json.Unmarshal(encoded, &again) != nil || again != rate {
			t.Errorf("%q came back from JSON as %v, %v", text, again, err)
		}
	})
}
