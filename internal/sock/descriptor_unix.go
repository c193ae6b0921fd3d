//go:build unix

package sock

import "syscall"

type descriptor = int

const errNoOption = syscall.ENOPROTOOPT

func reuseAddress(fd descriptor) error {
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
}
