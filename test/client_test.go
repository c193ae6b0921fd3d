package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func TestBadSettingsAreNamed(t *testing.T) {
	for _, c := range []struct {
		field, says string
		config      speedtest.Config
	}{
		{"Direction", `"upload"`, speedtest.Config{Direction: "up"}},
		{"Mode", `"udp"`, speedtest.Config{Mode: "sctp"}},
		{"Streams", "65535", speedtest.Config{Streams: -1}},
		{"Streams", "65535", speedtest.Config{Streams: 65536}},
		{"Duration", "-1s", speedtest.Config{Duration: -time.Second}},
		{"Bytes", "-1", speedtest.Config{Bytes: -1}},
		{"Warmup", "-1s", speedtest.Config{Warmup: -time.Second}},
		{"Interval", "1ms", speedtest.Config{Interval: time.Microsecond}},
		{"StartDelay", "-1s", speedtest.Config{StartDelay: -time.Second}},
		{"Rate", "2^64", speedtest.Config{Rate: -1}},
		{"Rate", "2^64", speedtest.Config{Rate: 1 << 64}},
		{"Rate", "NaN", speedtest.Config{Rate: speedtest.Rate(math.NaN())}},
		{"PayloadSize", "16777216", speedtest.Config{PayloadSize: 16<<20 + 1}},
		{"PayloadSize", "64952", speedtest.Config{Mode: speedtest.UDP, PayloadSize: 64953}},
		{"Timeout", "11s", speedtest.Config{Warmup: time.Second, Timeout: 11 * time.Second}},
		{"Timeout", "shorten", speedtest.Config{Duration: math.MaxInt32 * ms}},
		{"DSCP", "63", speedtest.Config{DSCP: 64}},
		{"Plain", "byte limit", speedtest.Config{Plain: true, Bytes: 1}},
	} {
		_, err := speedtest.NewClient(c.config, transport.TCP("127.0.0.1:1"))
		if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != c.field || !strings.Contains(bad.Problem, c.says) {
			t.Errorf("%s: got %v, want it to say %s", c.field, err, c.says)
		}
	}
}

func TestDefaultsFollowTheLine(t *testing.T) {
	virtual(t, "zero", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: 25 * ms, Rate: 20 * mbit})
		want := speedtest.Settings{Mode: speedtest.TCP, Direction: speedtest.Upload, Streams: 1, Duration: 10 * time.Second, Interval: time.Second, PayloadSize: 131072}
		res := succeed(t, speedtest.Config{}, serveStreams(t, new(speedtest.Server), path))
		if res.Settings != want || res.Download != nil {
			t.Errorf("on a stream: %+v", res.Settings)
		}
		near(t, "first reply", *res.Streams[0].FirstReply, 50*ms, 0.01)
		near(t, "round trip", *res.Streams[0].RTT, 50*ms, 0.01)

		datagrams := serveDatagrams(t, new(speedtest.Server), path)
		want.Mode, want.PayloadSize, want.Rate = speedtest.UDP, 1152, 10*mbit
		if got := succeed(t, speedtest.Config{}, datagrams).Settings; got != want {
			t.Errorf("on datagrams: %+v", got)
		}
		_, err := attempt(t.Context(), t, speedtest.Config{Mode: speedtest.TCP}, datagrams)
		if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != "Mode" {
			t.Errorf("TCP mode on datagrams: %v", err)
		}
	})
}

// deafLine blocks in the calls that it is told to, whatever is done to it.
type deafLine struct {
	io.ReadWriteCloser
	reads, writes, closes bool
	from                  time.Time
	free                  <-chan struct{}
}

func (l deafLine) block(blocks bool) {
	if blocks && !time.Now().Before(l.from) {
		<-l.free
	}
}

