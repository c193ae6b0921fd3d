package sock

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// An overlapped call that fails late gives a system error in place of Winsock's.
var (
	platformUnreachable = []syscall.Errno{
		windows.WSAENETUNREACH, windows.WSAEHOSTUNREACH, windows.WSAENETDOWN, windows.WSAEHOSTDOWN, windows.WSAEADDRNOTAVAIL,
		windows.WSAEAFNOSUPPORT, windows.WSAEACCES,
		windows.WSAENETRESET, // on UDP, the time to live ran out
		windows.ERROR_NETWORK_UNREACHABLE, windows.ERROR_HOST_UNREACHABLE, windows.ERROR_PROTOCOL_UNREACHABLE,
	}
	platformRefused = []syscall.Errno{
		windows.WSAECONNREFUSED, windows.ERROR_CONNECTION_REFUSED, windows.ERROR_PORT_UNREACHABLE,
	}
	platformRefusedUDP = []syscall.Errno{windows.WSAECONNRESET}
	platformTooLarge   = []syscall.Errno{windows.WSAEMSGSIZE, windows.ERROR_MORE_DATA}
	platformNoRoom     = []syscall.Errno{windows.WSAENOBUFS, windows.WSAEMFILE}
	platformPortTaken  = []syscall.Errno{windows.WSAEADDRINUSE}
	platformOutOfPorts = []syscall.Errno{windows.WSAEADDRINUSE, windows.WSAENOBUFS, windows.WSAEMFILE}
)
