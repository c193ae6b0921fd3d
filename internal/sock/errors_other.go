//go:build !windows

package sock

import "syscall"

var platformUnreachable, platformRefused, platformRefusedUDP, platformTooLarge, platformNoRoom, platformPortTaken, platformOutOfPorts []syscall.Errno
