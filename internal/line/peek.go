package line

import (
	"context"
	"io"
	"net"

	"github.com/speedtest/speedtest/internal/sock"
)

// This file is for a caller that uses a line from its own goroutine.

// peekSize is the most of a stream that Peek takes. A fast path does not see those bytes, so
// the reader of a handshake must have room for them all.
const peekSize = 512

// Peek waits for the line's first datagram, or the first n bytes of a stream. They are
// left to be read, by Read or by a Reader that takes no batches.
func (l *Line) Peek(n int) (first []byte, err error) {
	if l.MaxDatagram > 0 {
		r := l.NewReader(0)
		for len(r.unread) == 0 {
			messages, err := r.Read()
			if err != nil {
				return nil, err
			}
			r.Unread(messages)
		}
		return Cut(new(r.unread[0])), nil
	}
	if len(l.peeked) >= n {
		return l.peeked, nil
	}
	buf := append(make([]byte, 0, peekSize), l.peeked...)
	more, err := io.ReadAtLeast(l.conn, buf[len(buf):peekSize], n-len(buf))
	if l.Unread(buf[:len(buf)+more]); err == io.ErrUnexpectedEOF {
		err = io.EOF
	}
	return l.peeked, err
}

// Unread puts bytes back at the front of a stream, once those put back before have been read.
func (l *Line) Unread(b []byte) { l.peeked = b }

// Unread does the same for messages. The line's next Reader that takes no batches is then this one.
func (r *Reader) Unread(messages []Message) { r.unread, r.line.peeker = messages, r }

// HangUp closes the line, and so ends a blocked Read or Write. It may be called again.
func (l *Line) HangUp() {
	if !l.closed.Swap(true) {
		l.hangUp()
	}
}

// CloseWrite tells the peer that no more will come, if the line can.
func (l *Line) CloseWrite() {
	if half, ok := l.conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // the peer closes in any case
	}
}

// Await returns what f does, which may block on the line. If ctx ends first, it closes the
// line and returns the cause, even if f stays blocked.
func Await[T any](ctx context.Context, l *Line, f func() (T, error)) (result T, err error) {
	if l.IsBare() { // so closing it is sure to free f
		stop := context.AfterFunc(ctx, l.HangUp)
		if result, err = f(); !stop() {
			err = context.Cause(ctx)
		}
		return result, err
	}
	var value T
	done := make(chan error, 1)
	l.Go(func() {
		var err error
		value, err = f()
		done <- err
	})
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		l.Close()
		return result, context.Cause(ctx)
	}
}

// PeerHasClosed reports whether a stream socket under the line is known to be at its end. It does not wait.
func (l *Line) PeerHasClosed() bool { return sock.PeekNow(l.socket, make([]byte, 1)) == 0 }

// Arrived copies to b what a connection that is a bare TCP socket has received, and returns that.
// It takes nothing, and does not wait.
func Arrived(conn net.Conn, b []byte) []byte {
	bare, _ := unwrapDeferred(conn)
	if tcp, ok := bare.(*net.TCPConn); ok {
		return b[:max(sock.PeekNow(tcp, b), 0)]
	}
	return nil
}
