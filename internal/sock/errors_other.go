//go:build !windows

package sock

import "syscall"

var platformUnreachable, platformRefused, platformRefusedUDP, platformTooLarge, platformNoRoom, platformOutOfPorts []syscall.Errno
