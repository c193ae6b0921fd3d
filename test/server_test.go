package test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

type serveFunc = func(testing.TB, *speedtest.Server, *netsim.Path) transport.Dialer

// eachLine runs f in virtual time for each way that a server gets lines.
func eachLine(t *testing.T, f func(*testing.T, serveFunc)) {
	t.Helper()
	for name, serve := range map[string]serveFunc{"streams": serveStreams, "datagrams": serveDatagrams, "packets": servePackets} {
		virtual(t, name, func(t *testing.T) { f(t, serve) })
	}
}

var brief = speedtest.Config{Duration: time.Second, Rate: 100_000}

func shortPath() *netsim.Path { return symmetric(netsim.Link{Delay: 5 * ms}) }

func TestRequestsOverALimitAreRefusedWithTheReason(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		limits := speedtest.Limits{MaxDuration: time.Minute, MaxLinesPerAddress: 4, MaxRate: 2 * mbit, MaxBytes: 1_000_000}
		dialer := serve(t, &speedtest.Server{Limits: limits}, shortPath())
		for says, config := range map[string]speedtest.Config{
			"limit of 1m0s":     {Duration: time.Minute, Warmup: time.Second, Rate: 1000},
			"limit of 4 lines":  {Streams: 5, Rate: 1000},
			"unlimited rate":    {Rate: speedtest.Unlimited},
			"3 Mbit/s over all": {Streams: 3, Rate: 1 * mbit},
			"1000001 bytes":     {Bytes: 1_000_001, Rate: 1 * mbit},
			"1250000 bytes":     {Rate: 1 * mbit, PayloadSize: 1000},
		} {
			_, err := attempt(t.Context(), t, config, dialer)
			if _, fromPeer := errors.AsType[*speedtest.PeerError](err); !fromPeer || !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
		succeed(t, speedtest.Config{Direction: speedtest.Bidirectional, Streams: 2, Rate: 1 * mbit, Bytes: 1_000_000}, dialer)
	})
}

func objectionOf(err error) string {
	if peer, ok := errors.AsType[*speedtest.PeerError](err); ok {
		return fmt.Sprint(peer.Field, " ", peer.Limit)
	}
	return fmt.Sprint(err)
}

func TestARefusalNamesTheFieldAndTheLimit(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		limits := speedtest.Limits{MaxDuration: time.Minute, MaxLinesPerAddress: 4, MaxRate: 1_996_001, MaxBytes: 1_000_000, MaxReports: 800}
		dialer := serve(t, &speedtest.Server{Limits: limits}, shortPath())
		for _, c := range []struct {
			config speedtest.Config
			want   string
		}{
			{speedtest.Config{Duration: time.Minute, Warmup: time.Second, Rate: 1000}, "Duration 60000000000"},
			{speedtest.Config{Streams: 5, Rate: 1000}, "Streams 4"},
			{speedtest.Config{Streams: 4, Rate: 1000, Latency: true}, "Streams 3"},
			{speedtest.Config{Rate: speedtest.Unlimited}, "Rate 1996001"},
			{speedtest.Config{Streams: 2, Rate: 1 * mbit}, "Rate 1996001"},
			{speedtest.Config{Rate: 1 * mbit, PayloadSize: 1}, "Rate 0"},
			{speedtest.Config{Rate: 1 * mbit}, "Bytes 1000000"},
			{speedtest.Config{Rate: 1000, Interval: ms}, "Interval 0"},
			{speedtest.Config{Rate: 1000, Direction: speedtest.Download, Congestion: "reno"}, "Congestion 0"},
			{speedtest.Config{Streams: 3, Rate: 1_996_001 / speedtest.Rate(3), Duration: time.Second}, "<nil>"},
		} {
			if _, err := attempt(t.Context(), t, c.config, dialer); objectionOf(err) != c.want {
				t.Errorf("got %q, want %q: %v", objectionOf(err), c.want, err)
			}
		}
	})
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		server := &speedtest.Server{Limits: speedtest.Limits{MaxBytes: 100_000}}
		_, err := attempt(t.Context(), t, speedtest.Config{Direction: direction}, serveStreams(t, server, symmetric(netsim.Link{Rate: 10 * mbit})))
		if got := objectionOf(err); got != "Bytes 100000" {
			t.Errorf("an unpaced test: got %q: %v", got, err)
		}
	})
}

