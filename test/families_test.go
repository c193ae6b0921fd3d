package test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/irtt"
	"github.com/speedtest/speedtest/transport"
)

// The unspecified address stands for both ::1 and 127.0.0.1, as a name with two records does.
func TestUDPReachesAServerOnEitherFamily(t *testing.T) {
	for _, c := range []struct {
		server, other string
		silent        bool
	}{{"127.0.0.1", "::1", false}, {"127.0.0.1", "::1", true}, {"::1", "127.0.0.1", true}} {
		listen := func() (net.PacketConn, transport.Dialer) {
			conn, err := net.ListenPacket("udp", net.JoinHostPort(c.server, "0"))
			if err != nil {
				t.Skip(err)
			}
			_, port, _ := net.SplitHostPort(conn.LocalAddr().String())
			if other, err := net.ListenPacket("udp", net.JoinHostPort(c.other, port)); err == nil && c.silent {
				t.Cleanup(func() { other.Close() })
			} else if err == nil {
				other.Close()
			}
			return conn, transport.UDP(net.JoinHostPort("::", port))
		}
		conn, dialer := listen()
		server := &speedtest.Server{Key: []byte("key")}
		serving(t, server, func() error { return server.ServePacket(conn) })
		succeed(t, speedtest.Config{Streams: 3, Duration: 20 * ms, Key: server.Key}, dialer)
		// A refusal is an answer, and no reason to wait for the other address.
		_, err := speedtest.Ping(t.Context(), speedtest.PingConfig{ConnectTimeout: time.Hour}, dialer)
		if _, told := errors.AsType[*speedtest.PeerError](err); !told {
			t.Errorf("%+v: with no key: %v", c, err)
		}

		irttConn, dialer := listen()
		irttServer := new(irtt.Server)
		go irttServer.ServePacket(irttConn) //nolint:errcheck // Close ends it
		if _, err := irtt.Ping(t.Context(), irtt.Config{Interval: 10 * ms, Duration: 20 * ms}, dialer); err != nil {
			t.Errorf("%+v: IRTT: %v", c, err)
		}
		irttServer.Close()
	}
}
