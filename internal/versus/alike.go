package versus

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// DatagramPayload returns the default payload for a datagram line, and 0 for a stream.
func DatagramPayload(conn transport.Line) int {
	if !lineconn.IsDatagram(conn) {
		return 0
	}
	return max(lineconn.MaxDatagram(conn, udp.SafePayload)-frame.HeaderSize, 1)
}

// Paths are two dialers whose lines a test treats alike, if it has no fast paths.
type Paths struct {
	Before, After transport.Dialer
	// Payload is the least [DatagramPayload] of those that have datagram lines, or else 0.
	Payload int
}

// Alike hides from a test whatever it could use of one dialer's lines and not of the other's.
// It opens and closes a line of each to learn what that is, and waits for at most limit each time.
func Alike(ctx context.Context, limit time.Duration, before, after transport.Dialer) (p Paths, err error) {
	bothHaveSockets := true
	for _, d := range []transport.Dialer{before, after} {
		dialling, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("still blocked after %v", limit))
		dialled, err := line.Dial(dialling, d, lineconn.Preset{})
		cancel()
		if err != nil {
			return p, fmt.Errorf("dial: %w", err)
		}
		if fits := DatagramPayload(dialled.Line); fits > 0 && (p.Payload == 0 || fits < p.Payload) {
			p.Payload = fits
		}
		bothHaveSockets = bothHaveSockets && sock.Find(dialled.Line) != nil
		go dialled.Close() // which a broken line may never finish
	}
	disguise := func(d transport.Dialer) transport.Dialer {
		over := lineconn.DialerOf(WrapLines(d, func(conn transport.Line) transport.Line { return opaque(conn, bothHaveSockets) }))
		over.Private = false // or a bare socket's connections would be closed in a cheaper way
		return over
	}
	p.Before, p.After = disguise(before), disguise(after)
	return p, nil
}

// opaque hides a kernel datagram socket's type, as a tunnel does, since a bare one would get
// larger buffers and other system calls. Unless showSocket is set, it also hides that a line
// has a socket at all, since a sender on one sleeps more precisely and yields between writes.
func opaque(conn transport.Line, showSocket bool) transport.Line {
	limit := lineconn.MaxDatagram(conn, udp.MaxPayload)
	if !showSocket && sock.Find(conn) != nil {
		conn = struct{ net.Conn }{lineconn.Of(conn)}
	}
	if _, declared := conn.(transport.DatagramLine); !declared && limit > 0 {
		return transport.AsDatagrams(conn, limit)
	}
	return conn
}

// WrapLines passes each of a dialer's lines through wrap.
func WrapLines(d transport.Dialer, wrap func(transport.Line) transport.Line) transport.Dialer {
	if d == nil {
		return nil // for the test to refuse
	}
	return lineconn.DialerOf(d).Over("", func(_ context.Context, dial func() (transport.Line, error)) (transport.Line, error) {
		conn, err := dial()
		if err != nil {
			return nil, err
		}
		return wrap(conn), nil
	})
}
