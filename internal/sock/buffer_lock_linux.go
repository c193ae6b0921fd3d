package sock

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// BuffersSet reports whether someone has chosen the size of either of c's
// buffers. It reports false where the system cannot tell, as before Linux 5.14.
func BuffersSet(c syscall.Conn) bool {
	var locks int
	err := control(c, func(fd descriptor) (err error) {
		locks, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK)
		return err
	})
	return err == nil && locks != 0
}
