package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

// piped serves each line that is dialled with serve, which the test waits for.
func piped(t *testing.T, pipe func() (net.Conn, net.Conn), serve func(n int64, line net.Conn)) transport.Dialer {
	var serving sync.WaitGroup
	var dialled atomic.Int64
	t.Cleanup(serving.Wait)
	return transport.DialerFunc(func(context.Context) (transport.Line, error) {
		near, far := pipe()
		n := dialled.Add(1)
		serving.Go(func() { serve(n, far) })
		return near, nil
	})
}

func TestLinesMayReachDifferentServers(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		// The probes come first, so one server's clock starts a second before the other's.
		var servers [2]speedtest.Server
		dialer := piped(t, shortPath().Pipe, func(n int64, line net.Conn) { _, _ = servers[n%2].ServeLine(t.Context(), line) })
		config := speedtest.Config{Direction: direction, Streams: 2, Rate: 2 * mbit, Duration: 3 * time.Second, Latency: true}
		near(t, "rate", only(succeed(t, config, dialer)).Rate, 4*mbit, 0.005)
	})
}

func TestPlainDatagramClientsKeepToTheLimitsOnLines(t *testing.T) {
	for _, limits := range []speedtest.Limits{{MaxLines: 3}, {MaxLinesPerAddress: 3}} {
		virtual(t, fmt.Sprintf("%+v", limits), func(t *testing.T) {
			dialer := servePackets(t, &speedtest.Server{Limits: limits}, shortPath())
			var ran atomic.Int64
			var clients sync.WaitGroup
			for range 10 {
				clients.Go(func() {
					if _, err := attempt(t.Context(), t, speedtest.Config{Plain: true, Duration: 2 * time.Second, Rate: 100_000}, dialer); err == nil {
						ran.Add(1)
					}
				})
			}
			if clients.Wait(); ran.Load() != 3 {
				t.Errorf("%d ran", ran.Load())
			}
		})
	}
}

func TestForgedFramesKeepNoProvenClientOut(t *testing.T) {
	hello := frame.Header{Type: frame.Hello, Flags: frame.Upload | frame.UDPMode}.
		Frame(frame.EncodeBody(frame.HelloBody{DurationMillis: 10_000, IntervalMillis: 1000, PayloadSize: 100, Streams: 1}))
	data := frame.Header{Type: frame.Data, Flags: frame.Upload | frame.UDPMode}.Frame(make([]byte, 100))
	for name, c := range map[string]struct {
		limits speedtest.Limits
		frames [][]byte
	}{
		"a request":          {speedtest.Limits{MaxTests: 1}, [][]byte{hello}},
		"a request and data": {speedtest.Limits{MaxLines: 1, MaxLinesPerAddress: 1}, [][]byte{hello, data}},
		"the budgets":        {speedtest.Limits{MaxReports: 1}, [][]byte{hello, data}},
	} {
		virtual(t, name, func(t *testing.T) {
			dialer := servePackets(t, &speedtest.Server{Limits: c.limits}, shortPath())
			forged := must(dialer.Dial(t.Context()))
			defer forged.Close()
			for _, f := range c.frames {
				must(forged.Write(f))
				time.Sleep(time.Second)
			}
			succeed(t, speedtest.Config{Duration: time.Second}, dialer)
		})
	}
}

// restating passes each status that a line writes through change.
func restating(c net.Conn, change func(*frame.Header, *extension.Status)) net.Conn {
	return tunnel{c, func(c net.Conn, h frame.Header, whole []byte) error {
		if h.Type == frame.Progress || h.Type == frame.Report || h.Type == frame.Error {
			body, _ := extension.Open(whole)
			status := must(extension.DecodeStatus(body))
			change(&h, status)
			whole = extension.AppendSealed(nil, h, status.Encode())
		}
		return write(c, whole)
	}}
}

func TestARefusedClientsFiguresAreIgnored(t *testing.T) {
	virtual(t, "no key", func(t *testing.T) {
		dialer := piped(t, shortPath().Pipe, func(_ int64, line net.Conn) {
			if res, err := (&speedtest.Server{Key: []byte("key")}).ServeLine(t.Context(), line); err == nil || res.Upload.Sender.Packets != 0 {
				t.Errorf("%+v, %v", res.Upload, err)
			}
		})
		_, _ = attempt(t.Context(), t, speedtest.Config{}, wrapped(dialer, func(c net.Conn) transport.Line {
			return restating(c, func(_ *frame.Header, s *extension.Status) { s.Sending = &measure.Sending{Packets: 1} })
		}))
		time.Sleep(time.Second)
	})
}

func TestAServersImpossibleTotalsAreAProtocolError(t *testing.T) {
	for name, c := range map[string]struct {
		mode speedtest.Mode
		lie  func(*extension.Status)
	}{
		"more":            {speedtest.TCP, func(s *extension.Status) { s.Receiving.Bytes++ }},
		"fewer":           {speedtest.TCP, func(s *extension.Status) { s.Receiving.Bytes-- }},
		"none":            {speedtest.UDP, func(s *extension.Status) { s.Receiving = nil }},
		"going backwards": {speedtest.UDP, func(s *extension.Status) { s.Receiving.Bytes = 1 }},
	} {
		virtual(t, name, func(t *testing.T) {
			dialer := piped(t, shortPath().Pipe, func(_ int64, line net.Conn) {
				_, _ = new(speedtest.Server).ServeLine(t.Context(), restating(line, func(h *frame.Header, s *extension.Status) {
					if h.Type == frame.Report {
						c.lie(s)
					}
				}))
			})
			if _, err := attempt(t.Context(), t, speedtest.Config{Mode: c.mode, Duration: 3 * time.Second, Rate: mbit}, dialer); !errors.Is(err, speedtest.ErrProtocol) {
				t.Error(err)
			}
		})
	}
}

