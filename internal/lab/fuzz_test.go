package lab

import (
	"encoding/json"
	"testing"

	"github.com/speedtest/speedtest/internal/lab/testbed"
)

// Whatever iperf3 prints is an error, or figures that can be judged and saved.
func FuzzParseIperf(f *testing.F) {
	f.Add([]byte(`{"start":{"test_start":{"blksize":1448}},"end":{"sum_received":{"bits_per_second":9.5e6}}}`))
	f.Add([]byte(`{"start":{"test_start":{"blksize":1}},"end":{"sum_received":{"bits_per_second":-1}}}`))
	f.Add([]byte(`{"error":"unable to connect"}`))
	f.Add([]byte(`{}`))
	f.Fuzz(func(t *testing.T, output []byte) {
		size, rate, err := parseIperf(output, nil)
		if err != nil {
			return
		}
		s := scenario(t, "udp-overload")
		run := IperfRun{Rate: rate, Expected: s.work.(transfer).expectedRate(s, testbed.Netem, size, 0)}
		if _, err := json.Marshal(run); err != nil || run.Rate < 0 || !(run.Expected > 0) {
			t.Errorf("%+v, %v", run, err)
		}
	})
}
