package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

const (
	noLogin = "\x05\x00"
	granted = noLogin + "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"
)

// scripted returns a proxy that says the same to every client, and the connections
// on which it has.
func scripted(t *testing.T, scheme, says string) (*Proxy, <-chan *net.TCPConn) {
	ln, conns := must(net.Listen("tcp", "127.0.0.1:0")), make(chan *net.TCPConn, 8)
	t.Cleanup(func() { ln.Close() })
	go func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			context.AfterFunc(t.Context(), func() { c.Close() })
			_, _ = io.WriteString(c, says)
			conns <- c.(*net.TCPConn)
		}
	}()
	return must(New(scheme+ln.Addr().String(), Options{})), conns
}

func TestURLs(t *testing.T) {
	for url, want := range map[string]string{
		"SOCKS5://me:4711@Host": "socks5://host:1080", "socks5h://[::1]": "socks5h://[::1]:1080",
		"http://me:4711@host:3128/": "http://host:3128", "https://host": "https://host:443",
		"me:4711@host": "", "4711@host": "", "socks5://me:4711/@host": "", "socks5://me:4711#@host": "", "socks5://me:4711?@host": "",
		"socks5://me:4711%@host": "", "socks5://me:x4711": "", "socks5://me:4711@": "", "socks4://me:4711@host": "",
		"socks5://me:" + strings.Repeat("4711", 64) + "@host": "",
	} {
		p, err := New(url, Options{})
		if text := fmt.Sprintf("%v %#v %v", p, p, err); strings.Contains(text, "4711") || (err != nil) != (want == "") || err == nil && p.String() != want {
			t.Errorf("%s gave %s", url, text)
		}
	}
}

func TestWhatTheProxyIsSent(t *testing.T) {
	for _, c := range []struct{ scheme, target, says, want string }{
		{"socks5h://", "name:258", granted, "\x05\x01\x00\x05\x01\x00\x03\x04name\x01\x02"},
		{"socks5://", "[::1]:258", granted, "\x05\x01\x00\x05\x01\x00\x04" + strings.Repeat("\x00", 15) + "\x01\x01\x02"},
		{"socks5://a:b%2F@", "1.2.3.4:258", "\x05\x02\x01\x00" + granted[2:], "\x05\x02\x00\x02\x01\x01a\x02b/\x05\x01\x00\x01\x01\x02\x03\x04\x01\x02"},
		{"http://a:b@", "[::1]:1", "HTTP/1.0 200 OK\r\n\r\n", "CONNECT [::1]:1 HTTP/1.1\r\nHost: [::1]:1\r\nProxy-Authorization: Basic YTpi\r\n\r\n"},
	} {
		p, conns := scripted(t, c.scheme, c.says)
		line := must(p.TCP(c.target).Dial(t.Context()))
		if _, bare := line.(*net.TCPConn); !bare {
			t.Errorf("%s gave a %T", p, line)
		}
		line.Close()
		if got := string(must(io.ReadAll(<-conns))); got != c.want {
			t.Errorf("%s got %q, want %q", p, got, c.want)
		}
	}
}

func TestAHostCannotAddToTheRequest(t *testing.T) {
	p, conns := scripted(t, "http://", "")
	_, err := p.TCP("[::1%a\r\nHeader: b]:1").Dial(t.Context())
	if got := must(io.ReadAll(<-conns)); err == nil || len(got) > 0 {
		t.Errorf("sent %q, and gave %v", got, err)
	}
}

func TestTheTargetMaySpeakFirst(t *testing.T) {
	for scheme, says := range map[string]string{
		"socks5://": noLogin + "\x05\x00\x00\x03\x01x\x00\x00",
		"http://":   "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n",
	} {
		p, conns := scripted(t, scheme, says+"hello")
		line := must(p.TCP("127.0.0.1:1").Dial(t.Context()))
		far := <-conns
		must(io.WriteString(far, " there"))
		_ = far.CloseWrite()
		if got := string(must(io.ReadAll(line))); got != "hello there" {
			t.Errorf("%s gave %q", p, got)
		}
		line.Close()
	}
}

func TestFailuresNameTheHop(t *testing.T) {
	for _, c := range []struct {
		scheme, says string
		want         error
	}{
		{"socks5://", "", ErrRefused},
		{"socks5://", "\x05\xff", ErrPassword},
		{"socks5://me:4711@", "\x05\x02\x01\x01", ErrPassword},
		{"socks5://", noLogin + "\x05\x02", ErrRefused},
		{"socks5://", noLogin + "\x05\x04", ErrTarget},
		{"socks5://", noLogin + "\x05\x05", syscall.ECONNREFUSED},
		{"socks5://", noLogin + "\x05\x63" + granted[4:], ErrRefused},
		{"socks5://", "HTTP/1.1 400 Bad Request\r\n\r\n", ErrProtocol},
		{"http://", "", ErrRefused},
		{"http://me:4711@", "HTTP/1.1 407 4711 is wrong\r\n\r\n", ErrPassword},
		{"http://me:4711@", "HTTP/1.1 403 4711\r\n\r\n", ErrRefused},
		{"http://", "HTTP/1.1 503 Service Unavailable\r\n\r\n", ErrTarget},
		{"http://me:4711@", "4711\r\n", ErrProtocol},
		{"http://", strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 3000) + "HTTP/1.1 200 OK\r\n\r\n", ErrProtocol},
		{"https://", "HTTP/1.1 400 Bad Request\r\n\r\n", ErrUnreachable},
	} {
		p, conns := scripted(t, c.scheme, c.says)
		go func() { _ = (<-conns).CloseWrite() }()
		_, err := p.TCP("127.0.0.1:1").Dial(t.Context())
		if !errors.Is(err, c.want) || !strings.Contains(err.Error(), p.String()) || strings.Contains(strings.ReplaceAll(err.Error(), p.addr, ""), "4711") {
			t.Errorf("%s%.40q gave %v, want %v", c.scheme, c.says, err, c.want)
		}
	}
}