func TestAnAdmittedLineNeverGivesWay(t *testing.T) {
	virtual(t, "more lines than may wait", func(t *testing.T) {
		server := &speedtest.Server{Limits: speedtest.Limits{MaxLinesPerAddress: 4096}}
		succeed(t, speedtest.Config{Streams: 2200, Bytes: 2200, PayloadSize: 1}, serveStreams(t, server, shortPath()))
		// Each of these arrives unproven.
		succeed(t, speedtest.Config{Streams: 1100, Bytes: 1100, PayloadSize: 1}, serveDatagrams(t, server, shortPath()))
		if time.Sleep(time.Second); server.Stats().Served != 3300 {
			t.Errorf("%+v", server.Stats())
		}
	})
}

// narrow drops what is too large for a line of its size to read.
type narrow struct{ transport.DatagramLine }

func (narrow) MaxDatagramSize() int { return 256 }

func (l narrow) Read(b []byte) (int, error) {
	for buf := make([]byte, 2000); ; {
		if n, err := l.DatagramLine.Read(buf); n <= 256 {
			return copy(b, buf[:n]), err
		}
	}
}

func TestTheServerKeepsWithinTheClientsDatagramLimit(t *testing.T) {
	virtual(t, "256 bytes", func(t *testing.T) {
		dialer := servePackets(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 300 * ms, Loss: 0.1}))
		small := wrapped(dialer, func(c net.Conn) transport.Line { return narrow{c.(transport.DatagramLine)} })
		succeed(t, speedtest.Config{Direction: speedtest.Bidirectional, Duration: 5 * time.Second, Interval: 100 * ms, Rate: mbit}, small)
	})
}

// An HTTP/2 request's context ends when the client closes, ahead of its last bytes.
func TestALineWhoseFiguresAreFinalHasSucceeded(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		dialer := piped(t, shortPath().Pipe, func(_ int64, line net.Conn) {
			if _, err := new(speedtest.Server).ServeLine(ctx, line); err != nil {
				t.Error(err)
			}
		})
		succeed(t, speedtest.Config{Direction: direction, Bytes: 1000}, dialer)
	})
}

func TestLinesWithNoAddressAreCountedByName(t *testing.T) {
	for name, c := range map[string]struct {
		peers [2]string
		busy  bool
	}{
		"unnamed": {[2]string{"", ""}, true}, "two names": {[2]string{"a", "b"}, false}, "one name": {[2]string{"a:1", "a:2"}, true},
		"names with a colon": {[2]string{"user:a", "user:b"}, false}, "one host": {[2]string{"192.0.2.1:1", "192.0.2.1"}, true}, "one /64": {[2]string{"[2001:db8::1]:1", "[2001:db8::2]"}, true},
	} {
		virtual(t, name, func(t *testing.T) {
			server := &speedtest.Server{Limits: speedtest.Limits{MaxLinesPerAddress: 1}}
			dialer := piped(t, shortPath().Pipe, func(n int64, line net.Conn) {
				if res, _ := server.ServeLineFrom(t.Context(), struct{ transport.Line }{line}, c.peers[n-1]); res.Peer != c.peers[n-1] {
					t.Errorf("the result's peer is %q", res.Peer)
				}
			})
			succeed(t, speedtest.Config{Bytes: 1, OnStart: func() {
				if _, err := attempt(t.Context(), t, speedtest.Config{Bytes: 1}, dialer); errors.Is(err, speedtest.ErrBusy) != c.busy {
					t.Errorf("the second line: %v", err)
				}
			}}, dialer)
		})
	}
}

func TestAUnixPacketLineCarriesDatagrams(t *testing.T) {
	ln, err := net.Listen("unixpacket", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Skip(err)
	}
	server := new(speedtest.Server)
	serving(t, server, func() error { return server.Serve(ln) })
	res := succeed(t, speedtest.Config{Bytes: 10_000, Verify: true}, transport.Single(must(net.Dial("unixpacket", ln.Addr().String()))))
	if !res.Settings.CountsLoss() || res.Upload.Receiver.Bytes != 10_000 {
		t.Errorf("%+v", res)
	}
}

func TestCancellingDuringSetUpFreesTheServerAtOnce(t *testing.T) {
	ended := make(chan struct{}, 100)
	var cancel atomic.Pointer[context.CancelFunc]
	addr := serveLoopback(t, &speedtest.Server{
		// The client is cancelled before it has the ACK.
		Admit:    func(context.Context, *speedtest.Request) error { (*cancel.Load())(); return nil },
		OnResult: func(*speedtest.Request, *speedtest.Result) { ended <- struct{}{} },
	})
	for range 20 {
		ctx, stop := context.WithCancel(t.Context())
		cancel.Store(&stop)
		_, _ = attempt(ctx, t, speedtest.Config{}, transport.UDP(addr))
		select {
		case <-ended:
		case <-time.After(20 * time.Second): // short of the server's own patience
			t.Fatal("the server's line stayed")
		}
	}
}
