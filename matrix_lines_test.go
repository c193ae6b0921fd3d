package speedtest_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/quic"
)

const (
	benchAddr     = "127.0.0.1:0"
	benchDatagram = 1200
)

// A benchTransport is one kind of line. It has one way to listen, of the three.
type benchTransport struct {
	name      string
	datagrams bool

	listen func(testing.TB) (net.Listener, transport.Dialer)
	socket func(testing.TB) (net.PacketConn, transport.Dialer)
	pipe   func() (client, server transport.Line, err error)
}

var benchTransports = []benchTransport{
	{name: "TCP", listen: benchTCP},
	{name: "Unix", listen: func(tb testing.TB) (net.Listener, transport.Dialer) {
		path := filepath.Join(benchSocketDir(tb), "server")
		return must(net.Listen("unix", path)), transport.Unix(path)
	}},
	{name: "TLS", listen: func(tb testing.TB) (net.Listener, transport.Dialer) {
		ln, d := benchTCP(tb)
		server, client := benchCertificate()
		return transport.TLSListener(ln, server), transport.TLS(d, client)
	}},
	{name: "QUICStreams", listen: benchQUIC(quic.Streams)},
	{name: "QUICConnections", listen: benchQUIC(quic.Connections)},
	{name: "Pipe", pipe: func() (client, server transport.Line, err error) {
		client, server = net.Pipe()
		return client, server, nil
	}},
	{name: "Netsim", listen: func(testing.TB) (net.Listener, transport.Dialer) { return symmetric(netsim.Link{}).Listen() }},

	{name: "UDP", datagrams: true, socket: func(tb testing.TB) (net.PacketConn, transport.Dialer) {
		conn := benchUDP(tb)
		return conn, transport.UDP(conn.LocalAddr().String())
	}},
	{name: "Unixgram", datagrams: true, socket: benchUnixgram},
	{name: "PacketConn", datagrams: true, socket: func(tb testing.TB) (net.PacketConn, transport.Dialer) {
		type opaque struct{ net.PacketConn }
		conn := benchUDP(tb)
		return opaque{conn}, transport.DialerFunc(func(context.Context) (transport.Line, error) {
			return transport.PacketLine(opaque{benchUDP(tb)}, conn.LocalAddr(), benchDatagram), nil
		})
	}},
	{name: "QUICDatagrams", datagrams: true, listen: benchQUIC(quic.Datagrams)},
	{name: "NetsimDatagrams", datagrams: true, listen: func(testing.TB) (net.Listener, transport.Dialer) {
		return symmetric(netsim.Link{}).ListenDatagrams()
	}},
	{name: "BatchLine", datagrams: true, pipe: func() (client, server transport.Line, err error) {
		up, down := newBenchRing(), newBenchRing()
		return benchBatchLine{down, up}, benchBatchLine{up, down}, nil
	}},
}

// serve returns a dialer whose lines end at a server.
func (k benchTransport) serve(tb testing.TB) transport.Dialer {
	switch {
	case k.listen != nil:
		ln, d := k.listen(tb)
		linetest.Serve(tb, ln)
		return d
	case k.socket != nil:
		conn, d := k.socket(tb)
		if kernel, ok := conn.(*net.UDPConn); ok {
			conn = transport.Exclusive(kernel)
		}
		linetest.ServePacket(tb, conn)
		return d
	}
	return linetest.Pairs(tb, k.pipe)
}

// pairs returns a function that opens both ends of a line. The client sends a
// byte first, since some servers learn of a line only from its data.
func (k benchTransport) pairs(tb testing.TB) func() (client, server transport.Line, err error) {
	if k.pipe != nil {
		return k.pipe
	}
	connect := func(d transport.Dialer, accept func() (transport.Line, error)) (client, server transport.Line) {
		accepted := make(chan transport.Line)
		go func() { accepted <- must(accept()) }()
		client = must(d.Dial(tb.Context()))
		must(client.Write([]byte{0}))
		return client, <-accepted
	}
	if k.socket != nil {
		return func() (client, server transport.Line, err error) {
			conn, d := k.socket(tb)
			client, server = connect(d, func() (transport.Line, error) {
				_, peer, err := conn.ReadFrom(make([]byte, 1))
				return benchPeerLine{transport.PacketLine(conn, peer, benchDatagram), conn}, err
			})
			return client, server, nil
		}
	}
	ln, d := k.listen(tb)
	tb.Cleanup(func() { _ = ln.Close() })
	return func() (client, server transport.Line, err error) {
		client, server = connect(d, func() (transport.Line, error) {
			conn := must(ln.Accept())
			_, err := conn.Read(make([]byte, 1))
			return conn, err
		})
		return client, server, nil
	}
}