func (l deafLine) Read(b []byte) (int, error) { l.block(l.reads); return l.ReadWriteCloser.Read(b) }
func (l deafLine) Write(b []byte) (int, error) {
	l.block(l.writes)
	return l.ReadWriteCloser.Write(b)
}
func (l deafLine) Close() error { l.block(l.closes); return l.ReadWriteCloser.Close() }

func TestRunObeysItsContextWhateverTheLineDoes(t *testing.T) {
	for name, deaf := range map[string]deafLine{"read": {reads: true}, "write": {writes: true}, "all": {reads: true, writes: true, closes: true}} {
		for _, after := range []time.Duration{0, 1500 * ms} {
			virtual(t, fmt.Sprint(name, " from ", after), func(t *testing.T) {
				free := make(chan struct{})
				defer close(free)
				began := time.Now()
				dialer := wrapped(serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: ms})), func(c net.Conn) transport.Line {
					line := deaf
					line.ReadWriteCloser, line.from, line.free = c, began.Add(after), free
					return line
				})
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
				defer cancel()
				res, err := attempt(ctx, t, speedtest.Config{Direction: speedtest.Bidirectional, Streams: 2, Rate: 1 * mbit, Latency: after > 0}, dialer)
				if took := time.Since(began); !errors.Is(err, context.DeadlineExceeded) || took > 4*time.Second {
					t.Errorf("after %v: %v", took, err)
				}
				if after > 0 {
					near(t, "the partial download", res.Download.Rate, 2*mbit, 0.06)
				} else if res.Download.Timing != "" || res.Download.Receiver.Source != "" {
					t.Errorf("figures from no test: %+v", res.Download)
				}
			})
		}
	}
	virtual(t, "dial", func(t *testing.T) {
		late, peer := net.Pipe()
		dialer := transport.DialerFunc(func(context.Context) (transport.Line, error) {
			time.Sleep(time.Hour)
			return late, nil
		})
		began := time.Now()
		_, err := attempt(t.Context(), t, speedtest.Config{}, dialer)
		if took := time.Since(began); !errors.Is(err, speedtest.ErrTimeout) || took != 10*time.Second {
			t.Errorf("after %v: %v", took, err)
		}
		if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the line that came late was not closed: %v", err)
		}
	})
}

func TestCancellingStopsBothEndsAtOnce(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		results := make(chan *speedtest.Result, 1)
		server := &speedtest.Server{OnResult: func(_ *speedtest.Request, res *speedtest.Result) { results <- res }}
		dialer := servePackets(t, server, symmetric(netsim.Link{Delay: 10 * ms}))
		ctx, cancel := context.WithTimeout(t.Context(), 2500*ms)
		defer cancel()
		began := time.Now()
		// The sender is in a wait of a minute between frames.
		res, err := attempt(ctx, t, speedtest.Config{Direction: direction, Duration: time.Hour, Rate: 8000, PayloadSize: 60_000}, dialer)
		if took := time.Since(began); !errors.Is(err, context.DeadlineExceeded) || took != 2500*ms || only(res).Receiver.Packets != 1 {
			t.Errorf("after %v, with %+v: %v", took, only(res).Receiver, err)
		}
		if res := <-results; time.Since(began) != 2510*ms || !strings.Contains(res.Error, "stopped by the peer") {
			t.Errorf("after %v the server had %q", time.Since(began), res.Error)
		}
	})
}

