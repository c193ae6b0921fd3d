package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

func TestDropsInOurOwnSocketAreReportedAsLocal(t *testing.T) {
	conn := must(transport.Socket{ReceiveBuffer: 4096}.ListenUDP(t.Context(), "127.0.0.1:0"))
	server := new(speedtest.Server)
	serving(t, server, func() error { return server.ServePacket(conn) })
	for direction, config := range map[speedtest.Direction]speedtest.Config{speedtest.Upload: {}, speedtest.Download: {SocketBuffer: 4096}} {
		config.Direction, config.Rate, config.Bytes, config.PayloadSize = direction, speedtest.Unlimited, 50<<20, 1200
		res := succeed(t, config, transport.UDP(conn.LocalAddr().String()))
		if r := only(res).Receiver; r.Lost == 0 || *r.LocalDrops == 0 || !hasFinding(res, "local_drops") {
			t.Errorf("%s: lost %d, with %d local drops and %v", direction, r.Lost, *r.LocalDrops, res.Findings)
		}
	}
}

func TestWildcardServerAnswersFromTheAddressDialled(t *testing.T) {
	for _, c := range []struct{ network, host string }{{"udp4", "127.0.0.2"}, {"udp", "127.0.0.2"}, {"udp", "::1"}} {
		for _, portable := range []bool{false, true} {
			t.Run(fmt.Sprint(c, portable), func(t *testing.T) {
				if probe, err := net.ListenPacket("udp", net.JoinHostPort(c.host, "0")); err != nil {
					t.Skip("the host lacks this address:", err)
				} else {
					_ = probe.Close()
				}
				conn := must(net.ListenUDP(c.network, nil))
				server := &speedtest.Server{NoFastPaths: portable}
				serving(t, server, func() error { return server.ServePacket(conn) })
				// A connected socket takes datagrams from the address dialled and no other.
				addr := netip.AddrPortFrom(netip.MustParseAddr(c.host), uint16(conn.LocalAddr().(*net.UDPAddr).Port))
				res := succeed(t, speedtest.Config{Direction: speedtest.Download, Bytes: 20_000}, transport.UDP(addr.String()))
				if res.Download.Receiver.Bytes != 20_000 {
					t.Errorf("receiver: %+v", res.Download.Receiver)
				}
			})
		}
	}
}

func socketOption(t *testing.T, conn net.Conn, level, option int) (value int) {
	if err := must(conn.(syscall.Conn).SyscallConn()).Control(func(fd uintptr) { value = must(unix.GetsockoptInt(int(fd), level, option)) }); err != nil {
		t.Fatal(err)
	}
	return value
}

type recordingListener struct {
	net.Listener
	accepted chan net.Conn
}

func (l recordingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted <- conn
	}
	return conn, err
}

func TestSocketOptionsApplyAtBothEnds(t *testing.T) {
	ends := make(chan net.Conn, 16)
	ln := recordingListener{must(transport.Socket{}.ListenTCP(t.Context(), "127.0.0.1:0")), ends}
	server := &speedtest.Server{Limits: speedtest.Limits{MaxSocketBuffers: 500_000}}
	serving(t, server, func() error { return server.Serve(ln) })
	dialer := transport.TCP(ln.Addr().String())
	config := speedtest.Config{Direction: speedtest.Bidirectional, Bytes: 1 << 20, Congestion: "reno", SocketBuffer: 100_000, DSCP: 46}
	config.OnStart = func() {
		for range 2 {
			conn := <-ends
			if tos, buffer := socketOption(t, conn, unix.IPPROTO_IP, unix.IP_TOS), socketOption(t, conn, unix.SOL_SOCKET, unix.SO_SNDBUF); tos != 46<<2 || buffer != 200_000 {
				t.Errorf("%v has TOS %#x and a buffer of %d", conn.LocalAddr(), tos, buffer)
			}
		}
		if _, err := attempt(t.Context(), t, speedtest.Config{SocketBuffer: 100_000}, dialer); !errors.Is(err, speedtest.ErrBusy) {
			t.Errorf("past the budget for buffers: %v", err)
		}
	}
	res := succeed(t, config, wrapped(dialer, func(c net.Conn) transport.Line { ends <- c; return c }))
	for direction, flow := range res.Flows {
		if path := flow.Path; path == nil || path.Congestion != "reno" || path.RTT <= 0 || flow.Intervals[0].Retransmits == nil {
			t.Errorf("%s: first hop %+v", direction, path)
		}
	}

	_, err := attempt(t.Context(), t, speedtest.Config{Congestion: "nonesuch"}, dialer)
	if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != "Congestion" {
		t.Errorf("at the client: %v", err)
	}
	_, err = attempt(t.Context(), t, speedtest.Config{Direction: speedtest.Download, Congestion: "nonesuch"}, dialer)
	if !errors.Is(err, speedtest.ErrRefused) || !strings.Contains(err.Error(), "nonesuch") {
		t.Errorf("at the server: %v", err)
	}
	near, far := net.Pipe()
	defer far.Close()
	if _, err := attempt(t.Context(), t, speedtest.Config{DSCP: 1}, transport.Single(near)); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("with no socket: %v", err)
	}
}

