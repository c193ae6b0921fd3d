package linetest

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/speedtest/speedtest/frame"
)

const (
	// largestWrite is the most that a test hands to a line at once.
	largestWrite = frame.HeaderSize + 256<<10
	streamLength = 1 << 20
)

// Sizes are taken in turn. They straddle the limits that framing layers have.
var (
	writeSizes = []int{1, frame.HeaderSize, 1500, 16<<10 + 1, 7, 64 << 10, largestWrite}
	readSizes  = []int{1, 512, 3, largestWrite, 4096, 64<<10 - 1}
)

func carryBytes(from, to *end) error {
	content := from.content(streamLength)
	return together(
		func() error { return from.send(content) },
		func() error { return to.expect(content) },
	)
}

func (e *end) send(content []byte) error {
	scratch := make([]byte, min(len(content), largestWrite))
	for i := 0; len(content) > 0; i++ {
		size := min(writeSizes[i%len(writeSizes)], len(content))
		if err := e.write(content[:size], scratch); err != nil {
			return err
		}
		content = content[size:]
	}
	return nil
}

func (e *end) expect(content []byte) error {
	// bufio gives up on a reader after as many.
	const maxEmptyReads = 100
	buf := make([]byte, min(len(content), largestWrite))
	for i, at, empty := 0, 0, 0; at < len(content); i++ {
		got, err := e.read(buf[:min(readSizes[i%len(readSizes)], len(content)-at)])
		if want := content[at : at+len(got)]; !bytes.Equal(got, want) {
			for ; got[0] == want[0]; got, want = got[1:], want[1:] {
				at++
			}
			return wrongByte(at, got[0], want[0])
		}
		if empty++; len(got) > 0 {
			empty = 0
		} else if err == nil && empty == maxEmptyReads {
			err = io.ErrNoProgress
		}
		if at += len(got); err != nil && at < len(content) {
			return fmt.Errorf("a Read after %d of %d bytes: %w", at, len(content), err)
		}
	}
	return nil
}

func pingPong(tr *trial) error {
	from, to, err := tr.open()
	if err != nil {
		return err
	}
	for message := range slices.Chunk(from.content(8*frame.HeaderSize), frame.HeaderSize) {
		if err := together(
			func() error { return from.write(message, make([]byte, len(message))) },
			func() error { return to.expect(message) },
		); err != nil {
			return err
		}
		from, to = to, from
	}
	return nil
}

func duplex(tr *trial) error {
	client, server, err := tr.open()
	if err != nil {
		return err
	}
	up, down := client.content(streamLength), server.content(streamLength)
	// By then both readers are blocked, with any lock that they take.
	sendLater := func(e *end, content []byte) error {
		time.Sleep(settleTime)
		return e.send(content)
	}
	return together(
		func() error { return server.expect(up) },
		func() error { return client.expect(down) },
		func() error { return sendLater(client, up) },
		func() error { return sendLater(server, down) },
	)
}

func writeThenClose(from, to *end) error {
	content := from.content(64 << 10)
	return together(
		func() error {
			defer from.abort()
			return from.send(content)
		},
		func() error {
			defer to.abort() // the other Close may be waiting for an answer
			return to.expect(content)
		},
	)
}

// A damageError says that what arrived is not what was sent.
type damageError string

func (e damageError) Error() string { return string(e) }

func wrongByte(at int, got, want byte) error {
	return damageError(fmt.Sprintf("byte %d is %#02x, but %#02x was written", at, got, want))
}
