package main

import (
	"context"
	"io"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

const (
	// dropNoteInterval is how often dropped lines are logged.
	dropNoteInterval = time.Second
	// At the end, each output gets flushLimit, and flushPatience for any one line.
	flushLimit, flushPatience = 5 * time.Second, time.Second
)

// A service is the output of a subcommand that is left running. Nothing that
// its readers do can stop it or hold it up: lines are dropped and counted instead.
type service struct {
	stdout, stderr *spool // one spool if they are one file, which keeps the lines in order
	log            *slog.Logger
	hangups        chan os.Signal

	overRate atomic.Int64
	mu       sync.Mutex
	noted    map[string]int64 // the drops that have been logged, by cause
}

// service makes the process a service, which SIGHUP and SIGPIPE do not end.
func (c *console) service() *service {
	s := newService(c.stdout, c.stderr)
	c.stdout, c.stderr, c.flush = s.stdout, s.stderr, s.flush
	// net/http and quic-go print through the log package.
	slog.SetDefault(s.log)
	slog.SetLogLoggerLevel(slog.LevelWarn)

	signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP) // SIGHUP is then no interrupt
	signal.Notify(s.hangups, syscall.SIGHUP)
	go func() {
		for range time.Tick(dropNoteInterval) {
			s.noteDrops()
		}
	}()
	return s
}

// onHangup calls reload in the background for each SIGHUP.
func (s *service) onHangup(reload func()) {
	go func() {
		for range s.hangups {
			reload()
		}
	}()
}

func (s *service) cannotReload() { s.log.Info("SIGHUP ignored: restart to apply changes") }

func newService(stdout, stderr io.Writer) *service {
	s := &service{stdout: newSpool(stdout), stderr: newSpool(stderr), hangups: make(chan os.Signal, 1), noted: map[string]int64{}}
	if os.SameFile(stat(stdout), stat(stderr)) {
		s.stderr = s.stdout
	}
	s.log = newLogger(s.stderr, s.stderr.admit)
	return s
}

// stat returns nil if w is not a file.
func stat(w io.Writer) (info os.FileInfo) {
	if file, ok := w.(*os.File); ok {
		info, _ = file.Stat()
	}
	return info
}

// A quota bounds the rate of one kind of line that strangers can cause.
type quota struct {
	perSecond rate.Limit
	burst     int
}

var (
	// testQuota is for lines that come when a test ends. Its burst is the default --max-lines.
	testQuota = quota{10, 4096}
	// progressQuota stays under journald's default limit of 10,000 lines in 30 s.
	progressQuota = quota{250, 4096}
	failureQuota  = quota{1, 256}
)

// gate returns a function that admits lines to out within q, and counts the rest.
func (s *service) gate(out *spool, q quota) func() bool {
	limiter := rate.NewLimiter(q.perSecond, q.burst)
	return func() bool {
		if !out.admit() {
			return false
		}
		allowed := limiter.Allow()
		if !allowed {
			s.overRate.Add(1)
		}
		return allowed
	}
}

// drops counts the dropped lines by cause.
func (s *service) drops() map[string]int64 {
	drops := map[string]int64{"stdout_blocked": s.stdout.dropped.Load(), "stderr_blocked": 0, "rate": s.overRate.Load()}
	if s.stderr != s.stdout {
		drops["stderr_blocked"] = s.stderr.dropped.Load()
	}
	return drops
}

// noteDrops logs the lines dropped since it last did, once that can be read.
func (s *service) noteDrops() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for cause, total := range s.drops() {
		if total > s.noted[cause] && s.stderr.healthy() {
			s.log.Warn("lines of output dropped", "cause", cause, "lines", total-s.noted[cause], "total", total)
			s.noted[cause] = total
		}
	}
}

func (s *service) collector() prometheus.Collector {
	desc := prometheus.NewDesc("speedtest_dropped_log_lines_total", "Lines of log and results that were not printed, by cause.", []string{"cause"}, nil)
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		for cause, lines := range s.drops() {
			ch <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(lines), cause)
		}
	})
}

// deliver waits until stdout has taken every line, or ctx ends.
func (s *service) deliver(ctx context.Context) { s.stdout.flush(ctx, math.MaxInt64) }

// flush writes what is queued, as far as the readers take it promptly.
func (s *service) flush() {
	flush := func(out *spool) int {
		ctx, cancel := context.WithTimeout(context.Background(), flushLimit)
		defer cancel()
		return out.flush(ctx, flushPatience)
	}
	if s.stdout != s.stderr {
		s.stdout.dropped.Add(int64(flush(s.stdout)))
	}
	s.noteDrops()
	flush(s.stderr)
}
