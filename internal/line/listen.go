package line

import (
	"net"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// Unpaced lets each test choose its line's congestion control before BBR has turned
// pacing on. Every line of the result must go to [New], and then [Line.Configure].
func Unpaced(ln net.Listener) net.Listener {
	if !lineconn.DeferBBR(ln) {
		return ln
	}
	return lineconn.Layered(ln, func(c net.Conn) (net.Conn, error) { return deferredConn{c}, nil })
}

// A deferredConn has yet to be given its congestion control.
type deferredConn struct{ net.Conn }

func unwrapDeferred(conn transport.Line) (_ transport.Line, deferred bool) {
	if c, ok := conn.(deferredConn); ok {
		return c.Conn, true
	}
	return conn, false
}