func TestWatchdog(t *testing.T) {
	// Sending for a second fills a buffer that takes two minutes to drain.
	slow := netsim.Link{Delay: ms, Rate: 1 * mbit, SendBuffer: 15 << 20}
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		config := speedtest.Config{Direction: direction, Duration: time.Second}
		if flow := only(succeed(t, config, serveStreams(t, new(speedtest.Server), symmetric(slow)))); flow.Elapsed < 2*time.Minute {
			t.Errorf("the drain took %v", flow.Elapsed)
		}

		config.Timeout = 5 * time.Second
		began := time.Now()
		res, err := attempt(t.Context(), t, config, serveStreams(t, new(speedtest.Server), symmetric(slow)))
		if took := time.Since(began); !errors.Is(err, speedtest.ErrTimeout) || took < 5*time.Second || took > 5200*ms {
			t.Errorf("with a timeout of 5 s, after %v: %v", took, err)
		}
		near(t, "the partial rate", only(res).Rate, 1*mbit, 0.01)

		began = time.Now()
		dies := netsim.Link{Script: func(d netsim.Datagram) netsim.Fault { return netsim.Fault{Drop: d.Sent.Sub(began) > 3*time.Second} }}
		res, err = attempt(t.Context(), t, speedtest.Config{Direction: direction, Rate: 1 * mbit}, servePackets(t, new(speedtest.Server), symmetric(dies)))
		if took := time.Since(began); !errors.Is(err, speedtest.ErrTimeout) || took != 40*time.Second || only(res).Receiver.Bytes == 0 {
			t.Errorf("on a path that died, after %v: %v", took, err)
		}
	})
}

// A tunnel rewrites the frames that one end writes.
type tunnel struct {
	net.Conn
	carry func(c net.Conn, h frame.Header, whole []byte) error
}

func (l tunnel) Write(b []byte) (int, error) {
	return len(b), l.carry(l.Conn, headerOf(b), slices.Clone(b))
}

func write(c net.Conn, b []byte) error {
	_, err := c.Write(b)
	return err
}

// throughTunnel puts carry at the sending end of each line.
func throughTunnel(t *testing.T, direction speedtest.Direction, carry func(net.Conn, frame.Header, []byte) error) transport.Dialer {
	server, path := new(speedtest.Server), symmetric(netsim.Link{Delay: ms})
	return transport.DialerFunc(func(context.Context) (transport.Line, error) {
		near, far := path.Pipe()
		if direction == speedtest.Upload {
			near = tunnel{near, carry}
		} else {
			far = tunnel{far, carry}
		}
		serving(t, server, func() error {
			_, err := server.ServeLine(context.Background(), far)
			return err
		})
		return near, nil
	})
}

func TestDamageInAStreamIsLocated(t *testing.T) {
	victim := func(h frame.Header) bool { return h.Type == frame.Data && h.Stream == 1 && h.Sequence == 5 }
	for name, c := range map[string]struct {
		damage           func(whole []byte) []byte
		sequence, offset int
	}{
		"a flipped bit":      {func(b []byte) []byte { b[48+777] ^= 1; return b }, 5, 777},
		"a flipped header":   {func(b []byte) []byte { b[30] ^= 1; return b }, 5, -48},
		"a repeated frame":   {func(b []byte) []byte { return slices.Concat(b, b) }, 6, -48},
		"a repeated buffer":  {func(b []byte) []byte { return slices.Concat(b[:548], b[448:]) }, 5, 500},
		"a missing frame":    {func([]byte) []byte { return nil }, 5, -48},
		"another's frame":    {func(b []byte) []byte { b[11] = 0; return b }, 5, -48},
		"another's contents": {func(b []byte) []byte { return fillAsStream(b, 0) }, 5, 0},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, direction speedtest.Direction) {
				dialer := throughTunnel(t, direction, func(conn net.Conn, h frame.Header, b []byte) error {
					if victim(h) {
						b = c.damage(b)
					}
					return write(conn, b)
				})
				// The pattern is the same each time. A misplaced random byte may be right by chance.
				res, err := attempt(t.Context(), t, speedtest.Config{Direction: direction, Streams: 2, Bytes: 20_000, PayloadSize: 1000, Verify: true, Zeros: true}, dialer)
				want := speedtest.CorruptionError{Direction: direction, Stream: 1, Sequence: int64(c.sequence), Offset: c.offset}
				if got, ok := errors.AsType[*speedtest.CorruptionError](err); !ok || *got != want || !errors.Is(err, speedtest.ErrCorrupt) {
					t.Errorf("got %v, want %v", err, &want)
				}
				if res.Streams[0].Error != "" {
					t.Errorf("the other stream failed too: %s", res.Streams[0].Error)
				}
			})
		})
	}
	t.Run("the end cut off", func(t *testing.T) {
		eachWay(t, func(t *testing.T, direction speedtest.Direction) {
			dialer := throughTunnel(t, direction, func(conn net.Conn, h frame.Header, b []byte) error {
				if h.Type == frame.Data && h.Sequence == 9 {
					_ = write(conn, b[:48+600])
					_ = conn.(interface{ CloseWrite() error }).CloseWrite()
				}
				_ = write(conn, b)
				return nil
			})
			_, err := attempt(t.Context(), t, speedtest.Config{Direction: direction, Bytes: 10_000, PayloadSize: 1000, Verify: true}, dialer)
			if !errors.Is(err, speedtest.ErrProtocol) || !strings.Contains(err.Error(), "offset 600 of frame 9") {
				t.Errorf("error: %v", err)
			}
		})
	})
}

