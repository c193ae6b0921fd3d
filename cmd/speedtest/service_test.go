package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// stalled returns a writer that blocks until resume is called, and then writes to w.
func stalled(w io.Writer) (_ io.Writer, resume func()) {
	resumed := make(chan struct{})
	return writerFunc(func(p []byte) (int, error) {
		<-resumed
		return w.Write(p)
	}), func() { close(resumed) }
}

func fill(s *spool) { fmt.Fprintln(s, strings.Repeat("x", spoolLimit)) }

type countedValue struct{ formatted *int }

func (v countedValue) LogValue() slog.Value {
	*v.formatted++
	return slog.IntValue(0)
}

func TestAnUnreadLogIsDroppedUnformattedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var read lockedBuffer
		stderr, resume := stalled(&read)
		s := newService(io.Discard, stderr)
		s.log.Info("kept")
		fill(s.stderr)
		formatted := 0
		for range 100 {
			s.log.Info("lost", "value", countedValue{&formatted})
			s.noteDrops()
		}
		resume()
		synctest.Wait()
		s.noteDrops()
		s.flush()
		got := strings.ReplaceAll(read.String(), "x", "")
		if formatted != 0 || strings.Count(got, "\n") != 3 || !containsAll(got, "msg=kept", "cause=stderr_blocked lines=100 total=100") {
			t.Errorf("%d were formatted, and it printed:\n%s", formatted, got)
		}
	})
}

func TestASpoolRecoversFromAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var disk lockedBuffer
		var mended atomic.Bool
		s := newSpool(writerFunc(func(p []byte) (int, error) {
			if mended.Load() {
				return disk.Write(p)
			}
			n, _ := disk.Write(p[:2])
			return n, errors.New("no space")
		}))
		for _, line := range []string{"first", "second", "third"} {
			if s.admit() {
				fmt.Fprintln(s, line)
			}
			time.Sleep(retryAfter * 2 / 3)
			mended.Store(true)
		}
		if got := disk.String(); got != "fi\nthird\n" || s.dropped.Load() != 2 {
			t.Errorf("%q, with %d dropped", got, s.dropped.Load())
		}
	})
}

func TestFlushWaitsOnlyForALiveReader(t *testing.T) {
	for _, c := range []struct {
		perLine, takes time.Duration
		note           string
	}{
		{300 * time.Millisecond, 3 * time.Second, ""},
		{900 * time.Millisecond, flushLimit, "lines=5 "},
		{time.Hour, flushPatience, "lines=10 "},
	} {
		synctest.Test(t, func(t *testing.T) {
			var stderr lockedBuffer
			s := newService(writerFunc(func(p []byte) (int, error) {
				time.Sleep(c.perLine)
				return len(p), nil
			}), &stderr)
			for range 10 {
				fmt.Fprintln(s.stdout)
			}
			began := time.Now()
			s.flush()
			if took, note := time.Since(began), stderr.String(); took != c.takes || !strings.Contains(note, c.note) || (note == "") != (c.note == "") {
				t.Errorf("%+v took %v, and logged %q", c, took, note)
			}
			s.deliver(context.Background())
		})
	}
}