func TestOnlyOurOwnSocketsAreSetUpEarlyOrMoved(t *testing.T) {
	addr := serveLoopback(t, new(speedtest.Server))
	tcp, udp := transport.TCP(addr), transport.UDP(addr)
	for d, want := range map[transport.Dialer]bool{
		tcp: true, udp: true, transport.TLS(tcp, nil): true,
		transport.DialContext(new(net.Dialer).DialContext, "udp", addr): false, transport.TLS(wrapped(tcp, nil), nil): false,
	} {
		if lineconn.DialerOf(d).Private != want {
			t.Errorf("%v: private is not %v", d, want)
		}
	}
	for _, private := range []bool{false, true} {
		var line net.Conn
		var congestion string
		spy := func(d transport.Dialer) transport.Dialer {
			if !private {
				d = transport.DialerFunc(d.Dial)
			}
			return lineconn.DialerOf(d).Over("", func(_ context.Context, dial func() (transport.Line, error)) (transport.Line, error) {
				line = must(dial()).(net.Conn)
				if path := sock.TCPPath(line.(syscall.Conn)); path != nil {
					congestion = path.Congestion
				}
				return line, nil
			})
		}
		succeed(t, speedtest.Config{Bytes: 1}, spy(tcp))
		want := map[bool]string{false: congestion, true: "reno"}[private]
		if succeed(t, speedtest.Config{Bytes: 1, Congestion: "reno"}, spy(tcp)); congestion != want {
			t.Errorf("private %v: the line connected with %s, not %s", private, congestion, want)
		}
		// Closing a socket that has moved does nothing.
		_, err := attempt(t.Context(), t, speedtest.Config{Bytes: 1, OnStart: func() { line.Close() }}, spy(udp))
		if (err == nil) != private {
			t.Errorf("private %v: closing the line gave %v", private, err)
		}
	}
}

func TestClosingASocketStopsItsServer(t *testing.T) {
	for _, give := range []func(*net.UDPConn) net.PacketConn{transport.Exclusive, func(c *net.UDPConn) net.PacketConn { return c }} {
		conn := give(must(transport.Socket{}.ListenUDP(t.Context(), "127.0.0.1:0")))
		served := make(chan error)
		go func() { served <- new(speedtest.Server).ServePacket(conn) }()
		succeed(t, speedtest.Config{Bytes: 1}, transport.UDP(conn.LocalAddr().String()))
		conn.Close()
		if err := <-served; !errors.Is(err, net.ErrClosed) {
			t.Errorf("%T: %v", conn, err)
		}
	}
}

// slowReader makes the receive window the limit, even for a sender under the race detector.
type slowReader struct{ net.Conn }

func (c slowReader) Read(b []byte) (int, error) {
	time.Sleep(10 * ms)
	return c.Conn.Read(b)
}

func TestAWindowLimitIsFound(t *testing.T) {
	dialer := wrapped(transport.TCP(serveLoopback(t, new(speedtest.Server))), func(c net.Conn) transport.Line { return slowReader{c} })
	res := succeed(t, speedtest.Config{Direction: speedtest.Download, Duration: 500 * ms, Congestion: "reno"}, dialer)
	if !hasFinding(res, "receive_window") || res.ClientCPU == nil || res.ServerCPU == nil || !res.OneProcess {
		t.Errorf("findings %v from %+v, with CPU %v and %v", res.Findings, res.Download.Path, res.ClientCPU, res.ServerCPU)
	}
}

