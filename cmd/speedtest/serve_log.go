package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/admit"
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

	mu     sync.Mutex
	trials map[admit.Client]*trialTotals // that are yet to be printed
}

// A client's trials get one record, trialWait after the first of them. Those of more
// than maxSearchers clients at once are printed as other tests are.
const (
	trialWait    = 10 * time.Second
	maxSearchers = 1024
)

type trialTotals struct{ trials, failed, received, sent int64 }

func newServerLog(s *service) *serverLog {
	return &serverLog{
		out: s.stdout, log: newLogger(s.stdout, func() bool { return true }),
		tests: s.gate(s.stdout, testQuota), summaries: s.gate(s.stdout, testQuota), progress: s.gate(s.stdout, progressQuota),
		results:  s.stdout.admit, // scripts count on a line for each
		failures: s.gate(s.stdout, failureQuota),
		trials:   map[admit.Client]*trialTotals{},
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
	if !keep && (res.Settings.Trial && l.addTrial(res) || !l.tests()) {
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

// addTrial reports whether there was room to count the trial among its client's.
func (l *serverLog) addTrial(res *speedtest.Result) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	client := admit.ClientAt(res.Peer)
	totals := l.trials[client]
	if totals == nil {
		if len(l.trials) >= maxSearchers {
			return false
		}
		totals = new(trialTotals)
		l.trials[client] = totals
		time.AfterFunc(trialWait, func() { l.printTrials(client) })
	}
	if totals.trials++; !res.Success {
		totals.failed++
	}
	totals.received += orZero(res.Upload).Receiver.Bytes
	totals.sent += orZero(res.Download).Sender.Bytes
	return true
}

func (l *serverLog) printTrials(client admit.Client) {
	l.mu.Lock()
	totals := l.trials[client]
	delete(l.trials, client)
	l.mu.Unlock()
	if totals != nil && l.tests() {
		l.log.Info("trials served", "client", client.String(), "trials", totals.trials, "failed", totals.failed, "bytes_received", totals.received, "bytes_sent", totals.sent)
	}
}

// flush prints the trials that are still waiting.
func (l *serverLog) flush() {
	l.mu.Lock()
	clients := slices.Collect(maps.Keys(l.trials))
	l.mu.Unlock()
	for _, client := range clients {
		l.printTrials(client)
	}
}

func (l *serverLog) interval(req *speedtest.Request, direction speedtest.Direction, i stats.Interval) {
	if l.progress() {
		l.log.Info("progress", "client", req.Peer, "stream", req.Stream,
			"seconds", fmt.Sprintf("%.3f-%.3f", i.Start.Seconds(), i.End.Seconds()), fmt.Sprint(direction), i.Rate.String())
	}
}