func TestMisplacedBytesAreTracedToTheirStream(t *testing.T) {
	for says, c := range map[string]struct {
		from   uint32
		offset int
	}{
		"of stream 0, so the two may share": {0, 100}, "of stream 0, so": {0, 0}, "elsewhere in the same stream": {1, 100}, "offset 52": {2, 100},
	} {
		t.Run(says, func(t *testing.T) {
			eachWay(t, func(t *testing.T, direction speedtest.Direction) {
				earlier := make(chan []byte, 1)
				dialer := throughTunnel(t, direction, func(conn net.Conn, h frame.Header, b []byte) error {
					switch {
					case h.Type == frame.Data && h.Sequence == 2 && h.Stream == c.from:
						earlier <- slices.Clone(b)
					case h.Type == frame.Data && h.Sequence == 5 && h.Stream == 1 && c.from == 2:
						b[c.offset] ^= 1
					case h.Type == frame.Data && h.Sequence == 5 && h.Stream == 1:
						copy(b[c.offset:], (<-earlier)[c.offset:])
					}
					return write(conn, b)
				})
				_, err := attempt(t.Context(), t, speedtest.Config{Direction: direction, Streams: 2, Bytes: 20_000, PayloadSize: 1000, Verify: true}, dialer)
				if !errors.Is(err, speedtest.ErrCorrupt) || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "wrong bytes") == (c.from == 2) {
					t.Errorf("error: %v", err)
				}
			})
		})
	}
}

func fillAsStream(whole []byte, stream uint32) []byte {
	h := headerOf(whole)
	frame.NewPayload(frame.Pattern, stream, h.Flags, 0).Fill(whole[frame.HeaderSize:], h.Sequence, 0)
	return whole
}

func TestStrayDatagramsAreCountedAndChangeNothing(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		dialer := transport.Datagrams(throughDatagramTunnel(t, direction, func(conn net.Conn, h frame.Header, b []byte) error {
			if h.Type == frame.Data && h.Sequence == 3 {
				stale, damaged := slices.Clone(b), slices.Clone(b)
				stale[47] ^= 2
				damaged[17] ^= 1
				plainError := frame.Header{Type: frame.Error, Flags: frame.UDPMode}.Frame(nil)
				for _, junk := range [][]byte{{}, []byte("junk"), b[:60], stale, damaged, plainError} {
					_ = write(conn, junk)
				}
			}
			return write(conn, b)
		}), 1500)
		r := only(succeed(t, thousandASecond(direction, 100*ms), dialer)).Receiver
		if r.Stray != 6 || r.Valid != 100 || r.Lost+r.Duplicates+r.OutOfOrder != 0 {
			t.Errorf("receiver: %+v", r)
		}
	})
}