func TestAServersLimitIsBelowWhatWasAsked(t *testing.T) {
	config := speedtest.Config{Streams: 2, Rate: 8000, PayloadSize: 100, Duration: time.Second}
	asked := map[string]int64{"Duration": 1e9, "Rate": 16_000, "Bytes": 2000, "Streams": 2, "PayloadSize": 100}
	virtual(t, "whatever it claims", func(t *testing.T) {
		server := &speedtest.Server{Key: []byte("one that the client lacks")}
		defer server.Close()
		for setting := range measure.Setting(12) {
			most := asked[setting.Field()]
			for limit, want := range map[int64]int64{max(most-1, 0): max(most-1, 0), most: 0, math.MaxInt64: 0} {
				objects := lie{until: time.Hour, claim: claim{in: []frame.Type{frame.Error}, falsify: func(*frame.Header, []byte, func(int64) int64) []byte {
					return (&extension.Status{Code: measure.Refused, Objection: setting.Over(limit)}).Encode()
				}}}
				_, err := attempt(t.Context(), t, config, transport.DialerFunc(func(context.Context) (transport.Line, error) {
					near, far := shortPath().Pipe()
					go func() { _, _ = server.ServeLine(t.Context(), lying(far, time.Now(), objects)) }()
					return near, nil
				}))
				if got := objectionOf(err); got != fmt.Sprint(setting.Field(), " ", want) {
					t.Errorf("a limit of %d on setting %d became %q", limit, setting, got)
				}
			}
		}
	})
}

func TestLimitsHoldOnTheRealTraffic(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		path := symmetric(netsim.Link{Delay: 5 * ms, Rate: 10 * mbit})
		server := &speedtest.Server{Limits: speedtest.Limits{MaxBytes: 1 << 20}}
		_, err := attempt(t.Context(), t, speedtest.Config{Direction: direction}, serveStreams(t, server, path))
		if up, down := path.Counts(); !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), "limit on bytes") || up.SentBytes+down.SentBytes > 3<<19 {
			t.Errorf("after %d and %d bytes: %v", up.SentBytes, down.SentBytes, err)
		}

		began := time.Now()
		server = &speedtest.Server{Limits: speedtest.Limits{MaxDuration: 5 * time.Second}}
		_, err = attempt(t.Context(), t, speedtest.Config{Direction: direction, Bytes: 1 << 40}, serveStreams(t, server, path))
		if took := time.Since(began); !errors.Is(err, speedtest.ErrRefused) || took < 5*time.Second || took > 5500*ms {
			t.Errorf("an endless test, after %v: %v", took, err)
		}
	})
	virtual(t, "a client that lies about its rate", func(t *testing.T) {
		var got *speedtest.Result
		server := &speedtest.Server{Limits: speedtest.Limits{MaxRate: 1 * mbit}, OnResult: func(_ *speedtest.Request, res *speedtest.Result) { got = res }}
		line := must(serveStreams(t, server, symmetric(netsim.Link{Rate: 100 * mbit})).Dial(t.Context()))
		defer line.Close()
		_, err := line.Write(helloFor(frame.Upload|frame.TCPMode, 1_000_000))
		for h := (frame.Header{Type: frame.Data, Flags: frame.Upload | frame.TCPMode}); err == nil && h.Sequence < 100_000; h.Sequence++ {
			_, err = line.Write(h.Frame(make([]byte, 1000)))
		}
		synctest.Wait()
		if err == nil || !strings.Contains(got.Error, "limit on rate") || got.Upload.Receiver.Bytes > 200_000 {
			t.Errorf("the client had %v, and the server %q after %d bytes", err, got.Error, got.Upload.Receiver.Bytes)
		}
	})
}

