package line

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
)

// This file decides which errors a datagram line outlasts.

const (
	// doubtTime is how long an error of unknown meaning may last before it is taken
	// for the end of the line.
	doubtTime = 3 * time.Second
	// maxReadPause is the longest wait between reads that fail at once.
	maxReadPause = 20 * time.Millisecond
)

// A SizeError is a line's refusal of a datagram.
type SizeError struct {
	Size int
	Err  error
}

func (e *SizeError) Error() string {
	return fmt.Sprintf("the line refused a datagram of %d bytes, and the size is the likely cause: %v", e.Size, e.Err)
}

func (e *SizeError) Unwrap() error { return e.Err }

// trouble is an error that a line has outlasted. If it is a refusal, those have come
// without a long break since refusedSince.
type trouble struct {
	err              error
	at, refusedSince time.Time
}

func (l *Line) noteTrouble(err error, now time.Time) {
	t := &trouble{err: err, at: now}
	if last := l.trouble.Load(); sock.IsRefused(err) {
		if t.refusedSince = now; last != nil && !last.refusedSince.IsZero() && now.Sub(last.at) < doubtTime {
			t.refusedSince = last.refusedSince
		}
	}
	l.trouble.Store(t)
}

// Endure makes a datagram line outlast the errors that may pass, such as a lost route.
// What it cannot send is then lost, as the path might have lost it. Until then such an
// error says at once that the peer cannot be reached.
func (l *Line) Endure() { l.endures.Store(l.MaxDatagram > 0) }

// Trouble describes the latest error that the line has outlasted, or returns "".
func (l *Line) Trouble() string {
	t := l.trouble.Load()
	if t == nil {
		return ""
	}
	if errno, ok := errors.AsType[syscall.Errno](t.err); ok {
		return errno.Error() // without the addresses and the call
	}
	return t.err.Error()
}

// Refusal returns that error and its time, if the peer's host has been saying for seconds
// that nothing listens, and the peer was last heard before that.
func (l *Line) Refusal(heard time.Time) (at time.Time, err error) {
	t := l.trouble.Load()
	if t == nil || t.refusedSince.IsZero() || min(t.at.Sub(t.refusedSince), t.at.Sub(heard)) < doubtTime {
		return at, nil
	}
	return t.at, t.err
}

// writeFailed returns the error of a write of datagrams of a size, or nil if they are
// only lost.
func (l *Line) writeFailed(err error, size int) error {
	now := finetime.Now()
	switch {
	case l.MaxDatagram == 0 || isEnd(err):
		return err
	case sock.IsTooLarge(err), !passes(err) && size > max(l.largestSent, udp.MinPayload):
		// Lines have errors of their own for this. One that comes when smaller datagrams
		// have gone is very likely among them.
		return &SizeError{size, err}
	case !l.endures.Load():
		return err
	case passes(err):
	case l.failingSince.IsZero():
		l.failingSince = now
	case now.Sub(l.failingSince) >= doubtTime:
		return err
	}
	l.noteTrouble(err, now)
	l.lostLast = true
	return nil
}

// LostLast reports whether the last write was lost to an error. It is for the goroutine
// that writes.
func (l *Line) LostLast() bool { return l.lostLast }

// outlasts reports whether to read again after so many errors in a row, and waits if
// they come fast.
func (r *Reader) outlasts(err error, failures int) bool {
	switch l := r.line; {
	case sock.IsTooLarge(err): // a router's news of the path's MTU
	case l == nil && passes(err):
	case l == nil, !l.endures.Load(), isEnd(err), !passes(err) && failures > int(doubtTime/maxReadPause):
		return false
	default:
		l.noteTrouble(err, finetime.Now())
	}
	time.Sleep(min(time.Duration(failures)*time.Millisecond, maxReadPause))
	return r.line == nil || !r.line.closed.Load()
}

// passes reports whether err is known to concern the route, or one datagram.
func passes(err error) bool {
	return sock.IsUnreachable(err) || sock.IsRefused(err) || sock.IsNoRoom(err)
}

// isEnd reports whether err is known to mean that the line is over.
func isEnd(err error) bool {
	return slices.ContainsFunc([]error{
		net.ErrClosed, os.ErrClosed, io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, io.ErrShortWrite,
		os.ErrDeadlineExceeded, context.Canceled, context.DeadlineExceeded, syscall.EPIPE, syscall.ENOTCONN,
	}, func(end error) bool { return errors.Is(err, end) })
}
