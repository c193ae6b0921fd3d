package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/line"
)

var errCutShort = errors.New("a datagram shorter than its frame")

// A datagramReader reads a datagram line that one test has to itself.
type datagramReader struct {
	*Endpoint
	reader  *line.Reader
	pending []line.Message // read during the handshake, and not yet used
}

func (r *datagramReader) peek() (frame []byte, arrived time.Time, err error) {
	for len(r.pending) == 0 {
		if r.pending, err = r.reader.Read(); err != nil {
			return nil, arrived, err
		}
	}
	first := r.pending[0]
	return line.Cut(&first), first.Time, nil
}

func (r *datagramReader) skip() {
	if line.Cut(&r.pending[0]); len(r.pending[0].Data) == 0 {
		r.pending = r.pending[1:]
	}
}

func (r *datagramReader) giveWay(pump func() error) error {
	r.reader.Unread(r.pending)
	return pump()
}

func (r *datagramReader) pump() (err error) {
	r.reader = cmp.Or(r.flows.batchReader, r.reader)
	for messages := r.pending; err == nil; messages, err = r.reader.Read() {
		for len(messages) > 0 {
			n := 1
			for n < len(messages) && messages[n].Time == messages[0].Time { //nolint:staticcheck // only copies of one reading count
				n++
			}
			r.datagrams(messages[:n]...)
			messages = messages[n:]
		}
	}
	return err
}

// datagrams takes messages that arrived at one time, and empties them. What is not a
// valid frame of this test is counted and dropped.
func (e *Endpoint) datagrams(messages ...line.Message) {
	e.beginInput(messages[0].Time)
	size := 0
	for i := range messages {
		m := &messages[i]
		if size += len(m.Data); e.flows.receiver != nil {
			e.flows.receiver.NoteMessage(m)
		}
		for more := true; more; more = len(m.Data) > 0 {
			if datagram := line.Cut(m); e.datagram(datagram, m) != nil {
				e.in.strays++
				e.in.strayBytes += len(datagram)
			}
		}
	}
	e.endInput(size)
}

// datagram also takes off rest any datagrams that continue its run.
func (e *Endpoint) datagram(b []byte, rest *line.Message) error {
	framing := e.state.agreement.Framing
	other, err := framing.Parse(b, &e.in.frame)
	if err != nil {
		return err
	}
	if other > 0 {
		return e.control(b)
	}
	header := framing.HeaderSize()
	size := header + e.in.frame.Length
	if size > len(b) {
		return errCutShort
	}
	if err := e.beginData(); err != nil {
		return err
	}
	if e.flows.receiver.Body(b[header:size]); rest.Segment == size {
		rest.Data = rest.Data[e.flows.receiver.Run(b, rest.Data):]
	}
	return nil
}

// Held is [line.Follower.Held]. It tells the receiver of the first data from a new address.
func (e *Endpoint) Held(datagram []byte) (proven func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var f flow.Frame
	receiver := e.flows.receiver
	if other, err := e.state.agreement.Framing.Parse(datagram, &f); err != nil || other > 0 || f.Warmup || receiver == nil {
		return nil
	}
	confirm := receiver.Await(e.env.Group.Clock.Now())
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		confirm()
	}
}
