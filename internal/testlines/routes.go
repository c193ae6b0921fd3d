package testlines

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/child"
	"github.com/speedtest/speedtest/transport/proxy"
)

func listenBehind(scheme string) func(testing.TB) (net.Listener, transport.Dialer) {
	return func(tb testing.TB) (net.Listener, transport.Dialer) {
		ln, _ := listenTCP(tb)
		return ln, startProxy(tb, scheme).TCP(ln.Addr().String())
	}
}

func socketBehindProxy(tb testing.TB) (net.PacketConn, transport.Dialer) {
	conn := listenUDP(tb)
	return conn, startProxy(tb, "socks5").UDP(conn.LocalAddr().String())
}

// startProxy runs the least of a proxy: no passwords, and SOCKS5 only for IPv4. The
// command's tests use real ones.
func startProxy(tb testing.TB, scheme string) *proxy.Proxy {
	ln, _ := listenTCP(tb)
	options, serve := proxy.Options{Socket: udpSocket()}, serveConnect
	switch scheme {
	case "socks5":
		serve = func(c net.Conn) { serveSOCKS(tb, c) }
	case "https":
		server, client := certificate()
		ln, options.TLS = transport.TLSListener(ln, server), client
	}
	tb.Cleanup(func() { _ = ln.Close() })
	go func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			go func() {
				defer c.Close()
				serve(c)
			}()
		}
	}()
	return must(proxy.New(scheme+"://"+ln.Addr().String(), options))
}

func serveConnect(c net.Conn) {
	if request, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
		forward(c, c, request.Host, []byte("HTTP/1.1 200 OK\r\n\r\n"))
	}
}

// socksHeader is the size of a request, a reply and a datagram's header, for IPv4.
const socksHeader = 10

func socksAddress(header []byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(header[4:])), binary.BigEndian.Uint16(header[8:]))
}

func socksReply(port int) []byte {
	return binary.BigEndian.AppendUint16([]byte{5, 0, 0, 1, 0, 0, 0, 0}, uint16(port))
}

func serveSOCKS(tb testing.TB, c net.Conn) {
	request := make([]byte, socksHeader)
	_, _ = io.ReadFull(c, request[:3])
	_, _ = c.Write([]byte{5, 0})
	if _, err := io.ReadFull(c, request); err != nil {
		return
	}
	if request[1] == 1 {
		forward(c, c, socksAddress(request).String(), socksReply(0))
		return
	}
	relay := listenUDP(tb)
	defer relay.Close()
	go relayDatagrams(relay)
	_, _ = c.Write(socksReply(relay.LocalAddr().(*net.UDPAddr).Port))
	_, _ = c.Read(request)
}

// relayDatagrams takes the first sender for the client.
func relayDatagrams(relay *net.UDPConn) {
	var client netip.AddrPort
	for b := make([]byte, socksHeader+1<<16); ; {
		n, from, err := relay.ReadFromUDPAddrPort(b[socksHeader:])
		if err != nil {
			return
		}
		if datagram := b[socksHeader:][:n]; !client.IsValid() || from == client {
			client = from
			copy(b, datagram[:socksHeader]) // replies get the same header
			_, _ = relay.WriteToUDPAddrPort(datagram[socksHeader:], socksAddress(datagram))
		} else {
			_, _ = relay.WriteToUDPAddrPort(b[:socksHeader+n], client)
		}
	}
}

// forward connects to target, says so with ready, and copies both ways until the target ends.
func forward(in io.Reader, out io.Writer, target string, ready []byte) {
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer far.Close()
	go func() {
		_, _ = io.Copy(far, in)
		far.Close()
	}()
	_, _ = io.Copy(out, io.MultiReader(bytes.NewReader(ready), far))
}

// forwardFlag makes a test binary do what ssh -W does, on any platform.
const forwardFlag = "-testlines.forward"

func init() {
	if len(os.Args) == 3 && os.Args[1] == forwardFlag {
		forward(os.Stdin, os.Stdout, os.Args[2], nil)
		syscall.Exit(0) // os.Exit would wait a second for the race detector
	}
}

func listenBehindChild(tb testing.TB) (net.Listener, transport.Dialer) {
	ln, _ := listenTCP(tb)
	command := must(child.New(must(os.Executable()), forwardFlag, "%h:%p"))
	tb.Cleanup(command.Wait)
	return ln, must(command.Dialer(ln.Addr().String()))
}
