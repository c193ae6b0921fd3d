package compare

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/speedtest/speedtest/internal/lab/program"
	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/internal/unitjson"
	"github.com/speedtest/speedtest/internal/wholefile"
	"github.com/speedtest/speedtest/stats"
)

// A Run is what one client did.
type Run struct {
	Client   string   `json:"client"`
	Command  []string `json:"command"`
	ExitCode int      `json:"exit_code"`
	// Error says why the run failed, which it can with an exit code of 0.
	Error string `json:"error,omitempty"`
	// Figures is nil if the output could not be parsed.
	Figures *Figures `json:"figures,omitempty"`
}

// Figures are what a client reported, unchanged.
type Figures struct {
	Sent int64 `json:"sent"`
	// Received counts each probe once.
	Received int64          `json:"received"`
	MeanRTT  *time.Duration `json:"mean_rtt_us,omitempty"`
	// MinUp and MinDown are the least one-way delays, clock offset included.
	MinUp   *time.Duration `json:"min_up_us,omitempty"`
	MinDown *time.Duration `json:"min_down_us,omitempty"`
	// Samples are the RTTs of single probes. They have a file of their own.
	Samples []time.Duration `json:"-"`
}

// MarshalJSON implements [json.Marshaler].
func (f Figures) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&f) }

// Lost is the number of probes that had no reply.
func (f *Figures) Lost() int64 { return f.Sent - f.Received }

// Loss is the share of probes that had no reply.
func (f *Figures) Loss() float64 { return float64(f.Lost()) / float64(max(f.Sent, 1)) }

// RTT describes the samples, or is nil if there are none.
func (f *Figures) RTT() *stats.Distribution {
	var histogram meter.Histogram
	for _, sample := range f.Samples {
		histogram.Add(sample)
	}
	return histogram.Summary()
}

// Problem says why the run is of no use, or is empty.
func (r *Run) Problem() string {
	switch {
	case r.Error != "":
		return r.Error
	case r.ExitCode != 0:
		return fmt.Sprint("exit code ", r.ExitCode)
	case r.Figures == nil:
		return "no packet counts"
	case r.Figures.Received < 0 || r.Figures.Received > r.Figures.Sent:
		return "impossible packet counts"
	case r.Figures.Received == 0:
		return "no replies"
	case r.Figures.MeanRTT == nil:
		return "no mean RTT"
	}
	return ""
}

// runClient runs a client and keeps its samples. Parse may return figures
// beside an error.
func runClient(ctx context.Context, name string, spec program.Spec, parse func(stdout []byte) (*Figures, error)) Run {
	stdout, code, runErr := program.Run(ctx, spec)
	figures, parseErr := parse(stdout)
	var saveErr error
	if figures != nil {
		samples := []byte("rtt_us\n")
		for _, sample := range figures.Samples {
			samples = fmt.Appendf(samples, "%.3f\n", sample.Seconds()*1e6)
		}
		saveErr = wholefile.Write(spec.Log+"-rtt.csv", samples)
	}
	run := Run{Client: name, Command: spec.Args, ExitCode: code, Figures: figures}
	if err := cmp.Or(runErr, parseErr, saveErr); err != nil {
		run.Error = err.Error()
	}
	return run
}

// Ping runs "speedtest ping", with any further flags, and keeps its files at
// the path log.
func (o Options) Ping(ctx context.Context, target, log string, flags ...string) Run {
	args := append([]string{o.Self, "ping", "--jsonl", "-t", o.Duration.String(), "-i", o.Interval.String()}, flags...)
	return runClient(ctx, "speedtest", o.client(log, append(args, target)), o.parsePing)
}

// parsePing reads a line for each probe, and then the summary.
func (o Options) parsePing(stdout []byte) (*Figures, error) {
	var samples []time.Duration
	for decoder := json.NewDecoder(bytes.NewReader(stdout)); ; {
		var line json.RawMessage
		if err := decoder.Decode(&line); errors.Is(err, io.EOF) {
			return nil, errors.New("speedtest printed no summary")
		} else if err != nil {
			return nil, fmt.Errorf("speedtest's output: %w", err)
		}
		var kind struct{ Received *int64 }
		var probe stats.Probe
		var summary stats.Latency
		if err := json.Unmarshal(line, &kind); err == nil && kind.Received == nil {
			if err := json.Unmarshal(line, &probe); err != nil {
				return nil, fmt.Errorf("speedtest's probe: %w", err)
			}
			if probe.Measured() {
				samples = append(samples, probe.RTT)
			}
			continue
		}
		if err := json.Unmarshal(line, &summary); err != nil {
			return nil, fmt.Errorf("speedtest's summary: %w", err)
		}
		figures := &Figures{Sent: summary.Sent, Received: summary.Received, Samples: samples}
		if summary.RTT != nil {
			figures.MeanRTT = &summary.RTT.Mean
		}
		if summary.UpstreamDelay != nil && summary.DownstreamDelay != nil {
			figures.MinUp, figures.MinDown = &summary.UpstreamDelay.Min, &summary.DownstreamDelay.Min
		}
		if slots := int64(o.Duration / o.Interval); summary.Sent+summary.MissedSlots < slots {
			return figures, fmt.Errorf("speedtest stopped after %d of %d probes", summary.Sent, slots)
		}
		return figures, nil
	}
}
