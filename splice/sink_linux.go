package splice

import (
	"os"

	"golang.org/x/sys/unix"
)

// A sink is a pipe that can be emptied into /dev/null.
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
