package splice

import (
	"os"

	"golang.org/x/sys/unix"
)

// A sink moves a socket's pages through a pipe to /dev/null.
type sink struct {
	pipe [2]int
	null int
}

func newSink() (*sink, error) {
	null, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	s := &sink{null: null}
	if err := unix.Pipe2(s.pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		_ = unix.Close(null)
		return nil, err
	}
	return s, nil
}

// discard leaves the pipe empty, so that EAGAIN always means an empty socket. If it
// cannot, it returns both the bytes that left the socket and an error.
func (s *sink) discard(socket, size int) (int, error) {
	n, err := unix.Splice(socket, nil, s.pipe[1], nil, size, unix.SPLICE_F_NONBLOCK)
	if err != nil {
		return 0, err
	}
	return int(n), s.empty(int(n))
}

// empty drops the size bytes that the pipe holds.
func (s *sink) empty(size int) error {
	for size > 0 {
		moved, err := unix.Splice(s.pipe[0], nil, s.null, nil, size, unix.SPLICE_F_NONBLOCK)
		if err != nil {
			return err
		}
		size -= int(moved)
	}
	return nil
}

func (s *sink) close() {
	for _, fd := range []int{s.pipe[0], s.pipe[1], s.null} {
		_ = unix.Close(fd)
	}
}
