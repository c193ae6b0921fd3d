package quic

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	quicgo "github.com/quic-go/quic-go"

	"github.com/speedtest/speedtest/internal/measure"
)

// streamWait is how long a dial waits for the peer to allow another stream.
const streamWait = 5 * time.Second

// ErrNoStream means that the peer allows no more streams on a connection. A test's
// error then matches speedtest.ErrBusy too. [Connections] needs only one on each.
var ErrNoStream = measure.Busy.Errorf("the peer allows no more streams on this QUIC connection")

// A streamLine is one bidirectional stream.
type streamLine struct {
	share
	stream  *quicgo.Stream
	release func() // called once, by Close

	closed   atomic.Bool
	wake     chan struct{} // closed to free a Write that the flight holds
	writing  sync.Mutex    // quic-go forbids Close during a Write
	deadline sync.Mutex    // keeps a caller from lifting Close's deadline
}

func newStreamLine(k *link, stream *quicgo.Stream, release func()) *streamLine {
	return &streamLine{share: share{link: k}, stream: stream, release: release, wake: make(chan struct{})}
}

func (k *link) openStream(ctx context.Context, release func()) (*streamLine, error) {
	limited, cancel := context.WithTimeout(ctx, streamWait)
	defer cancel()
	stream, err := k.conn.OpenStreamSync(limited)
	switch {
	case err == nil:
		return newStreamLine(k, stream, release), nil
	case ctx.Err() == nil && limited.Err() != nil:
		return nil, ErrNoStream
	default:
		return nil, fmt.Errorf("open a QUIC stream: %w", explainEnd(err))
	}
}

func (l *streamLine) Read(b []byte) (int, error) {
	n, err := l.stream.Read(b)
	l.link.read.Add(int64(n))
	return n, l.explain(err)
}

func (l *streamLine) Write(b []byte) (int, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if f := l.link.flight; f != nil {
		n, err := f.write(l.stream, b, l.wake)
		return n, l.explain(err)
	}
	n, err := l.stream.Write(b)
	return n, l.explain(err)
}

func (l *streamLine) explain(err error) error {
	if err == nil {
		return nil
	}
	if l.closed.Load() {
		return net.ErrClosed
	}
	if stopped, ok := errors.AsType[*quicgo.StreamError](err); ok && stopped.Remote && stopped.ErrorCode == noError {
		return fmt.Errorf("the peer closed the line: %w", err)
	}
	return explainEnd(err)
}

// Close frees a blocked Write with a deadline, because cancelling it would
// also discard what earlier ones wrote.
func (l *streamLine) Close() error {
	if l.closed.Swap(true) {
		return nil
	}
	l.stream.CancelRead(noError)
	l.deadline.Lock()
	_ = l.stream.SetWriteDeadline(time.Unix(1, 0)) // never fails
	l.deadline.Unlock()
	close(l.wake)

	l.writing.Lock()
	_ = l.stream.Close() // fails only if the peer has closed its line
	l.writing.Unlock()
	l.stream.ReleaseStreamCredit()
	l.release()
	return nil
}

func (l *streamLine) SetReadDeadline(t time.Time) error { return l.stream.SetReadDeadline(t) }

func (l *streamLine) SetWriteDeadline(t time.Time) error {
	l.deadline.Lock()
	defer l.deadline.Unlock()
	if l.closed.Load() {
		return net.ErrClosed
	}
	return l.stream.SetWriteDeadline(t)
}

func (l *streamLine) SetDeadline(t time.Time) error {
	return errors.Join(l.SetReadDeadline(t), l.SetWriteDeadline(t))
}