func TestOnlyJSONResultsHaveNoQuota(t *testing.T) {
	const sent = 5000
	req := &speedtest.Request{WantsSummary: true}
	served := &speedtest.Result{Success: true}
	for name, c := range map[string]struct {
		print func(*serverLog, chainOutput)
		want  int
	}{
		"tests":           {func(l *serverLog, _ chainOutput) { l.test(served, false) }, testQuota.burst},
		"summaries":       {func(l *serverLog, _ chainOutput) { l.summary(req, served, false) }, testQuota.burst},
		"progress":        {func(l *serverLog, _ chainOutput) { l.interval(req, speedtest.Upload, stats.Interval{}) }, progressQuota.burst},
		"JSON failures":   {func(l *serverLog, _ chainOutput) { l.json(new(speedtest.Result), false) }, failureQuota.burst},
		"JSON results":    {func(l *serverLog, _ chainOutput) { l.json(served, false) }, sent},
		"chain text":      {func(_ *serverLog, o chainOutput) { fmt.Fprintln(o, "text") }, progressQuota.burst},
		"chain summaries": {func(_ *serverLog, o chainOutput) { fmt.Fprintln(o, "{}") }, progressQuota.burst},
	} {
		synctest.Test(t, func(t *testing.T) {
			var stdout, stderr lockedBuffer
			s := newService(&stdout, &stderr)
			log, chain := newServerLog(s), newChainOutput(s)
			for range sent {
				c.print(log, chain)
			}
			s.flush()
			counted := c.want == sent || strings.Contains(stderr.String(), fmt.Sprintf("cause=rate lines=%d ", sent-c.want))
			if got := strings.Count(stdout.String(), "\n"); got != c.want || !counted {
				t.Errorf("%s: %d lines, want %d; logged %q", name, got, c.want, &stderr)
			}
		})
	}
}

func TestOneOffKeepsItsResultFromAFullQueue(t *testing.T) {
	for _, json := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var read lockedBuffer
			stdout, resume := stalled(&read)
			s := newService(stdout, io.Discard)
			server, err := (&serveCmd{OneOff: true, JSON: json}).server(s, newServerLog(s), func(error) {})
			if err != nil {
				t.Fatal(err)
			}
			fill(s.stdout)
			own, stranger := &speedtest.Request{TestID: "1"}, &speedtest.Request{TestID: "2"}
			_, _ = server.Admit(t.Context(), own), server.Admit(t.Context(), stranger)
			server.OnResult(stranger, &speedtest.Result{Peer: "stranger"})
			server.OnResult(own, &speedtest.Result{Peer: "own"})
			server.OnTest(&speedtest.Result{Peer: "own"})
			time.AfterFunc(time.Hour, resume)
			s.deliver(t.Context())
			if got := read.String()[spoolLimit:]; strings.Count(got, "\n") != 2 || !strings.Contains(got, "own") {
				t.Errorf("JSON %v: %q", json, got)
			}
		})
	}
}

func TestAPeersTextStaysTextInTheLog(t *testing.T) {
	var stdout lockedBuffer
	s := newService(&stdout, io.Discard)
	const hostile = "a\x1b[2J\u202e\nlevel=ERROR"
	newServerLog(s).test(&speedtest.Result{Peer: hostile, Error: hostile}, false)
	s.flush()
	if got := stdout.String(); strings.ContainsAny(strings.TrimSuffix(got, "\n"), "\x1b\u202e\n") || !strings.Contains(got, `msg="test failed"`) {
		t.Errorf("%q", got)
	}
}

func TestAClientsTrialsShareARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var read lockedBuffer
		s := newService(&read, io.Discard)
		log := newServerLog(s)
		trial := func(peer string, success bool) {
			flow := &speedtest.Flow{Sender: stats.Sent{Bytes: 7}, Receiver: stats.Received{Bytes: 5}}
			log.test(&speedtest.Result{Peer: peer, Success: success, Settings: speedtest.Settings{Trial: true}, Upload: flow, Download: flow}, false)
		}
		for port := range 30 {
			trial(fmt.Sprint("192.0.2.1:", port), port > 1)
		}
		time.Sleep(trialWait)
		synctest.Wait()
		if got := read.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, `"trials served" client=192.0.2.1 trials=30 failed=2 bytes_received=150 bytes_sent=210`) {
			t.Errorf("it printed:\n%s", got)
		}
		for client := range maxSearchers + 3 {
			trial(fmt.Sprint("client ", client), true)
		}
		log.flush()
		s.flush()
		if got := read.String(); strings.Count(got, " trials=1 ") != maxSearchers || strings.Count(got, "test served") != 3 {
			t.Errorf("it printed %d lines", strings.Count(got, "\n"))
		}
	})
}
