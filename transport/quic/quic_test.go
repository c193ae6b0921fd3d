package quic

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/transport"
)

func TestMain(m *testing.M) { testpeer.VerifyTestMain(m) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func configs(tb testing.TB) (server, client *tls.Config) {
	tb.Helper()
	cert, err := transport.SelfSigned("127.0.0.1")
	must(tb, err)
	roots := x509.NewCertPool()
	roots.AddCert(cert.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{cert}}, &tls.Config{RootCAs: roots}
}

func listenOnLoopback(tb testing.TB) (ln net.Listener, client *tls.Config) {
	tb.Helper()
	server, client := configs(tb)
	ln, err := Listen(testpeer.Loopback(testpeer.Port(tb)), server)
	must(tb, err)
	tb.Cleanup(func() {
		ln.Close()
		<-ln.(*listener).gone
	})
	return ln, client
}

// connect opens a line, on which the client has spoken first.
func connect(tb testing.TB, d transport.Dialer, ln net.Listener) (client transport.Line, server net.Conn) {
	tb.Helper()
	client, err := d.Dial(tb.Context())
	must(tb, err)
	tb.Cleanup(func() { client.Close() })
	write(tb, client, "hello")
	server, err = ln.Accept()
	must(tb, err)
	tb.Cleanup(func() { server.Close() })
	expect(tb, server, "hello")
	return client, server
}

func write(tb testing.TB, w io.Writer, text string) {
	tb.Helper()
	_, err := io.WriteString(w, text)
	must(tb, err)
}

func expect(tb testing.TB, r io.Reader, want string) {
	tb.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != want {
		tb.Fatalf("read %.40q, %v; want %.40q", got, err, want)
	}
}

func connOf(line transport.Line) *quicgo.Conn {
	if l, ok := line.(*streamLine); ok {
		return l.link.conn
	}
	return line.(*datagramLine).link.conn
}

func TestOneListenerServesEveryMode(t *testing.T) {
	ln, config := listenOnLoopback(t)
	for _, mode := range []Mode{Streams, Connections, Datagrams} {
		d := Dialer(ln.Addr().String(), mode, config)
		a, serverA := connect(t, d, ln)
		b, serverB := connect(t, d, ln)
		write(t, serverA, "to a")
		write(t, serverB, "to b")
		expect(t, a, "to a")
		expect(t, b, "to b")
		if shared := connOf(a) == connOf(b); shared != (mode == Streams) {
			t.Errorf("mode %d: one connection is %t", mode, shared)
		}
		for _, line := range []transport.Line{a, serverA} {
			if _, datagrams := line.(transport.DatagramLine); datagrams != (mode == Datagrams) {
				t.Errorf("mode %d: DatagramLine is %t", mode, datagrams)
			}
			if p := line.(transport.PathReporter).PathStats(); p.Protocol != "quic" || p.RTT <= 0 || p.Window <= 0 {
				t.Errorf("mode %d: path %+v", mode, p)
			}
		}
	}
}

func TestConcurrentDials(t *testing.T) {
	for _, mode := range []Mode{Streams, Connections} {
		ln, config := listenOnLoopback(t)
		go func() {
			for line, err := ln.Accept(); err == nil; line, err = ln.Accept() {
				go func() {
					defer line.Close()
					_, _ = io.Copy(line, line) // the client checks
				}()
			}
		}()
		d := Dialer(ln.Addr().String(), mode, config)
		var clients sync.WaitGroup
		for i := range 16 {
			clients.Go(func() {
				for j := range 4 {
					line, err := d.Dial(t.Context())
					if err != nil {
						t.Error(err)
						return
					}
					sent, got := []byte{byte(i), byte(j)}, make([]byte, 2)
					_, writeErr := line.Write(sent)
					if _, err := io.ReadFull(line, got); !bytes.Equal(got, sent) {
						t.Errorf("echo of %v is %v: %v, %v", sent, got, writeErr, err)
					}
					line.Close()
				}
			})
		}
		clients.Wait()
	}
}

func TestCertificatesAreVerified(t *testing.T) {
	ln, trusting := listenOnLoopback(t)
	misnamed := trusting.Clone()
	misnamed.ServerName = "other.test"
	pinned, err := transport.Pinned(strings.Repeat("0", 64))
	must(t, err)
	for cause, config := range map[string]*tls.Config{"x509": nil, "other.test": misnamed, "not the pinned": pinned} {
		_, err := Dialer(ln.Addr().String(), Streams, config).Dial(t.Context())
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", cause, err)
		}
	}
}

func TestBadArguments(t *testing.T) {
	server, _ := configs(t)
	if _, err := (ListenConfig{MaxMemory: minMemory - 1}).Listen("127.0.0.1:0", server); err == nil || !strings.Contains(err.Error(), "32 MiB") {
		t.Errorf("too little memory: %v", err)
	}
	if _, err := Listen("127.0.0.1:0", nil); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("no certificate: %v", err)
	}
	for cause, d := range map[string]transport.Dialer{"missing port": Dialer("127.0.0.1", Streams, nil), "mode 7": Dialer("127.0.0.1:0", 7, nil)} {
		if line, err := d.Dial(t.Context()); line != nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", cause, err)
		}
	}
}

func TestDatagramLimitIsTrue(t *testing.T) {
	ln, config := listenOnLoopback(t)
	client, server := connect(t, Dialer(ln.Addr().String(), Datagrams, config), ln)
	for _, ends := range [][2]transport.Line{{client, server}, {server, client}} {
		limit := ends[0].(transport.DatagramLine).MaxDatagramSize()
		if limit != 1243 {
			t.Errorf("limit %d", limit)
		}
		write(t, ends[0], strings.Repeat("x", limit))
		expect(t, ends[1], strings.Repeat("x", limit))
		_, err := ends[0].Write(make([]byte, limit+1))
		if _, ok := errors.AsType[*quicgo.DatagramTooLargeError](err); !ok || !strings.Contains(err.Error(), "1244 bytes is too large") {
			t.Errorf("one byte more: %v", err)
		}
	}
}

func TestLinesOutliveTheListenerAndThenFreeThePort(t *testing.T) {
	ln, config := listenOnLoopback(t)
	client, server := connect(t, Dialer(ln.Addr().String(), Streams, config), ln)
	must(t, ln.Close())
	if _, err := ln.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept after Close: %v", err)
	}
	write(t, server, "still here")
	expect(t, client, "still here")
	client.Close()
	server.Close()
	<-ln.(*listener).gone
	c, err := net.ListenPacket("udp", ln.Addr().String())
	must(t, err)
	c.Close()
}

// BenchmarkDatagrams reports the share of datagrams that went missing for any
// reason other than QUIC's own packet loss.
func BenchmarkDatagrams(b *testing.B) {
	ln, config := listenOnLoopback(b)
	client, server := connect(b, Dialer(ln.Addr().String(), Datagrams, config), ln)
	received := make(chan int)
	go func() {
		n, buffer := 0, make([]byte, maxDatagram)
		for _, err := server.Read(buffer); err == nil; _, err = server.Read(buffer) {
			n++
		}
		received <- n
	}()
	datagram := make([]byte, 1200)
	b.SetBytes(int64(len(datagram)))
	for b.Loop() {
		_, err := client.Write(datagram)
		must(b, err)
	}
	client.Close()
	lost := int(client.(transport.PathReporter).PathStats().Retransmits)
	b.ReportMetric(100*float64(b.N-<-received-lost)/float64(b.N), "%dropped")
	b.ReportMetric(100*float64(lost)/float64(b.N), "%lost")
}
