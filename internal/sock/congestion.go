package sock

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
)

const (
	defaultCongestion = "net.ipv4.tcp_congestion_control"
	allowedCongestion = "net.ipv4.tcp_allowed_congestion_control"
	// standIn is in every Linux kernel, and does not pace.
	standIn = "reno"
)

// SetCongestion selects a TCP congestion control by name.
func SetCongestion(c syscall.Conn, name string) error {
	return set(c, fmt.Sprintf("congestion control %q", name), func(fd descriptor) error { return setCongestion(fd, name) })
}

// IsBBR reports whether a congestion control is a version of BBR.
func IsBBR(congestion string) bool { return strings.HasPrefix(congestion, "bbr") }

// DeferBBR makes a listener's connections start on Reno if they would start on BBR
// by default, because Linux goes on pacing a socket that has once run BBR. If it
// reports true, each connection needs [SetCongestion] or [ResumeDefault].
func DeferBBR(listener syscall.Conn) bool {
	usual := sysctl(defaultCongestion)
	canResume := slices.Contains(strings.Fields(sysctl(allowedCongestion)), usual)
	return IsBBR(usual) && canResume && Congestion(listener) == usual && SetCongestion(listener, standIn) == nil
}

// ResumeDefault gives a connection the system's present default in place of the Reno
// of [DeferBBR]. One that took another congestion control from its route keeps that.
func ResumeDefault(c syscall.Conn) {
	if Congestion(c) == standIn {
		// A process that is out of descriptors cannot read the setting.
		_ = SetCongestion(c, cmp.Or(sysctl(defaultCongestion), "bbr")) // a route may have locked Reno
	}
}

// Congestion returns the name of c's TCP congestion control, or "".
func Congestion(c syscall.Conn) string {
	if path := TCPPath(c); path != nil {
		return path.Congestion
	}
	return ""
}
