package splice

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A method is a way to discard. Each gives way to the next if it is refused.
type method int

const (
	byTruncating method = iota // recv(MSG_TRUNC): the cheapest, but TCP only
	bySplicing
	byReading
)

// scratchSize bounds the reads of the last resort.
const scratchSize = 32 << 10

type reader struct {
	raw     syscall.RawConn
	try     func(fd uintptr) bool // attempt, bound once so that a call allocates nothing
	mark    *lowWaterMark         // nil where it must be left alone
	method  method
	sink    *sink
	scratch []byte
	retreat atomic.Pointer[error]

	// The call in progress: fill into, or if that is nil discard size bytes.
	into    []byte
	size, n int
	err     error
}

func (r *reader) init(raw syscall.RawConn, tcp, raiseMark bool) {
	r.raw, r.try = raw, r.attempt
	if !tcp {
		r.method = bySplicing
	}
	if raiseMark {
		r.mark = newLowWaterMark(raw)
	}
}

func (r *reader) Read(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	r.into = b
	return r.run()
}

func (r *reader) Discard(n int) (int, error) {
	if n <= 0 {
		return 0, nil
	}
	r.into, r.size = nil, n
	return r.run()
}

func (r *reader) run() (int, error) {
	switch err := r.raw.Read(r.try); {
	case err != nil:
		return 0, err
	case r.err != nil:
		return 0, os.NewSyscallError("read", r.err)
	case r.n == 0:
		return 0, io.EOF
	}
	if r.mark != nil {
		r.mark.bytes += int64(r.n)
	}
	return r.n, nil
}

func (r *reader) attempt(fd uintptr) (done bool) {
	for {
		if r.into != nil {
			r.n, r.err = receive(fd, r.into, len(r.into), 0)
		} else {
			r.n, r.err = r.discard(fd)
		}
		switch {
		case r.err == nil:
			return true
		case errors.Is(r.err, unix.EINTR):
		case errors.Is(r.err, unix.EAGAIN):
			if r.mark != nil {
				r.mark.beforeWait()
			}
			return false
		default:
			return true
		}
	}
}

func (r *reader) discard(fd uintptr) (n int, err error) {
	if r.method == byTruncating {
		if n, err = receive(fd, nil, r.size, unix.MSG_TRUNC); !refused(err) {
			return n, err
		}
		r.method = bySplicing
	}
	if r.method == bySplicing {
		if r.sink == nil {
			r.sink, err = newSink()
		}
		if r.sink != nil {
			if n, err = r.sink.discard(int(fd), r.size); err == nil || n == 0 && !refused(err) {
				return n, err
			}
		}
		r.retreat.Store(new(fmt.Errorf("splicing to %s: %w", os.DevNull, err)))
		r.method, r.scratch = byReading, make([]byte, scratchSize)
		if n > 0 {
			return n, nil
		}
	}
	return receive(fd, r.scratch, min(r.size, len(r.scratch)), 0)
}

// receive never blocks, so the scheduler need not be told of the call.
func receive(fd uintptr, into []byte, size, flags int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(into))), uintptr(size), uintptr(flags), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (r *reader) Retreat() error {
	if err := r.retreat.Load(); err != nil {
		return *err
	}
	return nil
}

func (r *reader) Release() {
	if r.mark != nil {
		r.mark.timer.Stop()
	}
	if r.sink != nil {
		r.sink.close()
		r.sink = nil
	}
}