func TestAForwardersWindowIsNoFinding(t *testing.T) {
	addr, ln := serveLoopback(t, new(speedtest.Server)), must(net.Listen("tcp", "127.0.0.1:0"))
	defer ln.Close()
	var forwarding sync.WaitGroup
	defer forwarding.Wait()
	forwarding.Go(func() {
		near, far := must(ln.Accept()), must(net.Dial("tcp", addr))
		defer far.Close()
		forwarding.Go(func() { _, _ = io.Copy(near, far); _ = near.Close() })
		_, _ = io.Copy(far, slowReader{near})
	})
	res := succeed(t, speedtest.Config{Duration: 300 * ms, Congestion: "reno"}, transport.TCP(ln.Addr().String()))
	if hop := res.Upload.Path; *hop.ReceiveWindowLimited < *hop.Busy/2 || hop.Segments == 0 || hasFinding(res, speedtest.FindingReceiveWindow) {
		t.Errorf("findings %v from %+v", res.Findings, hop)
	}
}

func TestFastPathsChangeNoCount(t *testing.T) {
	fast, portable := serveLoopback(t, new(speedtest.Server)), serveLoopback(t, &speedtest.Server{NoFastPaths: true})
	for _, c := range []struct {
		dial           func(string) transport.Dialer
		payload, bytes int
	}{
		{transport.TCP, 1, 40_000}, {transport.TCP, 999, 1 << 20}, {transport.TCP, 8 << 10, 1<<20 + 1}, {transport.TCP, 131_071, 4 << 20},
		{transport.TCP, 300_000, 1 << 20}, {transport.TCP, 16 << 20, 17 << 20},
		{transport.UDP, 1, 100}, {transport.UDP, 1200, 60_001}, {transport.UDP, 64_952, 100_000},
	} {
		for _, config := range []speedtest.Config{{}, {Verify: true}, {Verify: true, Incompressible: true}, {Zeros: true}, {Verify: true, Zeros: true}} {
			config.Direction, config.Rate, config.PayloadSize, config.Bytes = speedtest.Bidirectional, speedtest.Unlimited, c.payload, int64(c.bytes)
			frames := int64((c.bytes + c.payload - 1) / c.payload)
			// One end fast and one not shows that both write and read the same bytes.
			for _, addr := range []string{fast, portable} {
				for direction, flow := range succeed(t, config, c.dial(addr)).Flows {
					if r := flow.Receiver; r.Bytes != config.Bytes || r.Packets != frames || config.Verify && r.Valid != frames {
						t.Errorf("%s of %d-byte frames over %v: %+v", direction, c.payload, c.dial(addr), r)
					}
				}
			}
		}
	}
}

func TestNothingIsAllocatedPerFrame(t *testing.T) {
	addr := serveLoopback(t, new(speedtest.Server))
	pipe := transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
		near, far := net.Pipe()
		go new(speedtest.Server).ServeLine(context.WithoutCancel(ctx), far) //nolint:errcheck // the client's result tells
		return near, nil
	})
	for name, c := range map[string]struct {
		dialer transport.Dialer
		config speedtest.Config
	}{
		"packed":   {transport.TCP(addr), speedtest.Config{PayloadSize: 64, Verify: true}},
		"gathered": {transport.TCP(addr), speedtest.Config{PayloadSize: 16 << 10}},
		"lent":     {transport.TCP(addr), speedtest.Config{PayloadSize: 130 << 10}},
		"paced":    {transport.UDP(addr), speedtest.Config{PayloadSize: 100, Rate: 40 * mbit, Incompressible: true, Verify: true}},
		"portable": {transport.UDP(addr), speedtest.Config{PayloadSize: 100, Rate: 40 * mbit, NoFastPaths: true}},
		"pipe":     {pipe, speedtest.Config{PayloadSize: 100, Verify: true}},
	} {
		const allowed = 1000 // one for 80 small frames, or for three writes of large ones
		frames := int64(min(40_000, 1300<<20/c.config.PayloadSize))
		c.config.Direction, c.config.Interval = speedtest.Bidirectional, time.Hour
		// Reports allocate, so their time is allowed for, and a starved run that repeats
		// them is tried again. What is allocated for each frame or write shows in every run.
		beyondReports := func(frames int64) float64 {
			c.config.Bytes = frames * int64(c.config.PayloadSize)
			client, began := must(speedtest.NewClient(c.config, c.dialer)), time.Now()
			return countAllocations(func() { must(client.Run(t.Context())) }) - 1000*time.Since(began).Seconds()
		}
		setUp, extra := beyondReports(1), math.Inf(1)
		for try := 0; try < 5 && extra > allowed; try++ {
			extra = beyondReports(frames) - setUp
		}
		if extra > allowed {
			t.Errorf("%s: %.0f more allocations for twice %d frames than for one", name, extra, frames)
		}
	}
}

