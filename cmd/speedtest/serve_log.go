package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/waterwall"
)

// A serverLog prints on stdout what a server's concurrent callbacks are given.
// Each gate is asked before a line is formatted.
type serverLog struct {
	out io.Writer
	log *slog.Logger

	tests, summaries, progress, results, failures func() bool
}

func newServerLog(s *service) *serverLog {
	return &serverLog{
		out: s.stdout, log: newLogger(s.stdout, func() bool { return true }),
		tests: s.gate(s.stdout, testQuota), summaries: s.gate(s.stdout, testQuota), progress: s.gate(s.stdout, progressQuota),
		results:  s.stdout.admit, // scripts count on a line for each
		failures: s.gate(s.stdout, failureQuota),
	}
}

// json prints a line's result. One that must be kept is never dropped.
func (l *serverLog) json(res *speedtest.Result, keep bool) {
	if keep || res.Success && l.results() || !res.Success && l.failures() {
		_ = report.NewJSONLines(l.out).Finish(res) // a spool does not fail
	}
}

// summary prints WaterWall's JSON summary of a line, if its client asked for that.
func (l *serverLog) summary(req *speedtest.Request, res *speedtest.Result, keep bool) {
	if req.WantsSummary && res.Success && (keep || l.summaries()) {
		_ = json.NewEncoder(l.out).Encode(waterwall.SummarizeServer(req, res))
	}
}

func (l *serverLog) test(res *speedtest.Result, keep bool) {
	if !keep && !l.tests() {
		return
	}
	message, attrs, loaded := "test served", []any{"client", res.Peer}, res.Upload != nil || res.Download != nil || res.Exchanges != nil
	if !res.Success {
		message = "test failed"
	} else if !loaded {
		message = "ping served"
	}
	if loaded {
		attrs = append(attrs, "mode", res.Settings.Mode, "streams", res.Settings.Streams)
	}
	if res.Protocol == iperf.Name {
		attrs = append(attrs, "protocol", res.Protocol)
	}
	if figures := report.Line(res); figures != "" {
		attrs = append(attrs, "result", figures)
	}
	l.log.Info(message, attrs...)
}

func (l *serverLog) interval(req *speedtest.Request, direction speedtest.Direction, i stats.Interval) {
	if l.progress() {
		l.log.Info("progress", "client", req.Peer, "stream", req.Stream,
			"seconds", fmt.Sprintf("%.3f-%.3f", i.Start.Seconds(), i.End.Seconds()), fmt.Sprint(direction), i.Rate.String())
	}
}
