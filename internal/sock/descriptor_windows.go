package sock

import (
	"syscall"

	"golang.org/x/sys/windows"
)

type descriptor = syscall.Handle

const errNoOption = windows.WSAENOPROTOOPT

// Windows accepts IP_TOS and then ignores it.
func setTOS(descriptor, byte) error { return errPlatform }

// Windows needs no option to bind over TIME_WAIT, and this one would take a port in use.
func reuseAddress(descriptor) error { return nil }