func TestNothingIsAllocatedPerExchange(t *testing.T) {
	addr := serveLoopback(t, new(speedtest.Server))
	for name, c := range map[string]struct {
		dialer transport.Dialer
		config speedtest.Config
	}{
		"tcp":   {transport.TCP(addr), speedtest.Config{}},
		"udp":   {transport.UDP(addr), speedtest.Config{}},
		"paced": {transport.TCP(addr), speedtest.Config{PerSecond: 50_000}},
		"large": {transport.TCP(addr), speedtest.Config{ReplySize: 20_000}},
	} {
		const exchanges = 5000
		c.config.Workload, c.config.Verify, c.config.PayloadSize = speedtest.RequestResponse, true, 100
		beyondReports := func(n int64) float64 {
			c.config.Bytes = 100 * n
			client, began := must(speedtest.NewClient(c.config, c.dialer)), time.Now()
			return countAllocations(func() { must(client.Run(t.Context())) }) - 200*time.Since(began).Seconds()
		}
		if setUp := beyondReports(1); beyondReports(exchanges)-setUp > exchanges/10 {
			t.Errorf("%s: %.0f more allocations for %d exchanges than for one", name, beyondReports(exchanges)-setUp, exchanges)
		}
	}
}

func TestSocketOptionsApplyToEveryLineOfExchanges(t *testing.T) {
	for _, workload := range exchangeWorkloads {
		marks := make(chan int, 16)
		check := func(c net.Conn) net.Conn { return markedConn{c, t, marks} }
		ln, server := must(transport.Socket{}.ListenTCP(t.Context(), "127.0.0.1:0")), new(speedtest.Server)
		serving(t, server, func() error {
			return server.Serve(transport.Listener(func() (net.Conn, error) {
				conn, err := ln.Accept()
				return check(conn), err
			}))
		})
		succeed(t, speedtest.Config{Workload: workload, Bytes: 1, DSCP: 46}, wrapped(transport.TCP(ln.Addr().String()), func(c net.Conn) transport.Line { return check(c) }))
		if ln.Close(); len(marks) != 2 || <-marks != 46<<2 || <-marks != 46<<2 {
			t.Errorf("%s: a request or its reply was not marked", workload)
		}
	}
}

func TestAcceptedConnectionsHaveKeepalives(t *testing.T) {
	ln := must(transport.Socket{}.ListenTCP(t.Context(), "127.0.0.1:0"))
	defer ln.Close()
	defer must(net.Dial("tcp", ln.Addr().String())).Close()
	conn := must(ln.Accept())
	defer conn.Close()
	if on, idle := socketOption(t, conn, unix.SOL_SOCKET, unix.SO_KEEPALIVE), socketOption(t, conn, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE); on != 1 || idle != 15 {
		t.Errorf("they are %d, after %d s", on, idle)
	}
}

// The goroutine that accepts may serve a request, and must never wait for one.
func TestAnUnfinishedRequestHoldsUpNoOtherConnection(t *testing.T) {
	d := transport.TCP(serveLoopback(t, new(speedtest.Server)))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	latest, ended := make(chan []byte, 1), make(chan struct{})
	go func() {
		defer close(ended)
		dials := 0
		_, _ = attempt(ctx, t, speedtest.Config{Workload: speedtest.Connections, Duration: time.Hour - time.Minute, ConnectTimeout: time.Hour}, transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			if dials++; dials > 2 { // a later line would end the unfinished one
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return recorder{must(d.Dial(ctx)).(net.Conn), latest}, nil
		}))
	}()
	request := <-latest
	for range 50 {
		visit(t, d, request[:len(request)-1])
	}
	succeed(t, speedtest.Config{Bytes: 1}, d)
	cancel()
	<-ended
}

// A markedConn gives the TOS with which each request or reply is written.
type markedConn struct {
	net.Conn
	t     *testing.T
	marks chan<- int
}

func (c markedConn) NetConn() net.Conn { return c.Conn }

func (c markedConn) Write(b []byte) (int, error) {
	if isExchange(b) {
		c.marks <- socketOption(c.t, c.Conn, unix.IPPROTO_IP, unix.IP_TOS)
	}
	return c.Conn.Write(b)
}

// tcpTable is not /proc/net/tcp, which is the main thread's: a test may have left that thread
// in a namespace of its own.
const tcpTable = "/proc/thread-self/net/tcp"