func helloFor(flags frame.Flags, rate uint64) []byte {
	h := frame.Header{Type: frame.Hello, Flags: flags, Time: 1}
	if flags&frame.Extended != 0 {
		h.Aux1, h.Aux2 = extension.Magic, 7
	}
	return h.Frame(frame.EncodeBody(frame.HelloBody{DurationMillis: 10_000, IntervalMillis: 1000, PayloadSize: 1000, Rate: rate, Streams: 1}))
}

func TestClientsOverTheLimitAreToldItIsBusy(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		dialer := serve(t, &speedtest.Server{Limits: speedtest.Limits{MaxLines: 3}}, shortPath())
		var clients sync.WaitGroup
		var ran, busy atomic.Int32
		for range 10 {
			clients.Go(func() {
				switch res, err := attempt(t.Context(), t, brief, dialer); {
				case err == nil && res.Upload.Rate > 0:
					ran.Add(1)
				case errors.Is(err, speedtest.ErrBusy):
					busy.Add(1)
				}
			})
		}
		if clients.Wait(); ran.Load() != 3 || busy.Load() != 7 {
			t.Errorf("%d ran and %d were told busy", ran.Load(), busy.Load())
		}
		config := brief
		config.Streams = 3
		for range 3 {
			succeed(t, config, dialer) // every place is free as soon as Run returns
		}
	})
}

func TestKeyAdmitsClients(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		dialer := serve(t, &speedtest.Server{Key: []byte("right")}, shortPath())
		for _, config := range []speedtest.Config{{}, {Key: []byte("wrong")}, {Plain: true}} {
			if _, err := attempt(t.Context(), t, config, dialer); !errors.Is(err, speedtest.ErrRefused) {
				t.Errorf("key %q: %v", config.Key, err)
			}
		}
		config := brief
		config.Key = []byte("right")
		succeed(t, config, dialer)
	})
}

func TestAdmitSeesTheRequestAndItsReasonStaysText(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		dialer := serve(t, &speedtest.Server{Admit: func(_ context.Context, r *speedtest.Request) error {
			switch {
			case r.Addr == nil || r.TestID == "" || r.Plain:
				t.Errorf("request: %+v", r)
			case r.Settings.Direction == speedtest.Download:
				return errors.New("no\x1b[2Jdownloads\n" + strings.Repeat("x", 5000))
			case r.Settings.Verify:
				return fmt.Errorf("later: %w", speedtest.ErrBusy)
			}
			return nil
		}}, shortPath())
		succeed(t, brief, dialer)
		_, err := attempt(t.Context(), t, speedtest.Config{Direction: speedtest.Download}, dialer)
		if !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), "no\uFFFD[2Jdownloads\uFFFDxx") {
			t.Errorf("error: %q", err)
		}
		if _, err := attempt(t.Context(), t, speedtest.Config{Verify: true}, dialer); !errors.Is(err, speedtest.ErrBusy) {
			t.Errorf("error: %v", err)
		}
	})
}

func TestServerSeesWhatTheClientSees(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		results := make(chan *speedtest.Result, 1)
		live := map[speedtest.Direction]int64{}
		server := &speedtest.Server{
			OnResult:   func(_ *speedtest.Request, res *speedtest.Result) { results <- res },
			OnInterval: func(_ *speedtest.Request, d speedtest.Direction, i stats.Interval) { live[d] += i.Bytes },
		}
		client := succeed(t, speedtest.Config{Direction: speedtest.Bidirectional, Duration: 2500 * ms, Rate: 1 * mbit, PayloadSize: 500}, serve(t, server, shortPath()))
		res := <-results
		if !res.Success || res.TestID != client.TestID || res.Upload.Rate != client.Upload.Rate || res.Download.Rate != client.Download.Rate {
			t.Errorf("the server has %+v, and the client %+v", res, client)
		}
		want := speedtest.ServerStats{Served: 1, BytesReceived: live[speedtest.Upload], BytesSent: live[speedtest.Download]}
		got := server.Stats()
		if got.StrayDatagrams = 0; got != want || got.BytesSent != 312_500 {
			t.Errorf("stats %+v, and from the intervals %+v", got, want)
		}
	})
}

