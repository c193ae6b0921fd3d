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

// scratchSize bounds the reads of a Discard that has to copy.
const scratchSize = 32 << 10

type reader struct {
	raw  syscall.RawConn
	try  func(fd uintptr) bool // attempt, bound once so that a call allocates nothing
	mark *lowWaterMark         // nil where it must be left alone
	// truncates is set while recv(MSG_TRUNC) discards, which it does only on TCP.
	truncates bool
	scratch   []byte
	retreat   atomic.Pointer[error]

	// The call in progress: fill into, or if that is nil discard size bytes.
	into    []byte
	size, n int
	err     error
}

func (r *reader) init(raw syscall.RawConn, tcp, raiseMark bool) {
	r.raw, r.try, r.truncates = raw, r.attempt, tcp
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
	if r.truncates {
		if n, err = receive(fd, nil, r.size, unix.MSG_TRUNC); !refused(err) {
			return n, err
		}
		r.truncates = false
		r.retreat.Store(new(fmt.Errorf("discarding with MSG_TRUNC: %w", err)))
	}
	if r.scratch == nil {
		r.scratch = make([]byte, scratchSize)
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
}
