//go:build !linux

package sock

import (
	"runtime"
	"syscall"

	"github.com/speedtest/speedtest/stats"
)

const (
	bufferScale  = 1
	sendLimit    = "the system's limit (kern.ipc.maxsockbuf on macOS and BSD)"
	receiveLimit = sendLimit
)

var errPlatform = unsupported("not available on " + runtime.GOOS)

func (buffer) ceiling() int { return maxBuffer }

func sysctl(string) string { return "" }

func widenWindow(syscall.Conn, int) {}

func setCongestion(descriptor, string) error { return errPlatform }
func setInterface(descriptor, string) error  { return errPlatform }
func setMSS(descriptor, int) error           { return errPlatform }
func setMark(descriptor, uint32) error       { return errPlatform }
func setPacingRate(descriptor, uint64) error { return errPlatform }
func setDontFragment(descriptor) error       { return errPlatform }
func setFastOpenDial(descriptor) error       { return errPlatform }
func setFastOpenListen(descriptor) error     { return errPlatform }
func checkMultipath(descriptor) error        { return errPlatform }

// TCPPath returns nil: only Linux's TCP statistics are read.
func TCPPath(syscall.Conn) *stats.Path { return nil }

// StateOf returns nil too.
func StateOf(syscall.Conn) *TCPState { return nil }

// KeepAlivesAreInherited is known only of Linux.
const KeepAlivesAreInherited = false

// SetKeepAlive needs Linux.
func SetKeepAlive(syscall.Conn) error { return errPlatform }

func socketOption(fd descriptor, option int) (int, error) {
	return syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, option)
}
