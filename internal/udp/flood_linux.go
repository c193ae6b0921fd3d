package udp

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// floodPause is how long a reader lets a flood gather in the socket. Arrival
	// times are the kernel's, so they do not move.
	floodPause = 100 * time.Microsecond
	// floodGap is the mean time between messages below which they are a flood.
	floodGap = 60 * time.Microsecond
	// floodWindow is the time over which that is judged.
	floodWindow = 2 * time.Millisecond
	// A pause may fill no more than one part in floodShare of the socket's buffer,
	// at messageOverhead bytes of the kernel's bookkeeping for each message.
	floodShare      = 4
	messageOverhead = 1 << 10
	// That goes by the mean rate, and a burst is faster. minFloodBuffer holds three
	// pauses at 100 Gbit/s.
	minFloodBuffer = 4 << 20
)

// A floodGauge says when pausing between reads is cheaper than being woken for
// each message, and safe.
type floodGauge struct {
	buffer          int64
	askedAt         time.Time
	since           time.Time
	messages, bytes int64
	flooded         bool
}

// add counts a batch. It asks for the size of the socket's buffer only in a flood,
// and once a second.
func (g *floodGauge) add(now time.Time, messages, bytes int, buffer func() int) {
	g.messages += int64(messages)
	g.bytes += int64(bytes + messages*messageOverhead)
	elapsed := now.Sub(g.since)
	if elapsed < floodWindow {
		return
	}
	needed := max(floodShare*g.bytes*int64(floodPause)/int64(elapsed), minFloodBuffer)
	flood := g.messages > int64(elapsed/floodGap)
	if flood && now.Sub(g.askedAt) >= time.Second {
		g.buffer, g.askedAt = int64(buffer()), now
	}
	*g = floodGauge{since: now, flooded: flood && g.buffer >= needed, buffer: g.buffer, askedAt: g.askedAt}
}

// receiveBuffer returns the kernel's limit, bookkeeping and all, or 0.
func (c *Conn) receiveBuffer() int {
	size, _ := c.option(unix.SOL_SOCKET, unix.SO_RCVBUF)
	return size
}
