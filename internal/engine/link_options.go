package engine

import (
	"errors"
	"fmt"
	"strings"

	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/sock"
)

// An OptionError reports a socket option that could not be applied.
type OptionError struct {
	// Option is the name of the field in [extension.Options].
	Option string
	Err    error
}

func (e *OptionError) Error() string { return e.Err.Error() }
func (e *OptionError) Unwrap() error { return e.Err }

// Configure applies a test's socket options to the kernel socket under the line.
// Those that shape sending apply only if this end sends DATA or probes.
func (l *Link) Configure(o extension.Options, sends bool) error {
	if l.udp != nil && l.line != nil && o.SocketBuffer == 0 && !sock.BuffersSet(l.socket) {
		sock.GrowBuffers(l.socket, udpSocketBuffer)
	}
	if sends && l.MaxDatagram == 0 {
		path := sock.TCPPath(l.socket)
		l.paced = IsBBR(o.Congestion) || path != nil && IsBBR(path.Congestion)
	}
	for _, option := range []struct {
		name   string
		wanted bool
		apply  func() error
	}{
		{"Congestion", o.Congestion != "" && sends, func() error { return sock.SetCongestion(l.socket, o.Congestion) }},
		{"SocketBuffer", o.SocketBuffer != 0, func() error { return l.setBuffers(o.SocketBuffer) }},
		{"DSCP", o.DSCP != 0 && (sends || o.Probe), func() error { return l.setTOS(byte(o.DSCP << 2)) }},
	} {
		if !option.wanted {
			continue
		}
		if l.socket == nil {
			return &OptionError{option.name, fmt.Errorf("%s needs a kernel socket under the line: %w", option.name, errors.ErrUnsupported)}
		}
		if err := option.apply(); err != nil {
			return &OptionError{option.name, err}
		}
	}
	return nil
}

// IsBBR reports whether a congestion control is a version of BBR.
func IsBBR(congestion string) bool { return strings.HasPrefix(congestion, "bbr") }

// setBuffers only ever grows a shared socket's: other tests depend on them.
func (l *Link) setBuffers(size int) error {
	if l.line != nil {
		return sock.SetBuffers(l.socket, size, size)
	}
	if got := sock.GrowBuffers(l.socket, size); got < size {
		return fmt.Errorf("socket buffers of %d bytes: the system allows the UDP socket only %d", size, got)
	}
	return nil
}

func (l *Link) setTOS(tos byte) error {
	if l.line != nil {
		return sock.SetTOS(l.socket, tos)
	}
	return l.udpSend.SetTOS(tos)
}