func TestTheContextEndsAHandshake(t *testing.T) {
	p, conns := scripted(t, "socks5://", "")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = (<-conns).Read(make([]byte, 1))
		cancel()
	}()
	if _, err := p.TCP("127.0.0.1:1").Dial(ctx); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestTLSAsksForTheTargetsName(t *testing.T) {
	p, conns := scripted(t, "socks5h://", granted)
	asked := make(chan string, 1)
	go func() {
		c := <-conns
		must(io.ReadFull(c, make([]byte, len("\x05\x01\x00\x05\x01\x00\x03\x06target\x00\x01"))))
		_ = tls.Server(c, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			asked <- hello.ServerName
			return nil, io.EOF
		}}).Handshake()
	}()
	_, err := transport.TLS(p.TCP("target:1"), nil).Dial(t.Context())
	if len(asked) == 0 || <-asked != "target" {
		t.Errorf("another name was asked for: %v", err)
	}
}

func TestSocketOptionsApply(t *testing.T) {
	p, _ := scripted(t, "socks5://", granted)
	p = must(New(p.String(), Options{Socket: transport.Socket{Family: transport.IPv6}}))
	if _, err := p.TCP("127.0.0.1:1").Dial(t.Context()); !errors.Is(err, ErrUnreachable) {
		t.Errorf("IPv6 reached an IPv4 proxy: %v", err)
	}
}

func TestFurtherLinesKeepToTheAddressThatAnswered(t *testing.T) {
	target := &target{addr: "127.0.0.1:1", local: true}
	target.answered.Store(new("127.0.0.2:1"))
	_, _ = target.reach(t.Context(), true, func(_ context.Context, to string) (net.Conn, error) {
		if to != "127.0.0.2:1" {
			t.Errorf("a stream went to %s", to)
		}
		return nil, io.EOF
	})
	must(target.resolve(t.Context()))
	for preset, want := range map[string]string{"127.0.0.1:1": "127.0.0.1:1", "127.0.0.1:1080": "127.0.0.2:1"} {
		if to := must(target.choose(t.Context(), netip.MustParseAddrPort(preset))); to != want {
			t.Errorf("with %s preset, datagrams went to %s", preset, to)
		}
	}
}

func TestAssociation(t *testing.T) {
	local := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}
	relay, stranger := must(net.ListenUDP("udp", local)), must(net.ListenUDP("udp", local))
	defer relay.Close()
	defer stranger.Close()
	port := relay.LocalAddr().(*net.UDPAddr).Port
	p, conns := scripted(t, "socks5h://", granted[:len(granted)-2]+string([]byte{byte(port >> 8), byte(port)}))
	name := strings.Repeat("n", 100)
	line := must(p.UDP(name + ":258").Dial(t.Context())).(transport.DatagramLine)
	defer line.Close()

	header, b := "\x00\x00\x00\x03\x64"+name+"\x01\x02", make([]byte, 200)
	if limit := lineconn.MaxDatagram(line, 1<<16); limit != 65507-len(header) {
		t.Errorf("the limit is %d", limit)
	}
	must(io.WriteString(line, "out"))
	n, client, _ := relay.ReadFrom(b)
	if string(b[:n]) != header+"out" {
		t.Errorf("the relay got %q", b[:n])
	}
	must(stranger.WriteTo([]byte(header+"forged"), client))
	for _, datagram := range []string{"", header[:50], "\x00\x00\x01" + header[3:] + "fragment", header + "in"} {
		must(relay.WriteTo([]byte(datagram), client))
	}
	if got := b[:must(line.Read(b))]; string(got) != "in" {
		t.Errorf("the line gave %q", got)
	}
	(<-conns).Close()
	if _, err := line.Read(b); !errors.Is(err, net.ErrClosed) || !strings.Contains(err.Error(), "ended the UDP association") {
		t.Errorf("after the proxy hung up: %v", err)
	}
}

func TestAProxyWithoutUDPSaysSo(t *testing.T) {
	for _, c := range [][2]string{{"http://", ""}, {"socks5://", noLogin + "\x05\x07"}, {"socks5://", granted}} {
		p, _ := scripted(t, c[0], c[1])
		if _, err := p.UDP("127.0.0.1:1").Dial(t.Context()); !errors.Is(err, ErrNoUDP) {
			t.Errorf("%q gave %v", c, err)
		}
	}
}
