package linetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// eachWay runs test from client to server, and on another line the other way.
func eachWay(test func(from, to *end) error) func(*trial) error {
	return func(tr *trial) error {
		for i, way := range []string{"client to server", "server to client"} {
			from, to, err := tr.open()
			if err != nil {
				return err
			}
			if i == 1 {
				from, to = to, from
			}
			if err := test(from, to); err != nil {
				return fmt.Errorf("%s: %w", way, err)
			}
			abortAll(from, to)
		}
		return nil
	}
}

// independent uses two lines at once, and then the second without the first.
func independent(carry func(from, to *end) error) func(*trial) error {
	return func(tr *trial) error {
		client1, server1, err := tr.open()
		if err != nil {
			return err
		}
		client2, server2, err := tr.open()
		if err != nil {
			return err
		}
		if err := together(
			func() error { return carry(client1, server1) },
			func() error { return carry(client2, server2) },
		); err != nil {
			return fmt.Errorf("with two lines in use: %w", err)
		}
		abortAll(client1, server1)
		if err := carry(server2, client2); err != nil {
			return fmt.Errorf("after another line was closed: %w", err)
		}
		return nil
	}
}

func closeFreesRead(e, _ *end) error {
	return closeFrees(e, func() error {
		_, err := e.line.Read(make([]byte, udp.SafePayload))
		if err == nil {
			return errors.New("a Read returned no error, though nothing was sent")
		}
		return nil
	})
}

// closeFreesWrite writes to a peer that does not read.
func closeFreesWrite(e, _ *end) error {
	// A line may buffer without limit, so the writer must not run free.
	size, burst := largestWrite, 4
	if lineconn.IsDatagram(e.line) {
		size, burst = max(min(maxDatagram(e.line), udp.SafePayload), 0), 64
	}
	b := make([]byte, size)
	return closeFrees(e, func() error {
		for sent, late := 0, 0; late < 100; sent++ {
			closed := e.closed.Load()
			if _, err := e.line.Write(b); err != nil {
				return nil
			}
			if closed {
				late++
				time.Sleep(settleTime)
			} else if sent%burst == 0 {
				time.Sleep(time.Millisecond)
			}
		}
		return errors.New("writes still succeed a second after Close")
	})
}

// closeFrees closes e while call is under way.
func closeFrees(e *end, call func() error) error {
	return together(
		func() error { return bounded(defaultPatience, call) },
		func() error {
			time.Sleep(settleTime)
			e.abort()
			return nil
		},
	)
}

func speedTest(tr *trial) error {
	client, server, err := tr.open()
	if err != nil {
		return err
	}
	client.closed.Store(true) // by the test
	server.closed.Store(true)
	s := new(speedtest.Server)
	defer s.Close()
	go s.ServeLine(context.Background(), server.line) //nolint:errcheck // the client is told
	config := speedtest.Config{Streams: 1, Bytes: 256 << 10, Interval: time.Millisecond}
	if lineconn.IsDatagram(client.line) {
		config.Bytes, config.Interval = 64<<10, 10*time.Millisecond
	}
	// Each interval asks a PathReporter for its figures, beside Read and Write.
	// No bound applies, since the contract allows any loss.
	_, _, err = (&Options{Config: config}).send(context.Background(), transport.Single(client.line))
	return err
}

// content returns the first n bytes that e sends.
func (e *end) content(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{e.seed}).Read(b)
	return b
}

// write makes one Write of b from scratch, which it then spoils, as the reuse of
// a buffer would.
func (e *end) write(b, scratch []byte) error {
	scratch = scratch[:copy(scratch, b)]
	n, err := e.line.Write(scratch)
	switch {
	case err != nil:
		return fmt.Errorf("a Write of %d bytes: %w", len(b), err)
	case n != len(b):
		return fmt.Errorf("a Write of %d bytes returned %d and no error", len(b), n)
	case !bytes.Equal(scratch, b):
		return errors.New("a Write changed the caller's buffer")
	}
	clear(scratch)
	return nil
}

// read makes one Read. Bytes that come with an error are returned with it.
func (e *end) read(b []byte) ([]byte, error) {
	n, err := e.line.Read(b)
	if n < 0 || n > len(b) {
		return nil, fmt.Errorf("a Read into %d bytes returned %d", len(b), n)
	}
	return b[:n], err
}