func TestAFrozenClientIsDroppedOnTime(t *testing.T) {
	for phase, c := range map[string]struct {
		writes int // that get through
		plain  bool
		after  time.Duration
	}{
		"before its HELLO":  {0, false, 10 * time.Second},
		"before its ANSWER": {1, false, 10 * time.Second},
		"before its START":  {2, false, 30 * time.Second},
		"among its DATA":    {5, false, 30 * time.Second},
		"before its END":    {13, false, 30 * time.Second},
		"before its REPORT": {14, false, 30 * time.Second},
		"plain":             {5, true, 30500 * ms},
	} {
		virtual(t, phase, func(t *testing.T) {
			server := new(speedtest.Server)
			near, far := symmetric(netsim.Link{Delay: ms}).Pipe()
			left := c.writes
			frozen := tunnel{near, func(conn net.Conn, _ frame.Header, b []byte) error {
				if left--; left < 0 {
					return nil
				}
				return write(conn, b)
			}}
			var client sync.WaitGroup
			defer client.Wait()
			client.Go(func() {
				config := speedtest.Config{Direction: speedtest.Bidirectional, Duration: 500 * ms, Rate: 16_000, PayloadSize: 100, Plain: c.plain, ConnectTimeout: time.Hour}
				_, _ = attempt(t.Context(), t, config, transport.Single(frozen))
			})
			other := serveStreams(t, server, shortPath())
			client.Go(func() { succeed(t, brief, other) })

			began := time.Now()
			_, err := server.ServeLine(t.Context(), far)
			if took := time.Since(began); !errors.Is(err, speedtest.ErrTimeout) || took < c.after || took > c.after+time.Second {
				t.Errorf("after %v: %v", took, err)
			}
			if stats := server.Stats(); stats.ActiveLines != 0 || stats.Served != 1 {
				t.Errorf("stats: %+v", stats)
			}
		})
	}
}

func TestAnUnprovenAddressDrawsAtMostThreeTimesWhatItSent(t *testing.T) {
	for name, serve := range map[string]serveFunc{"datagrams": serveDatagrams, "packets": servePackets} {
		for flags := range frame.Flags(16) {
			for _, extended := range []frame.Flags{0, frame.Extended} {
				virtual(t, fmt.Sprintf("%s %#x", name, flags|extended), func(t *testing.T) {
					path := shortPath()
					server := new(speedtest.Server)
					line := must(serve(t, server, path).Dial(t.Context()))
					defer line.Close()
					hello := helloFor(flags|extended, 0)
					h := headerOf(hello)
					h.Type = frame.Answer
					guess := extension.AppendSealed(nil, h, extension.NewAnswer(&h, make([]byte, 24), frame.HelloBody{}, measure.Options{}, nil))
					end := frame.Header{Type: frame.End, Flags: flags}.Frame(nil)
					for _, datagram := range [][]byte{hello, end, hello, guess, end, end, hello} {
						_, _ = line.Write(datagram)
						time.Sleep(300 * ms)
						if up, down := path.Counts(); down.SentBytes > 3*up.SentBytes {
							t.Fatalf("%d bytes drew %d", up.SentBytes, down.SentBytes)
						}
					}
					time.Sleep(time.Minute)
					if up, down := path.Counts(); down.SentBytes > 3*up.SentBytes || down.SentBytes == 0 || server.Stats().BytesSent != 0 {
						t.Errorf("%d bytes drew %d", up.SentBytes, down.SentBytes)
					}
				})
			}
		}
	}
}