func throughDatagramTunnel(t *testing.T, direction speedtest.Direction, carry func(net.Conn, frame.Header, []byte) error) transport.Dialer {
	var near, far net.Conn
	near, far = symmetric(netsim.Link{Delay: ms}).DatagramPipe()
	if direction == speedtest.Upload {
		near = tunnel{near, carry}
	} else {
		far = tunnel{far, carry}
	}
	server := new(speedtest.Server)
	serving(t, server, func() error {
		_, err := server.ServeLine(context.Background(), transport.AsDatagrams(far, 1500))
		return err
	})
	return transport.Single(near)
}

// countingConn inherits every fast path of the socket that it wraps.
type countingConn struct {
	*net.TCPConn
	read, written, largest *atomic.Int64
}

func (c countingConn) Read(b []byte) (int, error) {
	n, err := c.TCPConn.Read(b)
	c.read.Add(int64(n))
	return n, err
}

func (c countingConn) Write(b []byte) (int, error) {
	c.written.Add(int64(len(b)))
	c.largest.Store(max(c.largest.Load(), int64(len(b))))
	return c.TCPConn.Write(b)
}

func TestEveryBytePassesThroughAWrapper(t *testing.T) {
	addr := serveLoopback(t, new(speedtest.Server))
	for payload, largest := range map[int]int64{1000: 1048, 128 << 10: 128<<10 + 48, 1 << 20: 256<<10 + 48} {
		for _, verify := range []bool{false, true} {
			conn := countingConn{nil, new(atomic.Int64), new(atomic.Int64), new(atomic.Int64)}
			dialer := wrapped(transport.TCP(addr), func(c net.Conn) transport.Line {
				conn.TCPConn = c.(*net.TCPConn)
				return conn
			})
			succeed(t, speedtest.Config{Direction: speedtest.Bidirectional, Bytes: 4 << 20, PayloadSize: payload, Verify: verify}, dialer)
			if conn.read.Load() < 4<<20 || conn.written.Load() < 4<<20 || conn.largest.Load() != largest {
				t.Errorf("payload %d: the wrapper read %d and wrote %d, up to %d at once", payload, conn.read.Load(), conn.written.Load(), conn.largest.Load())
			}
		}
	}
}

func TestFiftyPairsShareNothing(t *testing.T) {
	var pairs sync.WaitGroup
	for i := range int64(50) {
		addr := serveLoopback(t, new(speedtest.Server))
		config := speedtest.Config{Direction: speedtest.Bidirectional, Streams: 2, Bytes: 20_000 + i, PayloadSize: 1000, Verify: true}
		dialer := transport.TCP(addr)
		if i%2 == 1 {
			dialer = transport.UDP(addr)
		}
		client := must(speedtest.NewClient(config, dialer))
		for range 2 {
			pairs.Go(func() {
				res, err := client.Run(t.Context())
				if err != nil || res.Upload.Receiver.Bytes != config.Bytes || res.Download.Receiver.Bytes != config.Bytes {
					t.Errorf("pair %d: %v, with %+v and %+v", i, err, res.Upload.Receiver, res.Download.Receiver)
				}
			})
		}
	}
	pairs.Wait()
}

func TestNothingListeningIsARefusal(t *testing.T) {
	if _, err := attempt(t.Context(), t, speedtest.Config{Streams: 3}, transport.TCP(testpeer.Loopback(testpeer.Port(t)))); !errors.Is(err, speedtest.ErrRefused) {
		t.Errorf("error: %v", err)
	}
}

func TestAnotherProtocolIsNamedAsSuch(t *testing.T) {
	virtual(t, "http", func(t *testing.T) {
		near, far := symmetric(netsim.Link{}).Pipe()
		defer far.Close()
		_ = write(far, []byte("HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"))
		_, err := attempt(t.Context(), t, speedtest.Config{}, transport.Single(near))
		if !errors.Is(err, speedtest.ErrProtocol) || !strings.Contains(err.Error(), `"HTTP/"`) {
			t.Errorf("error: %v", err)
		}
	})
}

