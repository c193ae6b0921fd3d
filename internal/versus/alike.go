package versus

import (
	"context"
	"fmt"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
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

// CommonPayload returns the least [DatagramPayload] of the dialers that have datagram lines,
// or 0 if none has. It opens and closes a line of each, and waits for at most limit each time.
func CommonPayload(ctx context.Context, limit time.Duration, dialers ...transport.Dialer) (payload int, err error) {
	for _, d := range dialers {
		dialling, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("still blocked after %v", limit))
		dialled, err := line.Dial(dialling, d, lineconn.Preset{})
		cancel()
		if err != nil {
			return 0, fmt.Errorf("dial: %w", err)
		}
		if fits := DatagramPayload(dialled.Line); fits > 0 && (payload == 0 || fits < payload) {
			payload = fits
		}
		go dialled.Close() // which a broken line may never finish
	}
	return payload, nil
}

// Opaque hides a kernel datagram socket's type, as a tunnel does. Even without fast
// paths, a bare one would be given larger buffers and other system calls.
func Opaque(conn transport.Line) transport.Line {
	if _, declared := conn.(transport.DatagramLine); !declared && lineconn.IsDatagram(conn) {
		return transport.AsDatagrams(conn, udp.MaxPayload)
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
