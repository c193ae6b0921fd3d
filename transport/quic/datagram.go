package quic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	quicgo "github.com/quic-go/quic-go"
)

const (
	// maxDatagram fits a wide packet, less a type byte, the longest connection ID
	// and the AEAD tag. MTU discovery may allow more later, but at a different
	// moment at each end.
	maxDatagram = widePacket - 1 - 20 - 16

	// inboxSize is how many datagrams wait for Read: 20 ms of traffic at 1 Gbit/s.
	// quic-go itself holds only 128.
	inboxSize = 2048
	// A listener's line starts with room for firstInbox, and doubles that while the
	// budget allows. inboxCost pays for those, and for the channel.
	firstInbox = 16
	inboxCost  = inboxSize*24 + firstInbox*datagramCost
	// datagramCost is the allocation for the largest that quic-go can receive.
	datagramCost = 1536

	// The bounds on the time that queued datagrams get to leave in.
	minFlush = 20 * time.Millisecond
	maxFlush = 250 * time.Millisecond
)

// A datagramLine is the datagrams of one connection.
type datagramLine struct {
	share
	limit       int
	dropsBefore int64 // by the socket, before the line opened
	send        func([]byte) error

	inbox    chan []byte
	overflow atomic.Int64 // datagrams that found it full
	readErr  error        // set before inbox is closed

	ctx     context.Context // done once the line is closed
	cancel  context.CancelFunc
	release func() // acts once
}

// newDatagramLine returns a line that reads the given datagrams first. Its
// release function must lead to the connection's end, which is all that frees
// a blocked SendDatagram.
func newDatagramLine(k *link, release func(), received ...[]byte) (*datagramLine, error) {
	if support := k.conn.ConnectionState().SupportsDatagrams; !support.Local || !support.Remote {
		return nil, errors.New("QUIC datagrams need EnableDatagrams at both ends of the connection")
	}
	// quic-go tells its limit only by refusing a datagram.
	err := k.conn.SendDatagram(make([]byte, 1<<16))
	refusal, ok := errors.AsType[*quicgo.DatagramTooLargeError](err)
	if !ok {
		return nil, fmt.Errorf("find the largest QUIC datagram: %w", err)
	}
	l := &datagramLine{
		share:       share{link: k},
		limit:       int(min(refusal.MaxDatagramPayloadSize, maxDatagram)),
		dropsBefore: k.socketDrops.count(),
		send:        k.conn.SendDatagram,
		inbox:       make(chan []byte, inboxSize),
		release:     sync.OnceFunc(release),
	}
	for _, b := range received {
		l.inbox <- b
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	go l.fillInbox()
	return l, nil
}

// fillInbox keeps quic-go's short queue empty while the reader is busy.
func (l *datagramLine) fillInbox() {
	defer close(l.inbox)
	room := firstInbox
	for {
		b, err := l.link.conn.ReceiveDatagram(l.ctx)
		if err != nil {
			l.readErr = explainEnd(err)
			if end, ok := errors.AsType[*quicgo.ApplicationError](err); ok && end.Remote && end.ErrorCode == noError {
				l.readErr = io.EOF
			}
			return
		}
		l.link.read.Add(int64(len(b)))
		if len(l.inbox) == room && room < inboxSize && l.link.lease.grow(int64(room)*datagramCost) {
			room *= 2
		}
		if len(l.inbox) < room {
			l.inbox <- b
		} else {
			l.overflow.Add(1)
		}
	}
}

func (l *datagramLine) MaxDatagramSize() int { return l.limit }

// DroppedDatagrams returns how many datagrams reached this end, and were discarded
// before Read. A packet that was never decrypted counts as one, and the overflows
// of a shared socket count for each of its lines.
func (l *datagramLine) DroppedDatagrams() int64 {
	n := l.overflow.Load() + l.link.socketDrops.count() - l.dropsBefore
	if inQUIC, ok := l.link.conn.QlogTrace().(*dropCounter); ok {
		n += inQUIC.dropped.Load()
	}
	return n
}

func (l *datagramLine) Read(b []byte) (int, error) {
	datagram, ok := <-l.inbox
	switch {
	case l.ctx.Err() != nil:
		return 0, net.ErrClosed
	case !ok:
		return 0, l.readErr
	}
	return copy(b, datagram), nil
}

func (l *datagramLine) Write(b []byte) (int, error) {
	if l.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	if len(b) > l.limit {
		return 0, fmt.Errorf("a datagram of %d bytes is too large: QUIC carries at most %d: %w",
			len(b), l.limit, &quicgo.DatagramTooLargeError{MaxDatagramPayloadSize: int64(l.limit)})
	}
	// Once the connection has ended, send says why.
	for f := l.link.flight; f != nil && f.allow(1) == 0 && l.link.conn.Context().Err() == nil; f.hold(l.ctx.Done()) {
		if l.ctx.Err() != nil {
			return 0, net.ErrClosed
		}
	}
	if err := l.send(b); err != nil {
		return 0, explainEnd(err)
	}
	return len(b), nil
}

func (l *datagramLine) Close() error {
	l.cancel()
	l.release()
	return nil
}

func (l *datagramLine) SetDeadline(time.Time) error      { return os.ErrNoDeadline }
func (l *datagramLine) SetReadDeadline(time.Time) error  { return os.ErrNoDeadline }
func (l *datagramLine) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }

// flushDatagrams gives conn's queued datagrams time to leave, since closing it
// would discard them and quic-go does not say when they have gone.
func flushDatagrams(conn *quicgo.Conn) {
	await(conn.Context().Done(), min(max(2*conn.ConnectionStats().SmoothedRTT, minFlush), maxFlush))
}
