package netsim

import (
	"cmp"
	"fmt"
	"time"

	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/stats"
)

// A Link describes one direction of a path. The zero value is perfect: it
// delivers everything at once.
//
// A packet is a datagram or a segment of a stream. It meets the MTU, the
// Script, Loss or an Outage, the queue and then the delay, in that order.
//
// Duplicate, MTU, MTUPolicy, Script and Observe are for datagram lines, and
// SendBuffer is for streams. On the other kind of line, each is an error.
type Link struct {
	// Delay is the mean one-way delay, not counting time in the queue.
	Delay time.Duration
	// Jitter spreads each packet's delay evenly over Delay ± Jitter, so it
	// reorders datagrams that are sent close together. It may not exceed Delay.
	Jitter time.Duration

	// Loss, Duplicate, Reorder and Corrupt are the chances, from 0 to 1, that a
	// packet is dropped, arrives twice, is held back by ReorderDelay, or has
	// one bit flipped.
	Loss, Duplicate, Reorder, Corrupt float64
	// ReorderDelay is 10 ms if zero.
	ReorderDelay time.Duration

	// Outage, if set, stops all traffic until [Path.SetLinks] ends it.
	Outage Outage

	// Rate is the speed of the bottleneck, counting only the bytes written.
	// Zero is unlimited.
	Rate stats.Rate
	// Queue is the longest wait for the bottleneck, 50 ms if zero. When it is
	// full, datagrams are dropped and stream writers take turns.
	Queue time.Duration

	// MTU is the largest datagram carried, 65,507 bytes if zero. MTUPolicy says
	// what the sender learns of it.
	MTU       int
	MTUPolicy MTUPolicy

	// SendBuffer is how many bytes a stream takes from its writer ahead of the
	// queue, as a proxy does.
	SendBuffer int
	// Window bounds a stream's bytes that are on the link or unread, and a
	// datagram socket's unread bytes. If zero, it is 4 MiB for datagrams, and
	// enough for a stream to fill the link (4 Gbit/s of an unlimited one).
	Window int

	// Script, if set, sees each datagram that fits the MTU and chooses a fault
	// for it, in addition to the random ones.
	Script func(Datagram) Fault
	// Observe, if set, learns the fate of each datagram: a drop when it happens,
	// and deliveries in the order in which the receiver gets them.
	//
	// Calls to Script and Observe of one Path never overlap. They must not
	// block, use the Path or its lines, or change the bytes that they are shown.
	Observe func(Event)
}

// An Outage says how a link is down. A stream loses nothing to either kind: its
// bytes and its EOF wait for the outage to end.
type Outage int

const (
	// OutageNone is a link that is up.
	OutageNone Outage = iota
	// OutageSilent loses every datagram.
	OutageSilent
	// OutageUnreachable also fails its write with [syscall.ENETUNREACH], as a
	// lost route does. The line stays usable.
	OutageUnreachable
)

// An MTUPolicy says how a link treats a datagram over its MTU.
type MTUPolicy int

const (
	// MTUDeclared reports the MTU as the line's MaxDatagramSize, and fails a
	// larger write with [syscall.EMSGSIZE].
	MTUDeclared MTUPolicy = iota
	// MTURefused fails the write, but does not report the MTU beforehand.
	MTURefused
	// MTUSilent accepts the write and drops the datagram.
	MTUSilent
)

// A Datagram is one write to a datagram line.
type Datagram struct {
	// Line numbers the lines of a Path from 0, in the order they were opened.
	// It is -1 for a datagram to an address that has no line.
	Line int
	// Seq numbers a line's datagrams in one direction from 0.
	Seq  int64
	Sent time.Time
	Data []byte
}

// A Fault is what a Script does to a datagram. The zero value does nothing.
type Fault struct {
	// Drop loses the datagram.
	Drop bool
	// Delay holds it back by this much more.
	Delay time.Duration
	// Copies adds one duplicate for each entry, that long after the original.
	Copies []time.Duration
	// Replace, if not nil, is delivered instead, and counts as corruption.
	Replace []byte
}

const (
	maxDatagram = udp.MaxPayload

	// These keep times and sizes clear of overflow, on 32-bit targets too.
	maxDuration = 24 * time.Hour
	maxBytes    = 1 << 30
)

// Validate returns an error that names the first bad field, if there is one.
func (l Link) Validate() error {
	return cmp.Or(
		within("Delay", l.Delay, maxDuration),
		within("Jitter", l.Jitter, l.Delay),
		within("Loss", l.Loss, 1),
		within("Duplicate", l.Duplicate, 1),
		within("Reorder", l.Reorder, 1),
		within("Corrupt", l.Corrupt, 1),
		within("ReorderDelay", l.ReorderDelay, maxDuration),
		within("Outage", l.Outage, OutageUnreachable),
		validRate(l.Rate),
		within("Queue", l.Queue, maxDuration),
		within("MTU", l.MTU, maxDatagram),
		within("MTUPolicy", l.MTUPolicy, MTUSilent),
		within("SendBuffer", l.SendBuffer, maxBytes),
		within("Window", l.Window, maxBytes),
	)
}

func within[T ~int | ~int64 | ~float64](field string, value, limit T) error {
	if value >= 0 && value <= limit { // false for NaN
		return nil
	}
	return fmt.Errorf("%s is %v, but must be from 0 to %v", field, value, limit)
}

func validRate(rate stats.Rate) error {
	if rate == 0 || rate >= stats.BitPerSecond {
		return nil
	}
	return fmt.Errorf("%s is %g, but must be 0 or at least 1 bit/s", "Rate", float64(rate))
}

func (l Link) withDefaults() Link {
	l.ReorderDelay = cmp.Or(l.ReorderDelay, 10*time.Millisecond)
	l.Queue = cmp.Or(l.Queue, 50*time.Millisecond)
	l.MTU = cmp.Or(l.MTU, maxDatagram)
	if l.Rate >= stats.Unlimited {
		l.Rate = 0
	}
	return l
}

// dead reports whether nothing can cross the link.
func (l *Link) dead() bool { return l.Outage != OutageNone || l.Loss == 1 }

// bytesIn returns how many bytes pass in d at the given rate, up to maxBytes.
func bytesIn(d time.Duration, rate stats.Rate) int {
	return int(min(float64(rate)/8*d.Seconds(), maxBytes))
}
