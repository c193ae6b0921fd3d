package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func TestStreamsStartTogetherAfterTheSlowestDial(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		began := time.Now()
		var first sync.Once
		var firstData time.Duration
		dialer := servePackets(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 5 * ms, Observe: func(e netsim.Event) {
			if headerOf(e.Data).Type == frame.Data {
				first.Do(func() { firstData = time.Since(began) })
			}
		}}))
		var dials atomic.Int64
		config := brief
		config.Direction, config.Streams, config.StartDelay = direction, 2, time.Second
		res := succeed(t, config, transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			time.Sleep(time.Duration(dials.Add(1)) * time.Second)
			return dialer.Dial(ctx)
		}))
		if firstData < 3020*ms || firstData > 3030*ms {
			t.Errorf("the first DATA went after %v, want the delay, a dial of 2 s and a handshake of 20 ms", firstData)
		}
		if a, b := res.Streams[0], res.Streams[1]; *a.Dial+*b.Dial != 3*time.Second || *a.FirstReply != *a.Dial+10*ms || *b.FirstReply != *b.Dial+10*ms {
			t.Errorf("dials of %v and %v, with replies after %v and %v", *a.Dial, *b.Dial, *a.FirstReply, *b.FirstReply)
		}
	})
}

func TestAChallengeExpires(t *testing.T) {
	for after, want := range map[time.Duration]frame.Type{9 * time.Second: frame.Ack, 20 * time.Second: frame.Challenge} {
		virtual(t, after.String(), func(t *testing.T) {
			line := must(servePackets(t, new(speedtest.Server), shortPath()).Dial(t.Context()))
			defer line.Close()
			exchange := func(request []byte) []byte {
				reply := make([]byte, 1500)
				must(line.Write(request))
				return reply[:must(line.Read(reply))]
			}
			hello := helloFor(frame.Upload|frame.UDPMode|frame.Extended, 1000)
			cookie, _ := extension.Open(exchange(hello))
			time.Sleep(after)
			h, body := headerOf(hello), must(frame.DecodeBody[frame.HelloBody](hello[frame.HeaderSize:]))
			h.Type = frame.Answer
			answer := extension.NewAnswer(&h, cookie, body, measure.Options{Duration: 10 * time.Second, Interval: time.Second}, nil)
			if got := headerOf(exchange(extension.AppendSealed(nil, h, answer))).Type; got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestDefaultLimits(t *testing.T) {
	virtual(t, "refusals", func(t *testing.T) {
		for says, hello := range map[string]frame.HelloBody{
			"limit of 1h0m0s":     {DurationMillis: 3_600_001, Streams: 1},
			"limit of 1024 lines": {DurationMillis: 3_600_000, Streams: 1025},
			"limit of 4096 lines": {DurationMillis: 3_600_000, Streams: 4097},
		} {
			near, far := shortPath().Pipe()
			server := new(speedtest.Server)
			if hello.Streams > 4096 {
				server.Limits.MaxLinesPerAddress = 5000
			}
			hello.IntervalMillis, hello.PayloadSize = 1000, 100
			must(near.Write(frame.Header{Type: frame.Hello, Flags: frame.Upload | frame.TCPMode}.Frame(frame.EncodeBody(hello))))
			if _, err := server.ServeLine(t.Context(), far); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
			_ = near.Close()
		}
	})
}

func TestTheLimitForAnAddressCoversAllItsTests(t *testing.T) {
	addr := serveLoopback(t, &speedtest.Server{Limits: speedtest.Limits{MaxLinesPerAddress: 2}})
	config := speedtest.Config{Streams: 2, Bytes: 1000}
	config.OnStart = func() {
		if _, err := attempt(t.Context(), t, brief, transport.UDP(addr)); !errors.Is(err, speedtest.ErrBusy) || !strings.Contains(err.Error(), "for this address") {
			t.Errorf("a third line: %v", err)
		}
	}
	succeed(t, config, transport.TCP(addr))
}

func TestTheLargestFramesNeedLittleMemory(t *testing.T) {
	addr := serveLoopback(t, new(speedtest.Server))
	for _, config := range []speedtest.Config{{}, {NoFastPaths: true}, {Verify: true, Incompressible: true}} {
		config.Direction, config.PayloadSize, config.Bytes = speedtest.Bidirectional, 16<<20, 16<<20
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		succeed(t, config, transport.TCP(addr))
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 4<<20 {
			t.Errorf("%+v: both ends allocated %d bytes", config, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestLossPastThirtyTwoBitsIsExact(t *testing.T) {
	for _, edge := range []uint64{1 << 31, 1 << 32} {
		virtual(t, fmt.Sprint(edge), func(t *testing.T) {
			p := plainTestOf(speedtest.UDP, frame.Download)
			res, err := plainServer(t, plainConfig(speedtest.UDP, speedtest.Download), netsim.Link{}, func(line *plainLine, _ plainFrame) {
				line.send(p.ack())
				time.Sleep(5 * time.Second) // in which so many could be sent
				line.send(p.data(edge-2, edge+1, edge, edge+1)...)
				line.send(p.end(edge + 5))
			})
			sent, r := res.Download.Sender, res.Download.Receiver
			if err != nil || sent.Bytes != 100*int64(edge+5) || r.Packets != 3 || r.Lost != int64(edge+2) || r.OutOfOrder != 1 || r.Duplicates != 1 {
				t.Errorf("sent %+v, received %+v: %v", sent, r, err)
			}
		})
	}
}

// failingListener gives each of its errors once.
type failingListener struct {
	net.Listener
	errs []error
}

func (l *failingListener) Accept() (net.Conn, error) {
	if len(l.errs) == 0 {
		return l.Listener.Accept()
	}
	err := l.errs[0]
	l.errs = l.errs[1:]
	return nil, &net.OpError{Op: "accept", Err: err}
}

func TestServeOutlastsTheErrorsOfOneConnection(t *testing.T) {
	virtual(t, "accept", func(t *testing.T) {
		ln, dialer := shortPath().Listen()
		server := new(speedtest.Server)
		errs := []error{syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EPROTO, syscall.ENETDOWN, syscall.ENETUNREACH, syscall.EHOSTDOWN, syscall.EHOSTUNREACH}
		serving(t, server, func() error { return server.Serve(&failingListener{ln, errs}) })
		succeed(t, brief, dialer)

		ln, _ = shortPath().Listen()
		if err := server.Serve(&failingListener{ln, []error{syscall.EINVAL}}); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("a lasting error gave %v", err)
		}
	})
}
