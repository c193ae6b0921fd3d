package iperf

import (
	"math"
	"net"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

func bareLine(t *testing.T) *line.Line {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	conn, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	bare := line.New(conn, line.Options{})
	t.Cleanup(func() { bare.Close() })
	return bare
}

// The socket holds nothing at the end, so its state at the start sets the difference.
func TestADownloadCountsDataBehindAGapWhenItArrived(t *testing.T) {
	bare := bareLine(t)
	if sock.StateOf(bare.Socket()) == nil {
		t.Skip("this system does not tell a connection's state")
	}
	for gained, want := range map[int64]int64{0: 4000, 1000: 5000, -1000: 3000} {
		got := &measure.Receiving{Span: measure.Span{From: time.Second, To: 2 * time.Second}}
		got.Bytes = 4000
		s := &stream{conn: bare, base: &sock.TCPState{Held: -gained}, stoppedAt: 2 * time.Second, local: measure.Report{Receiving: got}}
		s.settleHeld()
		run := &test{role: measure.Client, began: time.Second, env: Env{Line: engine.Env{Group: flow.NewGroup()}}}
		run.settleReceived([]*stream{s})
		if rate := math.Round(float64(got.Bytes) / (got.To - got.From).Seconds()); rate != float64(want) || got.Bytes < 4000 {
			t.Errorf("with %d gained: %d bytes, at %v a second; want %d a second", gained, got.Bytes, rate, want)
		}
	}
}

func TestAServersCountGainsWhatItHadNotRead(t *testing.T) {
	bare := bareLine(t)
	for name, c := range map[string]struct{ claimed, acked, sacked, want int64 }{
		"part of a block":         {3000, 3400, 0, 3400},
		"and data behind a gap":   {3000, 3400, 2000, 5400},
		"a count of bytes":        {3390, 3400, 2000, 5400},
		"the warm-up's gap":       {3390, 3400, -2000, 1400},
		"and no gap":              {3390, 3400, 0, 3390},
		"no more than was sent":   {3000, 3400, 7000, 9000},
		"acknowledged by a relay": {3000, 6000, 2000, 3000},
	} {
		s := &stream{conn: bare, written: 9000, acked: c.acked, sacked: c.sacked}
		s.peer.Receiving = new(measure.Receiving)
		s.peer.Receiving.Bytes = c.claimed
		run := &test{params: &Params{Length: 1000}, ending: ending{toldAt: time.Second, answeredAt: 3 * time.Second}}
		if run.addUnread(s); s.peer.Receiving.Bytes != c.want {
			t.Errorf("%s: %d bytes, want %d", name, s.peer.Receiving.Bytes, c.want)
		}
		// Only a stock server's clock runs while data waits behind a gap.
		want := 2 * time.Second
		if c.claimed == 3390 && c.sacked != 0 {
			want = 3 * time.Second
		}
		if got := run.uploadWindow(2*time.Second, false); got != want {
			t.Errorf("%s: over %v, want %v", name, got, want)
		}
	}
}
