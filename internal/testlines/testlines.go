// Package testlines has one of each transport, for the tests and benchmarks that
// run over them all.
package testlines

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
	addr = "127.0.0.1:0"
	// Datagram is the limit of the lines that declare one.
	Datagram = 1200
)

// A Transport is one kind of line. It has one way to listen, of the three.
type Transport struct {
	Name      string
	Datagrams bool

	listen func(testing.TB) (net.Listener, transport.Dialer)
	Socket func(testing.TB) (net.PacketConn, transport.Dialer)
	pipe   func() (client, server transport.Line, err error)
}

// All lists the transports.
var All = []Transport{
	{Name: "TCP", listen: listenTCP},
	{Name: "Unix", listen: func(tb testing.TB) (net.Listener, transport.Dialer) {
		path := filepath.Join(socketDir(tb), "server")
		return must(net.Listen("unix", path)), transport.Unix(path)
	}},
	{Name: "TLS", listen: func(tb testing.TB) (net.Listener, transport.Dialer) {
		ln, d := listenTCP(tb)
		server, client := certificate()
		return transport.TLSListener(ln, server), transport.TLS(d, client)
	}},
	{Name: "WebSocket", listen: listenWeb(false)},
	{Name: "WebSocketTLS", listen: listenWeb(true)},
	{Name: "QUICStreams", listen: listenQUIC(quic.Streams)},
	{Name: "QUICConnections", listen: listenQUIC(quic.Connections)},
	{Name: "SOCKS5", listen: listenBehind("socks5")},
	{Name: "CONNECT", listen: listenBehind("http")},
	{Name: "CONNECTOverTLS", listen: listenBehind("https")},
	{Name: "Child", listen: listenBehindChild},
	{Name: "Pipe", pipe: func() (client, server transport.Line, err error) {
		client, server = net.Pipe()
		return client, server, nil
	}},
	{Name: "Netsim", listen: func(testing.TB) (net.Listener, transport.Dialer) {
		return must(netsim.New(netsim.Config{Seed: 1})).Listen()
	}},

	{Name: "UDP", Datagrams: true, Socket: func(tb testing.TB) (net.PacketConn, transport.Dialer) {
		conn := listenUDP(tb)
		return conn, udpSocket().UDP(conn.LocalAddr().String())
	}},
	{Name: "SOCKS5UDP", Datagrams: true, Socket: socketBehindProxy},
	{Name: "Unixgram", Datagrams: true, Socket: unixgram},
	{Name: "PacketConn", Datagrams: true, Socket: func(tb testing.TB) (net.PacketConn, transport.Dialer) {
		type opaque struct{ net.PacketConn }
		conn := listenUDP(tb)
		return opaque{conn}, transport.DialerFunc(func(context.Context) (transport.Line, error) {
			return transport.PacketLine(opaque{listenUDP(tb)}, conn.LocalAddr(), Datagram), nil
		})
	}},
	{Name: "QUICDatagrams", Datagrams: true, listen: listenQUIC(quic.Datagrams)},
	{Name: "NetsimDatagrams", Datagrams: true, listen: func(testing.TB) (net.Listener, transport.Dialer) {
		return must(netsim.New(netsim.Config{Seed: 1})).ListenDatagrams()
	}},
	{Name: "BatchLine", Datagrams: true, pipe: func() (client, server transport.Line, err error) {
		up, down := newRing(), newRing()
		return batchLine{down, up}, batchLine{up, down}, nil
	}},
}

// Serve returns a dialer whose lines end at a server.
func (k Transport) Serve(tb testing.TB) transport.Dialer {
	switch {
	case k.listen != nil:
		ln, d := k.listen(tb)
		linetest.Serve(tb, ln)
		return d
	case k.Socket != nil:
		conn, d := k.Socket(tb)
		if kernel, ok := conn.(*net.UDPConn); ok {
			conn = transport.Exclusive(kernel)
		}
		linetest.ServePacket(tb, conn)
		return d
	}
	return linetest.Pairs(tb, k.pipe)
}