func TestARepeatedAnswerStartsNoSecondTest(t *testing.T) {
	for _, after := range []time.Duration{0, 15 * time.Second, time.Minute} {
		virtual(t, after.String(), func(t *testing.T) {
			var answer []byte
			path := symmetric(netsim.Link{Delay: ms, Observe: func(e netsim.Event) {
				if headerOf(e.Data).Type == frame.Answer {
					answer = slices.Clone(e.Data)
				}
			}})
			var requests atomic.Int32
			server := &speedtest.Server{Admit: func(context.Context, *speedtest.Request) error { requests.Add(1); return nil }}
			dialer := servePackets(t, server, path)
			same, other := must(dialer.Dial(t.Context())), must(dialer.Dial(t.Context()))
			defer same.Close()
			defer other.Close()
			succeed(t, brief, transport.Single(keptOpen{same.(*netsim.DatagramConn)}))
			time.Sleep(after + 10*ms)
			_, _ = same.Write(answer)
			_, _ = other.Write(answer)
			if time.Sleep(time.Second); requests.Load() != 1 {
				t.Errorf("%d tests began", requests.Load())
			}
		})
	}
}

// keptOpen lets a test go on using an address after a client has closed it.
type keptOpen struct{ *netsim.DatagramConn }

func (keptOpen) Close() error { return nil }

func TestUnprovenLinesCannotCrowdOutOthers(t *testing.T) {
	virtual(t, "flood", func(t *testing.T) {
		var ended atomic.Int32
		server := &speedtest.Server{Limits: speedtest.Limits{MaxLines: 3}, OnResult: func(_ *speedtest.Request, res *speedtest.Result) {
			if !res.Success {
				ended.Add(1)
			}
		}}
		dialer := servePackets(t, server, shortPath())
		var clients sync.WaitGroup
		clients.Go(func() { succeed(t, speedtest.Config{Plain: true, Duration: 3 * time.Second, Rate: 100_000}, dialer) })
		time.Sleep(100 * ms)
		for range 1000 {
			line := must(dialer.Dial(t.Context()))
			_, _ = line.Write(helloFor(frame.Upload|frame.UDPMode, 1000))
			_ = line.Close()
			time.Sleep(ms)
		}
		succeed(t, brief, dialer)
		clients.Wait()
		if n := ended.Load(); n != 1000-255 {
			t.Errorf("%d lines were evicted", n)
		}
		if time.Sleep(10 * time.Second); ended.Load() != 1000 {
			t.Errorf("%d lines have ended", ended.Load())
		}
	})
}

func TestShutdownWaitsAndCloseDoesNot(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		server := new(speedtest.Server)
		dialer := serve(t, server, shortPath())
		var clients sync.WaitGroup
		clients.Go(func() { succeed(t, brief, dialer) })
		clients.Go(func() {
			_, err := attempt(t.Context(), t, speedtest.Config{Rate: 100_000}, dialer)
			if _, fromPeer := errors.AsType[*speedtest.PeerError](err); !fromPeer || !strings.Contains(err.Error(), "server closed") {
				t.Errorf("a client of a closed server had %v", err)
			}
		})
		time.Sleep(100 * ms)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) || server.Stats().Served != 1 {
			t.Errorf("Shutdown: %v, with %+v", err, server.Stats())
		}
		if _, err := attempt(t.Context(), t, brief, dialer); err == nil {
			t.Error("a test began after Shutdown")
		}
		began := time.Now()
		_ = server.Close()
		if err := server.Shutdown(t.Context()); err != nil || time.Since(began) != 0 {
			t.Errorf("after Close, and %v: %v", time.Since(began), err)
		}
		clients.Wait()
		ln, _ := shortPath().Listen()
		if err := server.Serve(ln); !errors.Is(err, speedtest.ErrServerClosed) {
			t.Errorf("Serve: %v", err)
		}
	})
}

// flakyListener fails as a process out of descriptors does.
type flakyListener struct {
	net.Listener
	failures int
}

func (l *flakyListener) Accept() (net.Conn, error) {
	if l.failures--; l.failures >= 0 {
		return nil, &net.OpError{Op: "accept", Err: syscall.EMFILE}
	}
	return l.Listener.Accept()
}

func TestServeOutlastsAPassingFailureToAccept(t *testing.T) {
	virtual(t, "EMFILE", func(t *testing.T) {
		ln, dialer := shortPath().Listen()
		returned := make(chan error)
		go func() { returned <- speedtest.Serve(&flakyListener{ln, 10}) }()
		succeed(t, brief, dialer)
		_ = ln.Close()
		if err := <-returned; !errors.Is(err, net.ErrClosed) {
			t.Errorf("Serve: %v", err)
		}
		time.Sleep(time.Second) // for the line's last frame
	})
}