func TestBounds(t *testing.T) {
	virtual(t, "lossy", func(t *testing.T) {
		path := symmetric(netsim.Link{Delay: 10 * ms, Script: onMeasured(func(n uint64) netsim.Fault { return netsim.Fault{Drop: n%100 == 50} })})
		res := succeed(t, thousandASecond(speedtest.Upload, time.Second), servePackets(t, new(speedtest.Server), path))
		for says, bounds := range map[string]speedtest.Bounds{
			"":                            {MinRate: 791_000, MaxLoss: new(0.01)},
			"rate 792 kbit/s is below":    {MinRate: 800_000},
			"loss 1% is above":            {MaxLoss: new(0.0)},
			"under load was not measured": {MaxP99: time.Hour},
		} {
			if err := res.Check(bounds); (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
	})
	for outage, met := range map[time.Duration]bool{500 * ms: true, 2 * time.Second: false} {
		virtual(t, fmt.Sprint("an outage of ", outage), func(t *testing.T) {
			from := time.Now().Add(2 * time.Second)
			path := symmetric(netsim.Link{Delay: ms, Script: func(d netsim.Datagram) netsim.Fault {
				return netsim.Fault{Drop: headerOf(d.Data).Type == frame.Probe && time.Since(from) > 0 && time.Since(from) < outage}
			}})
			res := succeed(t, speedtest.Config{Latency: true, Duration: 5 * time.Second, Interval: 100 * ms, Rate: mbit}, servePackets(t, new(speedtest.Server), path))
			if err := res.Check(speedtest.Bounds{MaxP99: 50 * ms}); (err == nil) != met {
				t.Error(err)
			}
		})
	}
	nothing := speedtest.Result{Success: true, Upload: new(speedtest.Flow)}
	if err := nothing.Check(speedtest.Bounds{MinRate: 1, MaxLoss: new(0.5)}); err == nil || strings.Count(err.Error(), "not measured") != 2 {
		t.Errorf("bounds on nothing: %v", err)
	}
}

func TestBoundsThatSayNothingAreRefused(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		dialer := serve(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 10 * ms, Loss: 0.02}))
		res := succeed(t, speedtest.Config{Mode: speedtest.UDP, Duration: time.Second}, dialer)
		err := res.Check(speedtest.Bounds{MaxLoss: new(0.001)})
		onStream := strings.HasSuffix(t.Name(), "streams")
		if err == nil || errors.As(err, new(*speedtest.ConfigError)) != onStream || res.Settings.OverStream != onStream {
			t.Errorf("2%% loss with %+v: %v", res.Settings, err)
		}
	})
	udp := speedtest.Settings{Mode: speedtest.UDP}
	for field, bounds := range map[string][]speedtest.Bounds{
		"MinRate": {{MinRate: -1}, {MinRate: speedtest.Unlimited}, {MinRate: speedtest.Rate(math.NaN())}},
		"MaxLoss": {{MaxLoss: new(1.0)}, {MaxLoss: new(-0.1)}, {MaxLoss: new(math.NaN())}},
		"MaxP99":  {{MaxP99: -1}},
	} {
		for _, b := range bounds {
			if bad, ok := errors.AsType[*speedtest.ConfigError](b.Validate(udp)); !ok || bad.Field != field {
				t.Errorf("%+v: %v", b, bad)
			}
		}
	}
	failed := speedtest.Result{Upload: &speedtest.Flow{Rate: 2, Timing: speedtest.TimedByArrivals}}
	if gates := must(failed.Judge(speedtest.Bounds{MinRate: 1})); gates[0].Met || *gates[0].Measured != 2 {
		t.Errorf("a failed test: %+v", gates)
	}
}

func TestRootPackageLinksLittle(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "..").Output()
	if err != nil {
		t.Fatal(err)
	}
	modules := slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
	if want := []string{"github.com/speedtest/speedtest", "golang.org/x/sys", "golang.org/x/time"}; !slices.Equal(modules, want) {
		t.Errorf("it links %v", modules)
	}
}
