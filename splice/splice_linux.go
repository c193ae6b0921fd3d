package splice

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

type conn struct {
	reader
	writer
	paced bool
}

func newConn(line io.ReadWriter, options Options) Conn {
	var socket syscall.Conn
	tcp := false
	switch line := line.(type) {
	case *net.TCPConn:
		socket, tcp = line, true
	case *net.UnixConn:
		socket = line
	default:
		return nil
	}
	raw, err := socket.SyscallConn()
	if err != nil || blocks(raw) {
		return nil
	}
	c := &conn{paced: options.Paced}
	c.init(raw, tcp, tcp && !options.KeepBuffer)
	c.writer.raw, c.writer.try = raw, c.writev
	return c
}

// blocks reports whether the socket is in blocking mode, as after File().Fd().
// A raw call that blocked would stop the whole program at its next collection.
func blocks(raw syscall.RawConn) bool {
	var flags int
	_ = raw.Control(func(fd uintptr) { flags, _ = unix.FcntlInt(fd, unix.F_GETFL, 0) }) // closed, it needs no fast path
	return flags&unix.O_NONBLOCK == 0
}

// maxIovecs is the kernel's UIO_MAXIOV.
const maxIovecs = 1024

type writer struct {
	raw syscall.RawConn
	try func(fd uintptr) bool // writev, bound once so that a call allocates nothing

	iovecs, left []unix.Iovec
	err          error
}

func (w *writer) WriteBuffers(buffers [][]byte) error {
	w.iovecs = w.iovecs[:0]
	for _, b := range buffers {
		iovec := unix.Iovec{Base: &b[0]}
		iovec.SetLen(len(b))
		w.iovecs = append(w.iovecs, iovec)
	}
	w.left, w.err = w.iovecs, nil
	defer clear(w.iovecs) // they may point into memory that is about to be unmapped
	if err := w.raw.Write(w.try); err != nil {
		return err
	}
	return w.err
}

func (w *writer) writev(fd uintptr) (done bool) {
	for len(w.left) > 0 {
		n, _, errno := unix.RawSyscall(unix.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&w.left[0])), uintptr(min(len(w.left), maxIovecs)))
		switch errno {
		case 0:
			w.advance(int(n))
		case unix.EINTR:
		case unix.EAGAIN:
			return false
		default:
			w.err = os.NewSyscallError("writev", errno)
			return true
		}
	}
	return true
}

func (w *writer) advance(written int) {
	for len(w.left) > 0 && written >= int(w.left[0].Len) {
		written -= int(w.left[0].Len)
		w.left = w.left[1:]
	}
	if written > 0 {
		first := &w.left[0]
		first.Base = (*byte)(unsafe.Add(unsafe.Pointer(first.Base), written))
		first.SetLen(int(first.Len) - written)
	}
}
