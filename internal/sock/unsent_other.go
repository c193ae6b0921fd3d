//go:build !linux

package sock

import "syscall"

// LimitUnsent needs Linux.
func LimitUnsent(syscall.Conn, int) bool { return false }

// AwaitRoom does too.
func AwaitRoom(syscall.Conn) bool { return false }

// Queued does too.
func Queued(syscall.Conn) int { return 0 }

// PeekNow cannot tell on this platform.
func PeekNow(syscall.Conn, []byte) int { return -1 }
