package quic

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/measure"
)

func TestUnansweredDialSaysSo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.dropEvery.Store(1)
		check := func(start time.Time, want time.Duration, err, kind error) {
			t.Helper()
			if took := time.Since(start).Round(time.Second); took != want || !errors.Is(err, kind) || !strings.Contains(err.Error(), "UDP is blocked") {
				t.Errorf("after %v, want %v: %v", took, want, err)
			}
		}
		start := time.Now()
		_, err := w.dialer(Streams).Dial(context.WithoutCancel(t.Context()))
		check(start, defaultWait, err, context.DeadlineExceeded)

		for _, mode := range []Mode{Streams, Datagrams} {
			client, err := speedtest.NewClient(speedtest.Config{ConnectTimeout: 5 * time.Minute}, w.dialer(mode))
			must(t, err)
			start = time.Now()
			_, err = client.Run(t.Context())
			check(start, 5*time.Minute, err, speedtest.ErrTimeout)
			time.Sleep(time.Second) // for the dialer to leave the socket
		}
	})
}

func TestDeadConnectionOutlastsATestsPatienceAndThenEnds(t *testing.T) {
	for _, mode := range []Mode{Streams, Datagrams} {
		inWorld(t, func(t *testing.T, w *world) {
			client, server := connect(t, w.dialer(mode), w.ln)
			w.dropEvery.Store(1)
			time.Sleep(65 * time.Second)
			if ended(connOf(client)) || ended(connOf(server)) {
				t.Fatal("the connection ended first")
			}
			time.Sleep(2 * time.Minute) // the client hears the server until that gives up
			if !ended(connOf(client)) || !ended(connOf(server)) {
				t.Fatal("the connection is still open")
			}
			_, readErr := client.Read(make([]byte, 1))
			_, writeErr := client.Write([]byte{0})
			if measure.CodeOf(readErr) != measure.TimedOut || measure.CodeOf(writeErr) != measure.TimedOut {
				t.Errorf("not timeouts: %v; %v", readErr, writeErr)
			}
		})
	}
}

func TestHalfOpenHandshakeIsShed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithTimeout(t.Context(), rtt/4)
		defer cancel()
		_, _ = w.dialer(Streams).Dial(ctx) // gone before the answer
		g := w.ln.(*listener).gate
		for _, want := range []int64{1, 0} {
			time.Sleep(4 * time.Second)
			if got := g.count(); got != want {
				t.Errorf("%d connections, want %d", got, want)
			}
		}
	})
}

func TestTimingOutForWantOfAStreamMeansBusy(t *testing.T) {
	serverConfig, config := configs(t)
	ln, err := Listen("127.0.0.1:0", serverConfig)
	must(t, err)
	defer ln.Close()
	d := Dialer(ln.Addr().String(), Streams, config)
	for range maxStreams {
		line, err := d.Dial(t.Context())
		must(t, err)
		defer line.Close()
	}
	client, err := speedtest.NewClient(speedtest.Config{ConnectTimeout: 50 * time.Millisecond}, d)
	must(t, err)
	if _, err = client.Run(t.Context()); !errors.Is(err, speedtest.ErrBusy) || !errors.Is(err, ErrNoStream) || strings.Contains(err.Error(), "no reply") {
		t.Errorf("got %v", err)
	}
}

func TestAServerThatHasAnsweredIsNotCalledAbsent(t *testing.T) {
	for _, mode := range []Mode{Streams, Connections, Datagrams} {
		inWorld(t, func(t *testing.T, w *world) {
			d := w.dialer(mode)
			line, server := connect(t, d, w.ln)
			line.Close()
			server.Close()
			time.Sleep(time.Second)
			w.dropEvery.Store(1)
			client, err := speedtest.NewClient(speedtest.Config{}, d)
			must(t, err)
			if _, err = client.Run(t.Context()); !errors.Is(err, speedtest.ErrTimeout) || !strings.Contains(err.Error(), "answered before") {
				t.Errorf("mode %d: %v", mode, err)
			}
		})
	}
}
