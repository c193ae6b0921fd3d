package irtt

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

// A clientLine is a client's datagram line.
type clientLine struct {
	*line.Line
	writing sync.Mutex // a blocked write may have been left behind
}

func dialLine(ctx context.Context, dialer transport.Dialer) (*clientLine, error) {
	dialled, err := line.Dial(ctx, dialer, lineconn.Preset{})
	if err != nil {
		return nil, err
	}
	l := &clientLine{Line: dialled.Use(line.Options{FastPaths: true})}
	if l.MaxDatagram == 0 {
		l.Close()
		return nil, errors.New("irtt needs a datagram line, and this is a stream; transport.Datagrams declares one")
	}
	return l, l.Configure(line.Tuning{})
}

// send writes one datagram. A socket refuses a write in order to report the
// fate of an earlier one, so a failure earns a second try.
func (l *clientLine) send(packet []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.Write(packet, len(packet)); !transient(err) {
		return err
	}
	return l.Write(packet, len(packet))
}

// receive passes on each datagram and each transient error, until the line fails.
func (l *clientLine) receive(datagram func([]byte, time.Time), trouble func(error)) error {
	for reader := l.NewReader(readBatch * line.SlotSize); ; {
		messages, err := reader.Read()
		if transient(err) {
			trouble(err)
		} else if err != nil {
			return err
		}
		for _, m := range messages {
			for more := true; more; more = len(m.Data) > 0 {
				datagram(line.Cut(&m), m.Time)
			}
		}
	}
}

// localDrops returns nil if the line does not say.
func (l *clientLine) localDrops() *int64 {
	drops := l.Drops()
	if drops != nil {
		unsent, _ := l.SendLimits()
		*drops += unsent
	}
	return drops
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