// Pairs returns a function that opens both ends of a line. The client sends a
// byte first, since some servers learn of a line only from its data.
func (k Transport) Pairs(tb testing.TB) func() (client, server transport.Line, err error) {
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
	if k.Socket != nil {
		return func() (client, server transport.Line, err error) {
			conn, d := k.Socket(tb)
			client, server = connect(d, func() (transport.Line, error) {
				_, peer, err := conn.ReadFrom(make([]byte, 1))
				return peerLine{transport.PacketLine(conn, peer, Datagram), conn}, err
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

// A peerLine is a server's socket, as a line to its one client.
type peerLine struct {
	transport.DatagramLine
	conn net.PacketConn
}

// Read takes the cheapest way that the socket has, so as not to flatter us.
func (l peerLine) Read(b []byte) (int, error) {
	if kernel, ok := l.conn.(io.Reader); ok {
		return kernel.Read(b)
	}
	n, _, err := l.conn.ReadFrom(b)
	return n, err
}

func listenTCP(tb testing.TB) (net.Listener, transport.Dialer) {
	ln := must(transport.Socket{}.ListenTCP(tb.Context(), addr))
	return ln, transport.TCP(ln.Addr().String())
}

// udpSocket can send any datagram. On macOS one must fit the send buffer, which is 9 KiB
// by default.
func udpSocket() transport.Socket {
	if runtime.GOOS == "darwin" {
		return transport.Socket{SendBuffer: 1 << 20}
	}
	return transport.Socket{}
}

// listenUDP returns a socket with the receive buffer that a server would give it.
func listenUDP(tb testing.TB) *net.UDPConn {
	conn := must(udpSocket().ListenUDP(tb.Context(), addr))
	_ = conn.SetReadBuffer(4 << 20) // as far as the system allows
	return conn
}

func unixgram(tb testing.TB) (net.PacketConn, transport.Dialer) {
	if runtime.GOOS != "linux" {
		tb.Skip("elsewhere unixgram is missing, or fails a write when the peer's queue is full")
	}
	dir := socketDir(tb)
	server := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(dir, "server")}
	var clients atomic.Int64
	return must(net.ListenUnixgram("unixgram", server)), transport.DialerFunc(func(context.Context) (transport.Line, error) {
		// A client needs a name to be answered at.
		return net.DialUnix("unixgram", &net.UnixAddr{Name: filepath.Join(dir, fmt.Sprint(clients.Add(1)))}, server)
	})
}

func socketDir(tb testing.TB) string {
	dir := must(os.MkdirTemp("", "line")) //nolint:usetesting // TempDir's names can be too long for a socket
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func certificate() (server, client *tls.Config) {
	cert := must(transport.SelfSigned())
	return &tls.Config{Certificates: []tls.Certificate{cert}}, must(transport.Pinned(transport.Fingerprint(cert)))
}

func listenQUIC(mode quic.Mode) func(testing.TB) (net.Listener, transport.Dialer) {
	return func(testing.TB) (net.Listener, transport.Dialer) {
		server, client := certificate()
		ln := must(quic.Listen(addr, server))
		return ln, quic.Dialer(ln.Addr().String(), mode, client)
	}
}

// A ring is one direction of a line in memory. Writers wait for room.
type ring struct {
	mu          sync.Mutex
	changed     sync.Cond
	slots       [256][]byte
	read, wrote int
	closed      bool
}

func newRing() *ring {
	r := new(ring)
	r.changed.L = &r.mu
	for i := range r.slots {
		r.slots[i] = make([]byte, 0, Datagram)
	}
	return r
}

// A batchLine takes one lock for a batch, as a system call would be one.
type batchLine struct{ in, out *ring }

func (batchLine) MaxDatagramSize() int { return Datagram }

func (l batchLine) WriteBatch(datagrams [][]byte) (int, error) {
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

func (l batchLine) ReadBatch(buffers [][]byte, sizes []int) (n int, err error) {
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

func (l batchLine) Write(b []byte) (int, error) {
	n, err := l.WriteBatch([][]byte{b})
	return n * len(b), err
}

func (l batchLine) Read(b []byte) (int, error) {
	var size [1]int
	_, err := l.ReadBatch([][]byte{b}, size[:])
	return size[0], err
}

func (l batchLine) Close() error {
	for _, r := range []*ring{l.in, l.out} {
		r.mu.Lock()
		r.closed = true
		r.changed.Broadcast()
		r.mu.Unlock()
	}
	return nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
