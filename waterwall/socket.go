package waterwall

import (
	"context"
	"math"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// largeBuffer is what WaterWall asks for when a buffer setting is true.
const largeBuffer = 4 << 20

var hostName = regexp.MustCompile(`^[\w.-]{1,253}$`)

// An endpoint holds the settings that connectors and listeners share.
type endpoint struct {
	network, addr           string
	socket                  transport.Socket
	largeSend, largeReceive bool
}

func readEndpoint(s *Settings, network string, lowestPort int) *endpoint {
	e := &endpoint{network: network}
	host := strings.TrimSpace(s.required("address"))
	if ip, err := netip.ParseAddr(host); ip.Is4() {
		e.socket.Family = transport.IPv4 // or 0.0.0.0 would take IPv6 too
	} else if err != nil && !hostName.MatchString(host) {
		s.Rejectf("address", "%.80q is neither an IP address nor a host name", host)
	}
	s.Require("port")
	e.addr = net.JoinHostPort(host, strconv.Itoa(s.Int("port", 0, lowestPort, math.MaxUint16)))
	s.Get("interface", &e.socket.Interface)
	e.socket.Mark = uint32(max(s.int64("fwmark", 0, -1, math.MaxUint32), 0)) // -1 is WaterWall's "none"
	e.largeSend, e.socket.SendBuffer = readBuffer(s, "large-send-buffer", network == "udp")
	e.largeReceive, e.socket.ReceiveBuffer = readBuffer(s, "large-recv-buffer", network == "udp")
	if network == "tcp" {
		e.socket.Delay = !get(s, "nodelay", true)
	}
	return e
}

// readBuffer reads a setting that is either a boolean or an exact size.
func readBuffer(s *Settings, key string, fallback bool) (large bool, size int) {
	if value := s.raw(key); value != nil && value.Kind() == '0' {
		return false, s.Int(key, 0, 1, math.MaxInt32/2)
	}
	return get(s, key, fallback), 0
}

// enlarge asks for large buffers. Most systems give less, so unlike an exact size
// this is never an error. UDP takes what there is. TCP then keeps the kernel's own
// tuning, which a size would end, and which is not held to the same limit.
func (e *endpoint) enlarge(socket any) {
	if !e.largeSend && !e.largeReceive {
		return
	}
	maxSend, maxReceive := sock.MaxBuffers()
	if e.largeSend && (e.network == "udp" || maxSend >= largeBuffer) {
		_ = sock.SetBuffers(sock.Find(socket), largeBuffer, 0)
	}
	if e.largeReceive && (e.network == "udp" || maxReceive >= largeBuffer) {
		_ = sock.SetBuffers(sock.Find(socket), 0, largeBuffer)
	}
}

func readConnector(s *Settings, network string) *endpoint {
	e := readEndpoint(s, network, 1)
	s.Get("source-ip", &e.socket.Source)
	return e
}

func (e *endpoint) dialer(bare transport.Dialer) transport.Dialer {
	return transport.DialContext(func(ctx context.Context, _, _ string) (transport.Line, error) {
		line, err := bare.Dial(ctx)
		if err == nil {
			e.enlarge(line)
		}
		return line, err
	}, e.network, e.addr)
}

func newTCPConnector(s *Settings) Node {
	e := readConnector(s, "tcp")
	s.Get("fastopen", &e.socket.FastOpen)
	return Connector{Dialer: e.dialer(e.socket.TCP(e.addr))}
}

func newUDPConnector(s *Settings) Node {
	e := readConnector(s, "udp")
	return Connector{Dialer: e.dialer(e.socket.UDP(e.addr)), MaxDatagramSize: udp.MaxPayload, opensSockets: true}
}

func newTCPListener(s *Settings) Node {
	e := readEndpoint(s, "tcp", 0)
	return Listener(func(ctx context.Context) (net.Listener, error) {
		ln, err := e.socket.ListenTCP(ctx, e.addr)
		if err != nil {
			return nil, err
		}
		return lineconn.Layered(ln, func(c net.Conn) (net.Conn, error) {
			e.enlarge(c)
			return c, nil
		}), nil
	})
}

func newUDPListener(s *Settings) Node {
	e := readEndpoint(s, "udp", 0)
	return PacketListener(func(ctx context.Context) (net.PacketConn, error) {
		conn, err := e.socket.ListenUDP(ctx, e.addr)
		if err != nil {
			return nil, err
		}
		e.enlarge(conn)
		return conn, nil
	})
}
