package splice

import (
	"errors"

	"golang.org/x/sys/unix"
)

// refused reports whether a fast path's error leaves the socket as it was, so that an
// ordinary call should be tried instead. A seccomp filter or a security module may give
// any error, so it is the connection's own that are listed. Those are told only once.
func refused(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case 0, unix.EAGAIN, unix.EINTR,
		unix.EPIPE, unix.ECONNRESET, unix.ECONNABORTED, unix.ECONNREFUSED, unix.ENOTCONN, unix.ETIMEDOUT,
		unix.EHOSTUNREACH, unix.EHOSTDOWN, unix.ENETUNREACH, unix.ENETDOWN, unix.ENETRESET:
		return false
	}
	return true
}
