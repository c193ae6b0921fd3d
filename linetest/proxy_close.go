package linetest

import (
	"errors"
	"fmt"
	"io"
	"time"
)

// lateness lets a close cross the proxy before the other side acts.
const lateness = 100 * time.Millisecond

const swallowsEOF = "the proxy swallows EOF: when one direction's copy ends, it must call CloseWrite on the side that it wrote to"

type (
	halfCloser interface{ CloseWrite() error }
	lingerer   interface{ SetLinger(seconds int) error }
)

func passesHalfClose(r *streamRig) {
	r.eachWay(func(from, to *side) {
		half, ok := from.raw.(halfCloser)
		if !ok {
			r.unchecked(fmt.Sprintf("the client's line, a %T, has no CloseWrite method", from.raw))
		}
		request := from.content(1000)
		err := r.watch(
			func() error {
				if err := from.send(request); err != nil {
					return err
				}
				return half.CloseWrite()
			},
			func() error {
				if err := to.expect(request); err != nil {
					return err
				}
				return to.expectEOF()
			},
		)
		if errors.Is(err, errors.ErrUnsupported) {
			r.unchecked(fmt.Sprintf("the client's CloseWrite: %v", err))
		} else if err != nil {
			r.fail(fmt.Sprintf("the %s sent %d bytes and half-closed, and the %s read on to EOF", from.name, len(request), to.name), err, swallowsEOF)
		}

		r.pause(lateness)
		reply := to.content(64 << 10)
		r.step(fmt.Sprintf("the %s half-closed, and %v later the %s sent a reply and closed", from.name, lateness, to.name),
			"the proxy closes both directions at the first EOF: it must call CloseWrite, and wait for the other direction",
			func() error { return to.sendLast(reply) },
			func() error { return from.expect(reply) },
		)
		r.step(fmt.Sprintf("the %s half-closed, the %s replied and closed, and the %[1]s waited for EOF", from.name, to.name),
			swallowsEOF, from.expectEOF)
	})
}

func passesClose(r *streamRig) {
	r.eachWay(func(from, to *side) {
		// Most of this is still in the proxy's buffers when it sees the close.
		tail := from.content(1 << 20)
		r.step(fmt.Sprintf("the %s sent %d bytes and closed, and the %s began to read %v late", from.name, len(tail), to.name, 2*lateness),
			"the proxy closes before it has written all that it read, or resets the connection (SO_LINGER 0)",
			func() error { return from.sendLast(tail) },
			func() error { r.pause(2 * lateness); return to.expect(tail) },
		)
		r.step(fmt.Sprintf("the %s closed, and the %s waited for the end", from.name, to.name),
			swallowsEOF, to.awaitEnd)
	})
	r.eachWay(func(from, to *side) {
		if !from.resetOnClose() {
			r.tb.Logf("linetest: not checked: a reset by the client, whose line, a %T, has no SetLinger method", from.raw)
			return
		}
		r.step(fmt.Sprintf("the %s reset its connection, and the %s waited for the end", from.name, to.name),
			"the proxy passes on EOF but not an error: when a read fails, it must close both sides",
			func() error { return hangUp(from, to) })
	})

	r.connect() // while this is open, no other listener is given the target's port
	_ = r.ln.Close()
	r.step("the target stopped listening, and a new client waited for an error or the end",
		"the proxy leaves the client open when its own dial fails, or keeps trying",
		func() error {
			client, err := r.dial()
			if err != nil {
				return nil
			}
			go client.send(greeting(0))             //nolint:errcheck // it may be closed already
			_, _ = io.Copy(io.Discard, client.line) // the proxy may explain first
			return nil
		})
}

func serverSpeaksFirst(r *rig) {
	banner := []byte("220 the target is ready\r\n")
	ln := r.listen(func(target *side) { _ = target.send(banner) })
	defer ln.Close()
	r.startProxy(ln.Addr().String())
	r.step("a client connected, sent nothing, and waited for the target's banner, as in SMTP",
		"the proxy waits for the client's first bytes before it dials: to sniff a protocol, to send them with its own header, or because a QUIC stream opens only with them",
		func() error {
			client, err := r.dialStream()
			if err != nil {
				return err
			}
			return client.expect(banner)
		})
}

// sendLast sends content and closes.
func (s *side) sendLast(content []byte) error {
	defer s.close()
	if err := s.send(content); err != nil {
		return fmt.Errorf("at the %s, %w", s.name, err)
	}
	return nil
}

func (s *side) expectEOF() error {
	if err := s.readEnd(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("in place of EOF: %w", err)
	}
	return nil
}

const errSurplus = damageError("more bytes arrived than were sent")

// readEnd returns the error with which the stream ends.
func (s *side) readEnd() error {
	if _, err := io.ReadFull(s.line, make([]byte, 1)); err != nil {
		return err
	}
	return errSurplus
}

// awaitEnd waits for EOF or an error. A proxy may turn either into the other.
func (s *side) awaitEnd() error {
	if err := s.readEnd(); errors.Is(err, errSurplus) {
		return err
	}
	return nil
}

// resetOnClose makes close send a TCP reset, and reports whether it can.
func (s *side) resetOnClose() bool {
	conn, ok := s.raw.(lingerer)
	return ok && conn.SetLinger(0) == nil
}

// hangUp closes one side, and the other once it has seen that.
func hangUp(first, second *side) error {
	return together(
		func() error { first.close(); return nil },
		func() error { defer second.close(); return second.awaitEnd() },
	)
}
