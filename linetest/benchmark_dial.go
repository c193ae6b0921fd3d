package linetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// helloRetry is the wait before a datagram that drew no reply is sent again.
const helloRetry = 250 * time.Millisecond

// BenchmarkDial opens b.N lines, one after another. On each it sends a greeting,
// reads the server's reply and closes, since a proxy's dial can succeed before
// anything is connected. Call it once, in place of a loop.
//
// Beside the total it reports the parts: dial-ns/op, reply-ns/op and close-ns/op.
// Allocations include those of the server in taking a line. An error or a stall
// of 5 s fails the benchmark.
func BenchmarkDial(b *testing.B, d transport.Dialer) {
	b.Helper()
	b.ReportAllocs()
	b.ResetTimer()
	spent, err := timeDials(b.Context(), d, b.N)
	b.StopTimer()
	if err != nil {
		b.Fatalf("linetest: %v", err)
	}
	for step, name := range stepNames {
		b.ReportMetric(float64(spent[step])/float64(b.N), name+"-ns/op")
	}
}

// The steps of one visit to the server.
const (
	dialling = iota
	replying
	closing
	steps
)

var stepNames = [steps]string{"dial", "reply", "close"}

// A visitor opens, greets on and closes one line at a time.
type visitor struct {
	dialer       transport.Dialer
	hello, reply []byte
	spent        [steps]time.Duration
	// done counts the steps of all visits.
	done atomic.Int64
	line atomic.Pointer[transport.Line]
}

// timeDials returns the time that n visits spent in each step. They run on a
// goroutine of their own, which a stall leaves behind.
func timeDials(ctx context.Context, d transport.Dialer, n int) (spent [steps]time.Duration, err error) {
	// The server answers this with a challenge, and keeps no state for it.
	hello := frame.Header{Type: frame.Hello, Flags: frame.Extended | frame.UDPMode | frame.Upload, Aux1: extension.Magic, Aux2: 1}
	v := &visitor{dialer: lineconn.DialerOf(d), hello: hello.Frame(frame.EncodeBody(frame.HelloBody{})), reply: make([]byte, udp.SafePayload)}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < n && err == nil; i++ {
			err = v.visit(ctx)
		}
		ended <- err
	}()
	for err == nil {
		seen := v.done.Load()
		select {
		case err = <-ended:
			if err == nil {
				return v.spent, nil
			}
		case <-time.After(defaultPatience):
			if v.done.Load() == seen {
				err = fmt.Errorf("the tunnel stalled for %v", defaultPatience)
			}
		}
	}
	done := v.done.Load()
	if line := v.line.Swap(nil); line != nil {
		go abort(*line)
	}
	return spent, fmt.Errorf("%s of line %d: %w", stepNames[done%steps], done/steps+1, err)
}

func (v *visitor) visit(ctx context.Context) error {
	ctx, release := context.WithCancel(ctx)
	defer release()
	last := time.Now()
	finish := func(step int) {
		now := time.Now()
		v.spent[step] += now.Sub(last)
		last = now
		v.done.Add(1)
	}
	line, err := v.dialer.Dial(ctx)
	if err != nil {
		return err
	}
	if ctx.Err() != nil { // it came after the stall
		abort(line)
		return ctx.Err()
	}
	v.line.Store(&line)
	finish(dialling)
	if err := v.greet(line); err != nil {
		return err
	}
	finish(replying)
	v.line.Store(nil)
	// The server may have closed first, which some lines report as an error.
	_ = line.Close()
	finish(closing)
	return nil
}

func (v *visitor) greet(line transport.Line) error {
	if _, err := line.Write(v.hello); err != nil {
		return err
	}
	var h frame.Header
	var err error
	if lineconn.IsDatagram(line) {
		err = v.readDatagram(line, &h)
	} else {
		err = v.readFrame(line, &h)
	}
	if err == nil && h.Type != frame.Challenge {
		err = fmt.Errorf("the reply is %v, which is not this package's server's", h.Type)
	}
	return err
}

// readFrame takes the body too, since unread input turns a close into a reset.
func (v *visitor) readFrame(line transport.Line, h *frame.Header) error {
	if _, err := io.ReadFull(line, v.reply[:frame.HeaderSize]); err != nil {
		return err
	}
	if err := h.Decode(v.reply); err != nil {
		return err
	}
	if h.Length > len(v.reply) {
		return errors.New("the reply is too long to be the server's")
	}
	_, err := io.ReadFull(line, v.reply[:h.Length])
	return err
}

func (v *visitor) readDatagram(line transport.Line, h *frame.Header) error {
	answered := make(chan struct{})
	defer close(answered)
	defer time.AfterFunc(helloRetry, func() { v.repeatHello(line, answered) }).Stop()
	n, err := line.Read(v.reply)
	if err != nil {
		return err
	}
	_, err = h.DecodeDatagram(v.reply[:n])
	return err
}

func (v *visitor) repeatHello(line transport.Line, answered <-chan struct{}) {
	for {
		if _, err := line.Write(v.hello); err != nil {
			return
		}
		select {
		case <-answered:
			return
		case <-time.After(helloRetry):
		}
	}
}
