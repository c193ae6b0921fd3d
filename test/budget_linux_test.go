package test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// The kernel would grow each of these buffers to megabytes.
func TestSocketBuffersGrowOnlyWithinTheBudget(t *testing.T) {
	const streams, budget, free = 4, 1 << 20, 64 << 10
	for direction, option := range map[speedtest.Direction]int{speedtest.Download: unix.SO_SNDBUF, speedtest.Upload: unix.SO_RCVBUF} {
		ends := make(chan net.Conn, streams)
		ln := recordingListener{must(net.Listen("tcp", "127.0.0.1:0")), ends}
		server := &speedtest.Server{Limits: speedtest.Limits{MaxSocketBuffers: budget}}
		serving(t, server, func() error { return server.Serve(ln) })
		total := 0
		config := speedtest.Config{Direction: direction, Streams: streams, Duration: time.Minute, Interval: 10 * ms}
		ctx, cancel := context.WithCancel(t.Context())
		var moved int64
		config.OnInterval = func(_ speedtest.Direction, i stats.Interval) {
			if moved += i.Bytes; moved > 200<<20 && total == 0 {
				for range streams {
					total += socketOption(t, <-ends, unix.SOL_SOCKET, option)
				}
				cancel()
			}
		}
		_, _ = attempt(ctx, t, config, transport.TCP(ln.Addr().String()))
		if cancel(); total <= streams*free || total > budget+streams*free {
			t.Errorf("%s: the server's buffers hold %d bytes", direction, total)
		}
	}
}

// closedSockets counts the TCP sockets on an address's port that no process has open, and that
// still hold data for their peer.
func closedSockets(addr string) (count, bytes int) {
	port := fmt.Sprintf(":%04X", netip.MustParseAddrPort(addr).Port())
	for row := range strings.Lines(string(must(os.ReadFile(tcpTable)))) {
		if f := strings.Fields(row); strings.HasSuffix(f[1], port) && f[9] == "0" {
			if queued := int(must(strconv.ParseInt(f[4][:8], 16, 64))); queued > 1 { // a FIN counts as one
				count, bytes = count+1, bytes+queued
			}
		}
	}
	return count, bytes
}

// A heldReader waits before each read once it has had its first data, and leaves closing to the test.
type heldReader struct {
	net.Conn
	wait func()
	read int
}

func (r *heldReader) Read(b []byte) (int, error) {
	if r.read > 10_000 {
		r.wait()
	}
	n, err := r.Conn.Read(b[:min(len(b), 32<<10)])
	r.read += n
	return n, err
}

func (*heldReader) Close() error { return nil }

// serveHeldReader serves one line, over TLS or not, and gives its outcome when it has closed.
func serveHeldReader(ctx context.Context, t *testing.T, server *speedtest.Server, layered bool, wait func()) (dialer transport.Dialer, addr string, served <-chan error) {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	defer ln.Close()
	near, far := must(net.Dial("tcp", ln.Addr().String())), must(ln.Accept())
	must(0, near.(*net.TCPConn).SetReadBuffer(128<<10))
	raw, outcome := near, make(chan error, 1)
	if layered {
		near, far = tls.Client(near, &tls.Config{InsecureSkipVerify: true}), tls.Server(far, &tls.Config{Certificates: []tls.Certificate{must(transport.SelfSigned())}})
	}
	var running sync.WaitGroup
	running.Go(func() {
		_, err := server.ServeLine(ctx, far)
		outcome <- err
	})
	t.Cleanup(func() {
		raw.Close()
		running.Wait()
	})
	return transport.Single(&heldReader{Conn: near, wait: wait}), ln.Addr().String(), outcome
}

func TestAFailedLineLeavesNothingInTheKernel(t *testing.T) {
	for _, layered := range []bool{false, true} {
		for _, stopper := range []string{"client", "server"} {
			t.Run(fmt.Sprint("stopped by the ", stopper, ", TLS ", layered), func(t *testing.T) {
				atServer, stopServer := context.WithCancel(t.Context())
				defer stopServer()
				resume := make(chan struct{})
				defer close(resume)
				stalled := make(chan struct{})
				dialer, addr, served := serveHeldReader(atServer, t, new(speedtest.Server), layered, sync.OnceFunc(func() { close(stalled); <-resume }))
				stopClient := inBackground(t, speedtest.Config{Direction: speedtest.Download, Duration: time.Minute, Rate: 1000 * mbit}, dialer)
				defer stopClient()
				<-stalled
				time.Sleep(200 * ms)
				map[string]func(){"client": stopClient, "server": stopServer}[stopper]()
				if <-served == nil {
					t.Error("the line succeeded")
				}
				if _, bytes := closedSockets(addr); bytes > 0 {
					t.Errorf("its closed socket holds %d bytes", bytes)
				}
			})
		}
	}
}

func TestWhatALineSaidLastOutlastsItsQueue(t *testing.T) {
	t.Run("a reason", func(t *testing.T) {
		server := new(speedtest.Server)
		// The reader is held until the server has written its reason behind the data.
		dialer, _, _ := serveHeldReader(t.Context(), t, server, false, sync.OnceFunc(func() {
			time.AfterFunc(200*ms, func() { _ = server.Close() })
			time.Sleep(300 * ms)
		}))
		_, err := attempt(t.Context(), t, speedtest.Config{Direction: speedtest.Download, Bytes: 700 << 10, Rate: 1000 * mbit}, dialer)
		if !errors.As(err, new(*speedtest.PeerError)) {
			t.Error(err)
		}
	})
	// The server is done with a plain client as soon as it has written everything.
	t.Run("a plain download", func(t *testing.T) {
		resume := make(chan struct{})
		dialer, addr, served := serveHeldReader(t.Context(), t, new(speedtest.Server), false, func() { <-resume })
		time.AfterFunc(1500*ms, func() {
			defer close(resume)
			if _, bytes := closedSockets(addr); bytes > 0 {
				t.Errorf("a closed socket holds %d bytes", bytes)
			}
		})
		succeed(t, speedtest.Config{Plain: true, Direction: speedtest.Download, Duration: 100 * ms, Rate: 50 * mbit}, dialer)
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
}

func TestASlowTestLeavesTheBuffersToOthers(t *testing.T) {
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download, speedtest.Bidirectional} {
		t.Run(string(direction), func(t *testing.T) {
			dialer := transport.TCP(serveLoopback(t, &speedtest.Server{Limits: speedtest.Limits{MaxSocketBuffers: 8 << 20}}))
			running := make(chan struct{})
			slow := speedtest.Config{Direction: direction, Streams: 64, Rate: 10_000, Duration: time.Minute, Interval: 100 * ms}
			slow.OnStart = func() { time.AfterFunc(300*ms, func() { close(running) }) }
			defer inBackground(t, slow, dialer)()
			<-running
			succeed(t, speedtest.Config{Streams: 24, Bytes: 24, SocketBuffer: 128 << 10}, dialer) // 6 MiB
		})
	}
}

func TestASharedSocketsBuffersAreNotChargedForEachStream(t *testing.T) {
	dialer := transport.UDP(serveLoopback(t, &speedtest.Server{Limits: speedtest.Limits{MaxSocketBuffers: 300_000}}))
	succeed(t, speedtest.Config{Streams: 16, Bytes: 16, SocketBuffer: 100_000}, dialer)
	if _, err := attempt(t.Context(), t, speedtest.Config{Bytes: 1, SocketBuffer: 150_000}, dialer); !errors.Is(err, speedtest.ErrRefused) {
		t.Errorf("a size over the limit: %v", err)
	}
}
