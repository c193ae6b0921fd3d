package irtt

import (
	"context"
	"errors"
	"net/netip"
	"sync"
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

func dialLine(ctx context.Context, dialer transport.Dialer, addr netip.AddrPort, fastPaths bool) (*clientLine, error) {
	dialled, err := line.Dial(ctx, dialer, lineconn.Preset{Addr: addr})
	if err != nil {
		return nil, err
	}
	l := &clientLine{Line: dialled.Use(line.Options{FastPaths: fastPaths})}
	if l.MaxDatagram == 0 {
		l.Close()
		return nil, errors.New("irtt needs a datagram line, and this is a stream; transport.Datagrams declares one")
	}
	return l, l.Configure(line.Tuning{})
}

// send writes one datagram.
func (l *clientLine) send(packet []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.Write(packet, len(packet))
}

// receive passes on each datagram, until the line fails.
func (l *clientLine) receive(datagram func([]byte, time.Time)) error {
	for reader := l.NewReader(readBatch * line.SlotSize); ; {
		messages, err := reader.Read()
		if err != nil {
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

// inBackground calls f on another goroutine, so that a line which blocks cannot
// hold up the caller. The channel gets f's result.
func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