// A benchPeerLine is a server's socket, as a line to its one client.
type benchPeerLine struct {
	transport.DatagramLine
	conn net.PacketConn
}

// Read takes the cheapest way that the socket has, so as not to flatter us.
func (l benchPeerLine) Read(b []byte) (int, error) {
	if kernel, ok := l.conn.(io.Reader); ok {
		return kernel.Read(b)
	}
	n, _, err := l.conn.ReadFrom(b)
	return n, err
}

func benchTCP(tb testing.TB) (net.Listener, transport.Dialer) {
	ln := must(transport.Socket{}.ListenTCP(tb.Context(), benchAddr))
	return ln, transport.TCP(ln.Addr().String())
}

// benchUDP returns a socket with the receive buffer that a server would give it.
func benchUDP(tb testing.TB) *net.UDPConn {
	conn := must(transport.Socket{}.ListenUDP(tb.Context(), benchAddr))
	_ = conn.SetReadBuffer(4 << 20) // as far as the system allows
	return conn
}

func benchUnixgram(tb testing.TB) (net.PacketConn, transport.Dialer) {
	if runtime.GOOS != "linux" {
		tb.Skip("elsewhere unixgram is missing, or fails a write when the peer's queue is full")
	}
	dir := benchSocketDir(tb)
	server := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(dir, "server")}
	var clients atomic.Int64
	return must(net.ListenUnixgram("unixgram", server)), transport.DialerFunc(func(context.Context) (transport.Line, error) {
		// A client needs a name to be answered at.
		return net.DialUnix("unixgram", &net.UnixAddr{Name: filepath.Join(dir, fmt.Sprint(clients.Add(1)))}, server)
	})
}

func benchSocketDir(tb testing.TB) string {
	dir := must(os.MkdirTemp("", "line")) //nolint:usetesting // TempDir's names can be too long for a socket
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func benchCertificate() (server, client *tls.Config) {
	cert := must(transport.SelfSigned())
	return &tls.Config{Certificates: []tls.Certificate{cert}}, must(transport.Pinned(transport.Fingerprint(cert)))
}

func benchQUIC(mode quic.Mode) func(testing.TB) (net.Listener, transport.Dialer) {
	return func(testing.TB) (net.Listener, transport.Dialer) {
		server, client := benchCertificate()
		ln := must(quic.Listen(benchAddr, server))
		return ln, quic.Dialer(ln.Addr().String(), mode, client)
	}
}

// A benchRing is one direction of a line in memory. Writers wait for room.
type benchRing struct {
	mu          sync.Mutex
	changed     sync.Cond
	slots       [256][]byte
	read, wrote int
	closed      bool
}

func newBenchRing() *benchRing {
	r := new(benchRing)
	r.changed.L = &r.mu
	for i := range r.slots {
		r.slots[i] = make([]byte, 0, benchDatagram)
	}
	return r
}

// A benchBatchLine takes one lock for a batch, as a system call would be one.
type benchBatchLine struct{ in, out *benchRing }

func (benchBatchLine) MaxDatagramSize() int { return benchDatagram }

func (l benchBatchLine) WriteBatch(datagrams [][]byte) (int, error) {
	r := l.out
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, d := range datagrams {
		for r.wrote-r.read == len(r.slots) && !r.closed {
			r.changed.Wait()
		}
		if r.closed {
			return i, net.ErrClosed
		}
		slot := &r.slots[r.wrote%len(r.slots)]
		*slot = append((*slot)[:0], d...)
		r.wrote++
		r.changed.Broadcast()
	}
	return len(datagrams), nil
}

func (l benchBatchLine) ReadBatch(buffers [][]byte, sizes []int) (n int, err error) {
	r := l.in
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.wrote == r.read {
		if r.closed {
			return 0, net.ErrClosed
		}
		r.changed.Wait()
	}
	for ; n < len(buffers) && r.read < r.wrote; n, r.read = n+1, r.read+1 {
		sizes[n] = copy(buffers[n], r.slots[r.read%len(r.slots)])
	}
	r.changed.Broadcast()
	return n, nil
}

func (l benchBatchLine) Write(b []byte) (int, error) {
	n, err := l.WriteBatch([][]byte{b})
	return n * len(b), err
}

func (l benchBatchLine) Read(b []byte) (int, error) {
	var size [1]int
	_, err := l.ReadBatch([][]byte{b}, size[:])
	return size[0], err
}

func (l benchBatchLine) Close() error {
	for _, r := range []*benchRing{l.in, l.out} {
		r.mu.Lock()
		r.closed = true
		r.changed.Broadcast()
		r.mu.Unlock()
	}
	return nil
}