// A whole server outlasts any client, and amplifies nothing. Its goroutines make this slow,
// and its coverage too unsteady to shrink an input, so package spt1 fuzzes the frames in depth.
func FuzzWholeServer(f *testing.F) {
	data := frame.Header{Type: frame.Data, Flags: frame.Upload | frame.TCPMode}.Frame(make([]byte, 10))
	end := frame.Header{Type: frame.End, Flags: frame.Upload | frame.TCPMode, Sequence: 1, Aux1: 10}.Frame(nil)
	f.Add(helloFor(frame.Upload|frame.TCPMode, 0), slices.Concat(data, end), []byte{}, false)
	f.Add(helloFor(frame.Download|frame.UDPMode, 8000), end, []byte{}, true)
	status := extension.Status{Reached: extension.Started | extension.Ended, Report: measure.Report{Sending: &measure.Sending{Packets: 3}}}
	f.Add(helloFor(frame.Upload|frame.Download|frame.UDPMode|frame.Extended, 8000), status.Encode(), []byte{1, 2, 0xFE, 0x7F, 3, 4, 0x80, 0x92, 0xF4, 1}, true)
	f.Add(helloFor(frame.Upload|frame.TCPMode|frame.Extended, 0), status.Encode(), []byte{6, 0, 3, 4, 0x80, 0x92, 0xF4, 1}, false)
	f.Fuzz(func(t *testing.T, hello, then, options []byte, datagrams bool) {
		synctest.Test(t, func(t *testing.T) {
			path := symmetric(netsim.Link{Delay: ms, Rate: 100 * mbit})
			server := &speedtest.Server{Limits: speedtest.Limits{MaxDuration: 10 * time.Second, MaxBytes: 20_000}}
			serve := serveStreams
			if datagrams {
				serve = servePackets
			}
			dialer := serve(t, server, path)
			line := must(dialer.Dial(t.Context())).(net.Conn)
			defer line.Close()
			_, _ = line.Write(hello)

			// A challenge is answered properly, so that the options and statuses are reached.
			_ = line.SetReadDeadline(time.Now().Add(time.Second))
			reply := make([]byte, 2000)
			n, _ := line.Read(reply)
			h := headerOf(hello)
			proven := headerOf(reply[:n]).Type == frame.Challenge && len(hello) >= 80
			if proven {
				h.Type = frame.Answer
				_, _ = line.Write(extension.AppendSealed(nil, h, slices.Concat(make([]byte, 32), reply[48:72], hello[48:80], options)))
				time.Sleep(10 * ms)
				for h.Type = frame.End; h.Type <= frame.Echo; h.Type++ {
					h.Sequence++
					_, _ = line.Write(extension.AppendSealed(nil, h, then))
				}
			}
			_, _ = line.Write(then)
			time.Sleep(time.Minute)
			if up, down := path.Counts(); datagrams && !proven && down.SentBytes > 3*up.SentBytes {
				t.Errorf("%d bytes drew %d", up.SentBytes, down.SentBytes)
			}
			if active := server.Stats().ActiveLines; active != 0 {
				t.Errorf("%d lines outlived the limit", active)
			}
			succeed(t, brief, dialer)
		})
	})
}

func TestALineThatHasReportedCannotStay(t *testing.T) {
	virtual(t, "unacknowledged", func(t *testing.T) {
		near, far := shortPath().DatagramPipe()
		var client sync.WaitGroup
		defer client.Wait()
		// The client never hears the report, and so goes on sending keepalives.
		deaf := tunnel{far, func(conn net.Conn, h frame.Header, b []byte) error {
			if h.Type == frame.Report {
				return nil
			}
			return write(conn, b)
		}}
		client.Go(func() {
			_, _ = attempt(t.Context(), t, speedtest.Config{Duration: time.Second, Timeout: time.Hour}, transport.Single(near))
		})
		began := time.Now()
		_, err := new(speedtest.Server).ServeLine(t.Context(), transport.AsDatagrams(deaf, 4000))
		if stayed := time.Since(began); err != nil || stayed < 30*time.Second || stayed > 32*time.Second {
			t.Errorf("it stayed for %v: %v", stayed, err)
		}
	})
}

