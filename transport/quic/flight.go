package quic

import (
	"errors"
	"sync"
	"time"

	quicgo "github.com/quic-go/quic-go"
)

const (
	// firstFlight covers quic-go's initial congestion window of 32 packets.
	firstFlight = 48 << 10

	// The bounds on a held writer's sleep. It sees its deadline only when it wakes.
	minHold = time.Millisecond
	maxHold = 40 * time.Millisecond
)

// A flight bounds what a listener's connection has sent and must keep until it
// is acknowledged. That is at most its congestion window, which is paid for as
// it grows. When the budget refuses, writes are rationed by round trip.
type flight struct {
	stats func() quicgo.ConnectionStats
	lease *lease

	mu   sync.Mutex
	paid int64

	// The current round, while writes are rationed.
	began    time.Time
	received uint64 // packets, by then
	left     int
}

// allow returns how many of n bytes may be sent now: all or none. It runs for
// each frame, on the connection's goroutine, where reading stats takes no lock.
func (f *flight) allow(n int) int {
	s := f.stats()
	window := int64(s.CongestionWindow)
	f.mu.Lock()
	defer f.mu.Unlock()
	if window <= f.paid {
		return n
	}
	if f.left <= 0 {
		if more := window + window/4 - f.paid; f.lease.grow(dataCost(more)) {
			f.paid += more
			return n
		}
		if s.PacketsReceived == f.received || time.Since(f.began) < s.SmoothedRTT {
			return 0
		}
		// A client that stops is sent at most three rounds beyond the last that it
		// acknowledged in full.
		f.began, f.received, f.left = time.Now(), s.PacketsReceived, int(f.paid/3)
	}
	f.left -= max(n, narrowPacket) // a short frame takes a whole buffer
	return n
}

// hold sleeps after allow has refused, longer the longer the round has lasted.
func (f *flight) hold(closed <-chan struct{}) {
	f.mu.Lock()
	lasted := time.Since(f.began)
	f.mu.Unlock()
	await(closed, min(max(lasted/4, minHold), maxHold))
}

// write is stream.Write within the bound.
func (f *flight) write(stream *quicgo.Stream, b []byte, closed <-chan struct{}) (n int, err error) {
	for {
		switch rest := b[n:]; {
		case len(rest) > narrowPacket:
			written, err := stream.WriteWithLimit(rest, f.allow)
			if n += written; !errors.Is(err, quicgo.ErrWriteLimitReached) {
				return n, err
			}
		case f.allow(len(rest)) > 0:
			// Only a plain Write lets short ones share a frame.
			written, err := stream.Write(rest)
			return n + written, err
		default:
			if _, err := stream.Write(nil); err != nil || len(rest) == 0 {
				return n, err
			}
		}
		f.hold(closed)
	}
}
