package irtt

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// A clientLine moves a client's datagrams, with the kernel's timestamps if the
// line is a bare UDP socket.
type clientLine struct {
	net.Conn
	kernel  *udp.Conn    // nil for any other line
	writer  *udp.Writer  // kernel's
	socket  syscall.Conn // nil if there is none under the line
	maxSize int
	writing sync.Mutex // a blocked write may have been left behind
}

func dialLine(ctx context.Context, dialer transport.Dialer) (*clientLine, error) {
	line, err := dialer.Dial(ctx)
	if err != nil {
		return nil, err
	}
	if !lineconn.IsDatagram(line) {
		line.Close()
		return nil, errors.New("irtt needs a datagram line, and this is a stream; transport.Datagrams declares one")
	}
	line = udp.Claim(dialer, line)
	l := &clientLine{Conn: lineconn.Of(line), kernel: udp.Adopt(line, udp.Options{}), socket: sock.Find(line), maxSize: maxDatagram}
	if l.kernel != nil {
		sock.GrowBuffers(l.kernel, socketBuffer)
		l.socket, l.writer = l.kernel, l.kernel.NewWriter(udp.Peer{})
	} else if line, ok := line.(transport.DatagramLine); ok {
		l.maxSize = line.MaxDatagramSize()
	}
	return l, nil
}

func (l *clientLine) setTOS(tos byte) error {
	if l.socket == nil {
		return fmt.Errorf("DSCP needs a kernel socket under the line: %w", errors.ErrUnsupported)
	}
	return sock.SetTOS(l.socket, tos)
}

// send writes one datagram. A socket refuses a write in order to report the
// fate of an earlier one, so a failure earns a second try.
func (l *clientLine) send(packet []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.write(packet); !transient(err) {
		return err
	}
	return l.write(packet)
}

func (l *clientLine) write(packet []byte) error {
	if l.writer != nil {
		return l.writer.Write(packet, len(packet))
	}
	_, err := l.Write(packet)
	return err
}

// receive passes on each datagram and each transient error, until the line fails.
func (l *clientLine) receive(datagram func([]byte, time.Time), trouble func(error)) error {
	// A reply may be longer than was agreed, and its MAC covers all of it.
	const slotSize = 1 << 16
	var read func() error
	if l.kernel != nil {
		reader := l.kernel.NewReader(readBatch, slotSize)
		read = func() error {
			messages, err := reader.Read()
			for _, m := range messages {
				datagram(m.Data, m.Time)
			}
			return err
		}
	} else {
		buffer := make([]byte, slotSize)
		read = func() error {
			n, err := l.Read(buffer)
			if err == nil {
				datagram(buffer[:n], time.Now())
			}
			return err
		}
	}
	for {
		if err := read(); transient(err) {
			trouble(err)
		} else if err != nil {
			return err
		}
	}
}

// localDrops returns nil if the line does not say.
func (l *clientLine) localDrops() *int64 {
	if l.kernel != nil {
		if n, ok := l.kernel.Drops(); ok {
			return new(n + l.writer.Dropped())
		}
	}
	return nil
}

// transient reports whether err is about one datagram or the route, and leaves
// the socket usable. Every error number from a UDP socket is of that kind, on
// any platform: package net reports a closed socket or a deadline without one.
func transient(err error) bool {
	if err == nil {
		return false
	}
	op, isOp := errors.AsType[*net.OpError](err)
	_, isErrno := errors.AsType[syscall.Errno](err)
	return isErrno && isOp && (op.Net == "udp" || op.Net == "udp4" || op.Net == "udp6")
}

// inBackground calls f on another goroutine, so that a line which blocks cannot
// hold up the caller. The channel gets f's result.
func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