func TestLargeRequestsDoNotStarveOthersOfMemory(t *testing.T) {
	virtual(t, "idle", func(t *testing.T) {
		dialer := serveStreams(t, new(speedtest.Server), shortPath())
		for range 20 {
			line := must(dialer.Dial(t.Context()))
			defer line.Close()
			h := frame.Header{Type: frame.Hello, Flags: frame.Upload | frame.TCPMode | frame.Verify}
			_, _ = line.Write(h.Frame(frame.EncodeBody(frame.HelloBody{DurationMillis: 60_000, IntervalMillis: 1000, PayloadSize: 16_000_000, Streams: 1})))
		}
		time.Sleep(time.Second)
		for payload, starved := range map[int]bool{128 << 10: false, 16 << 20: true} {
			res := succeed(t, speedtest.Config{Streams: 3, Bytes: 1000, PayloadSize: payload, Verify: true, Zeros: true}, dialer)
			if hasFinding(res, "fast_path_off") != starved {
				t.Errorf("payload %d: %v", payload, res.Findings)
			}
		}
	})
}

// mutedLine stands for a port whose last client was killed: while muted is set,
// nothing is sent from it. Closing it leaves the port open.
type mutedLine struct {
	*netsim.DatagramConn
	muted *atomic.Bool
}

func (l mutedLine) Close() error { return nil }

func (l mutedLine) Write(b []byte) (int, error) {
	if l.muted.Load() {
		return len(b), nil
	}
	return l.DatagramConn.Write(b)
}

func TestAPortCanBeUsedAgainAfterItsClientWasKilled(t *testing.T) {
	for _, plain := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
		virtual(t, fmt.Sprint("plain ", plain), func(t *testing.T) {
			port := must(servePackets(t, new(speedtest.Server), shortPath()).Dial(t.Context())).(*netsim.DatagramConn)
			defer port.Close()
			line := mutedLine{port, new(atomic.Bool)}
			time.AfterFunc(500*ms, func() { line.muted.Store(true) })
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			_, _ = attempt(ctx, t, speedtest.Config{Plain: plain[0], Rate: 1 * mbit}, transport.Single(line))

			line.muted.Store(false)
			_ = port.SetDeadline(time.Time{})
			config := thousandASecond(speedtest.Upload, time.Second)
			config.Plain = plain[1]
			if r := succeed(t, config, transport.Single(line)).Upload.Receiver; r.Valid != 1000 || r.Duplicates != 0 {
				t.Errorf("receiver: %+v", r)
			}
		})
	}
}

// interruptedLine fails one read and one write as a socket does after a router has
// reported a smaller MTU.
type interruptedLine struct {
	transport.DatagramLine
	reads, writes *atomic.Int32
}

func (l interruptedLine) Read(b []byte) (int, error) {
	if l.reads.Add(1) == 10 {
		return 0, syscall.EMSGSIZE
	}
	return l.DatagramLine.Read(b)
}

func (l interruptedLine) Write(b []byte) (int, error) {
	if l.writes.Add(1) == 10 {
		return 0, syscall.EMSGSIZE
	}
	return l.DatagramLine.Write(b)
}

func TestAWrappedLineOutlastsNewsOfASmallerMTU(t *testing.T) {
	virtual(t, "once each way", func(t *testing.T) {
		dialer := wrapped(servePackets(t, new(speedtest.Server), shortPath()), func(c net.Conn) transport.Line {
			return interruptedLine{c.(transport.DatagramLine), new(atomic.Int32), new(atomic.Int32)}
		})
		for direction, flow := range succeed(t, thousandASecond(speedtest.Bidirectional, 100*ms), dialer).Flows {
			if flow.Receiver.Valid != 100 {
				t.Errorf("%s: %+v", direction, flow.Receiver)
			}
		}
	})
}
