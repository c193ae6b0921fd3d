package compare

import (
	"encoding/json"
	"testing"
	"time"
)

// Whatever either client prints, a run that is of use has possible counts, and can be saved.
func FuzzOutput(f *testing.F) {
	f.Add([]byte(`{"send_err":null,"config":{"params":{"duration":9,"interval":1}},"round_trips":[{"delay":{"rtt":5}}],"stats":{"packets_sent":3,` +
		`"packets_received":3,"duplicates":1,"duration":8,"rtt":{"n":1,"mean":5},"send_delay":{"n":1,"min":2},"receive_delay":{"n":1,"min":3}}}`))
	f.Add([]byte(`{"stats":{"packets_sent":1,"packets_received":3,"rtt":{"n":1,"mean":5}}}`))
	f.Add([]byte(`{"stats":{"packets_sent":1,"packets_received":1,"duplicates":2,"rtt":{"n":1,"mean":5}}}`))
	f.Add([]byte(`{"status":"answered","rtt_us":5}` + "\n" + `{"sent":2,"received":1,"rtt_us":{"mean":5}}`))
	f.Fuzz(func(t *testing.T, output []byte) {
		for _, parse := range []func([]byte) (*Figures, error){parseUpstream, Options{Duration: time.Second, Interval: time.Second}.parsePing} {
			figures, err := parse(output)
			if figures == nil && err == nil {
				t.Fatal("neither figures nor an error")
			}
			run := Run{Figures: figures}
			if err == nil && run.Problem() == "" && (figures.Received < 0 || figures.Received > figures.Sent) {
				t.Errorf("%+v are of use", figures)
			}
			comparison := New(run, run)
			if _, err := json.Marshal(comparison); err != nil || comparison.Summary() == "" {
				t.Errorf("%+v cannot be saved: %v", figures, err)
			}
		}
	})
}
