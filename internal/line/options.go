package line

import (
	"errors"
	"fmt"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/splice"
)

// UDPSocketBuffer rides out a scheduling delay of some milliseconds at ten gigabits.
// The system's default is a twentieth of it.
const UDPSocketBuffer = 4 << 20

// Tuning is what a test asks of its line. A field left zero asks nothing.
type Tuning struct {
	Congestion   string
	SocketBuffer int
	TOS          byte
	NoFastPaths  bool
	// Nagle and KernelRate, in bits per second, are for TCP.
	Nagle      bool
	KernelRate uint64
	// Brief is set if all that the line carries fits in any congestion control's first window.
	Brief bool
}

// An OptionError reports a socket option that could not be applied.
type OptionError struct {
	// Option is DSCP, or else the name of a field of [Tuning].
	Option string
	Err    error
}

func (e *OptionError) Error() string { return e.Err.Error() }
func (e *OptionError) Unwrap() error { return e.Err }

// Configure applies a test's options to the kernel socket under the line, and
// chooses its fast paths. The error is an [*OptionError]. If it sets Fast, the reader
// must release that.
func (l *Line) Configure(t Tuning) error {
	if t == (Tuning{NoFastPaths: true, Brief: true}) {
		l.Batches = false
		return nil
	}
	if l.udp != nil && l.shared == nil && t.SocketBuffer == 0 {
		growBuffers(l.udp)
	}
	if l.deferred && t.Congestion == "" {
		sock.ResumeDefault(l.socket)
	}
	// Linux goes on pacing a socket that has once run BBR.
	paced := !t.NoFastPaths && (t.KernelRate != 0 || sock.IsBBR(t.Congestion) || sock.IsBBR(sock.Congestion(l.socket)))
	for _, option := range []struct {
		name   string
		wanted bool
		apply  func() error
	}{
		{"Congestion", t.Congestion != "", func() error { return sock.SetCongestion(l.socket, t.Congestion) }},
		{"SocketBuffer", t.SocketBuffer != 0, func() error { return l.setBuffers(t.SocketBuffer) }},
		{"DSCP", t.TOS != 0, func() error { return l.setTOS(t.TOS) }},
		{"Nagle", t.Nagle && l.socket != nil, func() error { return sock.SetNagle(l.socket) }},
		{"KernelRate", t.KernelRate != 0, func() error { return sock.SetPacingRate(l.socket, t.KernelRate) }},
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
	if l.Batches = l.Batches && !t.NoFastPaths; l.Batches && l.MaxDatagram == 0 {
		l.Fast = splice.New(l.conn, splice.Options{KeepBuffer: t.SocketBuffer != 0, Paced: paced})
		if l.Batches = l.Fast != nil; l.Batches {
			l.Gather = l.Fast.WriteBuffers
		} else if g, ok := l.conn.(lineconn.Gatherer); ok {
			l.Gather = func(pieces [][]byte) error { return g.Gather(pieces...) }
		}
	}
	return nil
}

// growBuffers leaves sizes that a caller has set.
func growBuffers(socket *udp.Conn) {
	if !sock.BuffersSet(socket) {
		sock.GrowBuffers(socket, UDPSocketBuffer)
	}
}

// setBuffers only ever grows a shared socket's: other tests depend on them.
func (l *Line) setBuffers(size int) error {
	if l.shared == nil {
		return sock.SetBuffers(l.socket, size, size)
	}
	if got := sock.GrowBuffers(l.socket, size); got < size {
		return fmt.Errorf("socket buffers of %d bytes: the system allows the UDP socket only %d", size, got)
	}
	return nil
}

func (l *Line) setTOS(tos byte) error {
	if l.shared == nil {
		return sock.SetTOS(l.socket, tos)
	}
	return l.udpWriter.SetTOS(tos)
}
