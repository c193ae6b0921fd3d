package sock

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// bufferScale is the factor by which Linux raises a requested size.
	bufferScale  = 2
	sendLimit    = "net.core.wmem_max"
	receiveLimit = "net.core.rmem_max"

	// maxCongestionName is TCP_CA_NAME_MAX, less the NUL.
	maxCongestionName = 15

	// The bits of net.ipv4.tcp_fastopen.
	fastOpenClient = 1
	fastOpenServer = 2
	// fastOpenQueue bounds the connections that have sent data but have not
	// finished their handshake.
	fastOpenQueue = 256
)

// sysctl returns a kernel setting, or "" if it cannot be read.
func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

// ceiling returns the largest size that a request can get. It tries one on a spare
// socket, since older kernels hide the setting from network namespaces.
func (b buffer) ceiling() int {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return maxBuffer
	}
	defer unix.Close(fd)
	if b.request(fd, maxBuffer) != nil {
		return maxBuffer
	}
	return b.size(fd)
}

// widenWindow lets a TCP connection offer a window of size bytes. Linux clamps the
// window to the buffer that it had in the handshake, and only the tuning that a set
// size ends would raise that.
func widenWindow(c syscall.Conn, size int) {
	_ = control(c, func(fd descriptor) error { // other protocols have no clamp
		clamp, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP)
		if err != nil || clamp == 0 || clamp >= size { // it is 0 before the handshake
			return err
		}
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, size)
	})
}

func setCongestion(fd descriptor, name string) error {
	var err error = unix.ENOENT
	// The kernel would cut such a name short, and might then find a match.
	if name != "" && len(name) <= maxCongestionName && !strings.ContainsRune(name, 0) {
		err = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, name)
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return unsupported("the kernel has no such algorithm" + choices("net.ipv4.tcp_available_congestion_control"))
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w%s", err, choices(allowedCongestion))
	default:
		return err
	}
}

func setMSS(fd descriptor, size int) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG, size)
}

func choices(setting string) string {
	if names := sysctl(setting); names != "" {
		return fmt.Sprintf(" (%s: %s)", setting, names)
	}
	return ""
}

func setInterface(fd descriptor, name string) error {
	if len(name) >= unix.IFNAMSIZ || strings.ContainsRune(name, 0) {
		return unix.ENODEV // the kernel would cut the name short
	}
	return unix.BindToDevice(fd, name)
}

func setMark(fd descriptor, mark uint32) error {
	err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(mark))
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w; it needs CAP_NET_ADMIN", err)
	}
	return err
}

func setPacingRate(fd descriptor, bytesPerSecond uint64) error {
	if bytesPerSecond < math.MaxInt32 { // all that a 32-bit system, or Linux before 4.20, takes
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, max(int(bytesPerSecond), 1))
	}
	return unix.SetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, bytesPerSecond)
}

func setDontFragment(fd descriptor) error {
	// IPV6_PMTUDISC_DO has the same value.
	return setIP(fd, unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
}

func setFastOpenDial(fd descriptor) error {
	return setFastOpen(fd, fastOpenClient, unix.TCP_FASTOPEN_CONNECT, 1)
}

func setFastOpenListen(fd descriptor) error {
	return setFastOpen(fd, fastOpenServer, unix.TCP_FASTOPEN, fastOpenQueue)
}

// setFastOpen checks the system's switch first, because a listener accepts the
// option even when that makes it void.
func setFastOpen(fd descriptor, role, option, value int) error {
	const setting = "net.ipv4.tcp_fastopen"
	if roles, err := strconv.Atoi(sysctl(setting)); err == nil && roles&role == 0 {
		return unsupported(fmt.Sprintf("%s is %d and must be %d", setting, roles, roles|role))
	}
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, value)
}

func checkMultipath(fd descriptor) error {
	protocol, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	if err == nil && protocol != unix.IPPROTO_MPTCP {
		return unsupported("the kernel lacks it, or net.mptcp.enabled is 0")
	}
	return err
}

// KeepAlivesAreInherited is set if a listener's connections take those of [SetKeepAlive].
const KeepAlivesAreInherited = true

// SetKeepAlive turns on TCP keepalives, with package net's defaults.
func SetKeepAlive(c syscall.Conn) error {
	return set(c, "keepalives", func(fd descriptor) error {
		return errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 15),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 9),
		)
	})
}

// socketOption does not tell the scheduler of its call, which never blocks. A fast reader
// asks often, and waking the runtime's monitor each time adds a third to its CPU.
func socketOption(fd descriptor, option int) (int, error) {
	value, size := int32(0), uint32(4)
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, uintptr(option),
		uintptr(unsafe.Pointer(&value)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return 0, errno
	}
	return int(value), nil
}
