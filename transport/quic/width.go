package quic

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/speedtest/speedtest/internal/eyeballs"
)

const (
	// wideLead is added to the head start of 300 ms that a race gives the wide
	// handshake, so that it still wins if it is sent three times.
	wideLead = 700 * time.Millisecond

	// widthMemory is how long a dialer's connections keep to one packet size.
	widthMemory = time.Minute
)

// A width is the packet size that a dialer's datagram connections share, as the
// lines of a test need one limit.
type width struct {
	mu    sync.Mutex
	size  uint16
	until time.Time
}

// agree returns the size in force. If there is none, that becomes size, unless it is 0.
func (w *width) agree(size uint16) uint16 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); w.size == 0 || now.After(w.until) {
		w.size, w.until = size, now.Add(widthMemory)
	}
	return w.size
}

// fit connects to peer with packets that the path carries. Streams start narrow,
// and grow by MTU discovery. A datagram line's limit is fixed when it opens, so it
// is narrow only if a wide handshake fails.
func (d *dialer) fit(ctx context.Context, peer net.Addr) (connection, error) {
	if d.mode != Datagrams {
		return d.handshake(ctx, peer, narrowPacket)
	}
	if size := d.width.agree(0); size != 0 {
		return d.handshake(ctx, peer, size)
	}
	var narrowErr error
	wideFailed := make(chan struct{})
	c, err := eyeballs.Race(ctx, 2, func(ctx context.Context, i int) (c connection, err error) {
		if i == 0 {
			if c, err = d.handshake(ctx, peer, widePacket); err != nil {
				close(wideFailed)
			} else {
				d.width.agree(widePacket)
			}
			return c, err
		}
		select {
		case <-wideFailed:
		case <-time.After(wideLead):
		case <-ctx.Done():
			return c, ctx.Err()
		}
		c, narrowErr = d.handshake(ctx, peer, narrowPacket)
		if narrowErr == nil && d.width.agree(narrowPacket) != narrowPacket {
			c.close()
			return connection{}, errors.New("a wide handshake has finished meanwhile")
		}
		return c, narrowErr
	}, connection.close)
	if err != nil {
		return c, cmp.Or(narrowErr, err) // the wide one may say only that it was too large
	}
	return c, nil
}
