package sock

import (
	"fmt"
	"strings"
	"syscall"
)

// SetCongestion selects a TCP congestion control by name.
func SetCongestion(c syscall.Conn, name string) error {
	return set(c, fmt.Sprintf("congestion control %q", name), func(fd descriptor) error { return setCongestion(fd, name) })
}

// IsBBR reports whether a congestion control is a version of BBR.
func IsBBR(congestion string) bool { return strings.HasPrefix(congestion, "bbr") }
