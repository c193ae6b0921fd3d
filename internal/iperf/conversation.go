package iperf

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

// lastWordWait is how long a state that ends a test has to be written, and then to be taken.
const lastWordWait = time.Second

// A conversation is a control connection. Each step returns when its context ends, and
// leaves the connection open so that the peer can be told.
type conversation struct {
	line *line.Line
	// next is a read of a state that has begun. writing is set if a write may not have ended.
	next    <-chan step[State]
	writing bool
}

// A step is the outcome of a read or a write.
type step[T any] struct {
	value T
	err   error
}

func begin[T any](l *line.Line, f func() (T, error)) <-chan step[T] {
	ended := make(chan step[T], 1)
	l.Go(func() {
		value, err := f()
		ended <- step[T]{value, explainBreak(err)}
	})
	return ended
}

func await[T any](ctx context.Context, ended <-chan step[T]) (value T, err error) {
	select {
	case s := <-ended:
		return s.value, s.err
	case <-ctx.Done():
		return value, measure.Ended(ctx)
	}
}

func explainBreak(err error) error {
	switch {
	case err == nil, errors.As(err, new(*measure.Failure)):
		return err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return measure.ProtocolError.Errorf("the control connection closed early: %w", io.ErrUnexpectedEOF)
	}
	return fmt.Errorf("the control connection failed: %w", err)
}

func (c *conversation) write(ctx context.Context, b []byte) error {
	c.writing = true
	_, err := await(ctx, begin(c.line, func() (any, error) { return nil, c.line.Write(b, len(b)) }))
	c.writing = err != nil
	return err
}

func (s State) bytes() []byte { return []byte{byte(s)} }

// message returns v as the protocol frames it.
func message(v any) []byte {
	text, _ := json.Marshal(v) // each is a struct of finite numbers and text
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)
}

// listen returns what gives the peer's next state. Set next to nil on taking it.
func (c *conversation) listen() <-chan step[State] {
	if c.next == nil {
		c.next = begin(c.line, func() (State, error) { return readState(c.line) })
	}
	return c.next
}

// readState returns one that ends the test as an error.
func readState(r io.Reader) (State, error) {
	var state State
	if err := binary.Read(r, binary.BigEndian, &state); err != nil {
		return 0, err
	}
	ended := &StateError{State: state}
	switch state {
	case ServerError:
		var numbers struct{ Iperf, System int32 }
		if err := binary.Read(r, binary.BigEndian, &numbers); err != nil {
			return 0, err
		}
		ended.Number = Number(numbers.Iperf)
		return state, ended.failure()
	case Busy, ServerTerminate, ClientTerminate:
		return state, ended.failure()
	}
	return state, nil
}

// expect waits for states in turn.
func (c *conversation) expect(ctx context.Context, states ...State) error {
	for _, want := range states {
		s := c.take(ctx)
		if s.err != nil || s.value != want {
			return outOfTurn(s)
		}
	}
	return nil
}

// take waits for the peer's next state.
func (c *conversation) take(ctx context.Context) step[State] {
	select {
	case s := <-c.listen():
		c.next = nil
		return s
	case <-ctx.Done():
		return step[State]{err: measure.Ended(ctx)}
	}
}

// outOfTurn returns the error of a state that was not due.
func outOfTurn(s step[State]) error {
	return cmp.Or(s.err, measure.ProtocolError.Errorf("the peer does not keep to iperf3's protocol: it sent state %d out of turn", s.value))
}

func (c *conversation) read(ctx context.Context, limit int) ([]byte, error) {
	return await(ctx, begin(c.line, func() ([]byte, error) { return readMessage(c.line, limit) }))
}

// readMessage takes memory only for what has arrived.
func readMessage(r io.Reader, limit int) ([]byte, error) {
	var first [1]byte
	if _, err := io.ReadFull(r, first[:]); err != nil {
		return nil, err
	}
	r = io.MultiReader(bytes.NewReader(first[:]), r)
	if state := State(first[0]); state < 0 || state == ServerTerminate || state == ClientTerminate { // no length is so large
		s, err := readState(r)
		return nil, outOfTurn(step[State]{s, err})
	}
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if int64(length) > int64(limit) {
		return nil, numberedError{measure.ProtocolError.Errorf("the peer does not keep to iperf3's protocol: it announced a message of %d bytes, where the limit is %d", length, limit), errBadParams}
	}
	text, err := io.ReadAll(io.LimitReader(r, int64(length)))
	if err == nil && len(text) < int(length) {
		err = io.ErrUnexpectedEOF
	}
	return text, err
}

// abort writes a last word, unless that would follow half of a message.
func (c *conversation) abort(word []byte) (written bool) {
	ctx, cancel := context.WithTimeout(context.Background(), lastWordWait)
	defer cancel()
	return !c.writing && c.write(ctx, word) == nil
}

// linger waits a moment for the peer to finish. Closing with input unread would reset the
// connection, and the peer might lose what it has yet to read.
func (c *conversation) linger(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastWordWait)
	defer cancel()
	for {
		if s := c.take(ctx); s.err != nil || s.value == done {
			return
		}
	}
}