// The end that closes first keeps the pair of ports for a minute.
func TestConnectionsLeaveTheClientsPortsFree(t *testing.T) {
	addr := serveLoopback(t, new(speedtest.Server))
	waiting := func() int { // a line has the local address, the remote one, and the state
		return strings.Count(string(must(os.ReadFile(tcpTable))), fmt.Sprintf(":%04X 06 ", netip.MustParseAddrPort(addr).Port()))
	}
	before := waiting()
	succeed(t, speedtest.Config{Workload: speedtest.Connections, Bytes: 200 * speedtest.DefaultRequestSize}, transport.TCP(addr))
	// A port that waits at the server shows an orderly close.
	if orderly := strings.Count(string(must(os.ReadFile(tcpTable))), fmt.Sprintf(": 0100007F:%04X ", netip.MustParseAddrPort(addr).Port())); orderly < 20 {
		t.Errorf("only %d of 200 connections were closed by the server", orderly)
	}
	if held := waiting() - before; held > 2 { // the control line's may be listed twice
		t.Errorf("%d of the client's 200 ports are waiting", held)
	}
}

// countAllocations is testing.AllocsPerRun without its limit of one core, on which
// the receiver falls behind and the ends repeat themselves.
func countAllocations(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs - before.Mallocs)
}

func openFiles() int { return len(must(os.ReadDir("/proc/self/fd"))) }

func liveMemory() uint64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m.HeapAlloc + m.StackInuse
}

// floodPort sends n datagrams from many ports, and sees that the server has read
// each few hundred before it sends more.
func floodPort(t *testing.T, addr string, n int, datagram func(i int) []byte) {
	const burst = 100
	barrier := must(net.Dial("udp", addr))
	defer barrier.Close()
	for i := 0; i < n; i += burst {
		for j := i; j < i+burst; j += 10 {
			conn := must(net.Dial("udp", addr))
			for k := range 10 {
				_, _ = conn.Write(datagram(j + k))
			}
			_ = conn.Close()
		}
		for tries := 0; ; tries++ {
			_, _ = barrier.Write(helloFor(frame.Upload|frame.UDPMode|frame.Extended, 0))
			_ = barrier.SetReadDeadline(time.Now().Add(100 * ms))
			if _, err := barrier.Read(make([]byte, 100)); err == nil {
				break
			} else if tries == 300 {
				t.Fatalf("the server stopped answering after %d datagrams: %v", i, err)
			}
		}
	}
}

func TestServerSurvivesAFlood(t *testing.T) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil || limit.Cur < 2200 {
		t.Skipf("the test needs 2,200 descriptors, and may have %d", limit.Cur)
	}
	files, goroutines, memory := openFiles(), runtime.NumGoroutine(), liveMemory()
	server := new(speedtest.Server)
	addr := serveLoopback(t, server)

	floodPort(t, addr, 100_000, func(i int) []byte { return []byte(strings.Repeat("SPT1\x01\x03junk", i%20)) })
	if strays := server.Stats().StrayDatagrams; strays != 100_000 {
		t.Errorf("%d junk datagrams were counted", strays)
	}
	hellos := [][]byte{helloFor(frame.Download|frame.UDPMode|frame.Extended, 0), helloFor(frame.Upload|frame.UDPMode|frame.Verify, 0), helloFor(frame.Download|frame.UDPMode, 0)}
	floodPort(t, addr, 100_000, func(i int) []byte { return hellos[i/10%3] })
	var silent []net.Conn
	for range 1000 {
		silent = append(silent, must(net.Dial("tcp", addr)))
	}
	var tests sync.WaitGroup
	for _, dialer := range []transport.Dialer{transport.TCP(addr), transport.UDP(addr)} {
		tests.Go(func() {
			succeed(t, speedtest.Config{Direction: speedtest.Bidirectional, Streams: 32, Bytes: 64_000, PayloadSize: 1000, Verify: true}, dialer)
		})
	}
	tests.Wait()
	if grown := int64(liveMemory()-memory) >> 20; grown > 64 {
		t.Errorf("memory grew by %d MiB", grown)
	}

	for _, conn := range silent {
		_ = conn.Close()
	}
	_ = server.Close()
	settle(t, files, goroutines, 20*time.Second)
}

// settle waits for the process to have no more descriptors and goroutines than given.
func settle(t *testing.T, files, goroutines int, patience time.Duration) {
	t.Helper()
	for deadline := time.Now().Add(patience); openFiles() > files || runtime.NumGoroutine() > goroutines; time.Sleep(10 * ms) {
		if time.Now().After(deadline) {
			t.Fatalf("%d descriptors became %d, and %d goroutines %d", files, openFiles(), goroutines, runtime.NumGoroutine())
		}
	}
}
