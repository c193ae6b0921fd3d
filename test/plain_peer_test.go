package test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

// plainNetwork holds the addresses of netsim's clients.
var plainNetwork = []netip.Prefix{netip.MustParsePrefix("198.18.0.0/16")}

type plainFrame struct {
	frame.Header
	body []byte
}

func (f plainFrame) String() string { return fmt.Sprintf("%+v %x", f.Header, f.body) }

func (f plainFrame) report() frame.ReportBody {
	report, _ := frame.DecodeBody[frame.ReportBody](f.body)
	return report
}

// A plainLine is a scripted peer's end of a line, in virtual time.
type plainLine struct {
	net.Conn
	incoming chan plainFrame
	seen     []plainFrame // all that next has returned
}

func plainOpen(t *testing.T, conn net.Conn) *plainLine {
	l := &plainLine{Conn: conn, incoming: make(chan plainFrame, 4096)}
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		defer close(l.incoming)
		for {
			var from io.Reader = conn
			if _, ok := conn.(transport.DatagramLine); ok {
				datagram := make([]byte, 1<<16)
				n, _ := conn.Read(datagram)
				from = bytes.NewReader(datagram[:n])
			}
			var f plainFrame
			header := make([]byte, frame.HeaderSize)
			if _, err := io.ReadFull(from, header); err != nil {
				return
			}
			if err := f.Decode(header); err != nil || f.Type != frame.Hello && f.Flags&frame.Extended != 0 {
				t.Errorf("a plain peer got %v: %v", f, err)
				return
			}
			f.body = make([]byte, f.Length)
			if _, err := io.ReadFull(from, f.body); err != nil {
				return
			}
			l.incoming <- f
		}
	}()
	return l
}

func plainDial(t *testing.T, d transport.Dialer) *plainLine {
	return plainOpen(t, must(d.Dial(t.Context())).(net.Conn))
}

func (l *plainLine) send(frames ...plainFrame) {
	for _, f := range frames {
		_, _ = l.Write(f.Frame(f.body)) // the other end may rightly have closed
	}
}

// next returns the zero frame after the line's end, or two minutes of silence.
func (l *plainLine) next() (f plainFrame) {
	select {
	case f = <-l.incoming:
	case <-time.After(2 * time.Minute):
	}
	if f.Type != 0 {
		l.seen = append(l.seen, f)
	}
	return f
}

func (l *plainLine) until(t frame.Type) plainFrame {
	for {
		if f := l.next(); f.Type == t || f.Type == 0 {
			return f
		}
	}
}

// all returns every frame that the line ever carries to this end.
func (l *plainLine) all() []plainFrame {
	l.until(0)
	return l.seen
}

// plainServe runs our server for a scripted client.
func plainServe(t *testing.T, s *speedtest.Server, mode speedtest.Mode) transport.Dialer {
	if mode == speedtest.UDP {
		return servePackets(t, s, symmetric(netsim.Link{}))
	}
	return serveStreams(t, s, symmetric(netsim.Link{}))
}

// plainServer runs our client against a script, which gets each line after its
// first HELLO.
func plainServer(t *testing.T, config speedtest.Config, link netsim.Link, script func(*plainLine, plainFrame)) (*speedtest.Result, error) {
	t.Helper()
	listen := symmetric(link).Listen
	if config.Mode == speedtest.UDP {
		listen = symmetric(link).ListenDatagrams
	}
	ln, dialer := listen()
	var scripts sync.WaitGroup
	defer scripts.Wait()
	defer ln.Close()
	scripts.Go(func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			line := plainOpen(t, conn)
			scripts.Go(func() { script(line, line.next()) })
		}
	})
	defer synctest.Wait()
	return attempt(t.Context(), t, config, dialer)
}

// A plainTest makes the frames of a test of ten 100-byte frames in one second.
// It holds the HELLO's flags.
type plainTest frame.Flags

func plainTestOf(mode speedtest.Mode, direction frame.Flags) plainTest {
	if mode == speedtest.UDP {
		return plainTest(frame.UDPMode | direction)
	}
	return plainTest(frame.TCPMode | direction)
}

func plainConfig(mode speedtest.Mode, direction speedtest.Direction) speedtest.Config {
	return speedtest.Config{Mode: mode, Direction: direction, Duration: time.Second, PayloadSize: 100, Rate: 8000}
}

func (p plainTest) frame(t frame.Type, sequence, aux1, aux2 uint64, body []byte) plainFrame {
	return plainFrame{frame.Header{Type: t, Flags: frame.Flags(p), Length: len(body), Sequence: sequence, Aux1: aux1, Aux2: aux2}, body}
}

func (p plainTest) hello() plainFrame {
	return p.frame(frame.Hello, 1, 1000, 8000, frame.EncodeBody(frame.HelloBody{DurationMillis: 1000, IntervalMillis: 1000, PayloadSize: 100, Rate: 8000, Streams: 1}))
}

func (p plainTest) ack() plainFrame { return p.frame(frame.Ack, 0, 1000, 8000, nil) }

func (p plainTest) data(sequences ...uint64) (frames []plainFrame) {
	for _, sequence := range sequences {
		frames = append(frames, p.frame(frame.Data, sequence, 0, 0, make([]byte, 100)))
	}
	return frames
}

func (p plainTest) end(frames uint64) plainFrame {
	return p.frame(frame.End, frames, 100*frames, frames, nil)
}

// report is the receiver's for an upload, and the sender's for a download.
func (p plainTest) report(r frame.ReportBody) plainFrame {
	role := frame.SenderReport
	if frame.Flags(p)&frame.Upload != 0 {
		role = frame.ReceiverReport
	}
	r.DurationMicros = 1e6
	return (p | plainTest(role)).frame(frame.Report, r.Packets, r.Bytes, r.Lost, frame.EncodeBody(r))
}

// plainError is the ERROR of a server that knows of no test.
var plainError = plainTest(frame.TCPMode).frame(frame.Error, 0, 0, 0, nil)

// A plain server sends as soon as it has accepted a line, and closes it when it has done.
func TestAPlainDownloadMayEndBeforeItsOtherLinesAreReady(t *testing.T) {
	virtual(t, "download", func(t *testing.T) {
		dialer := serveStreams(t, new(speedtest.Server), symmetric(netsim.Link{Delay: time.Millisecond}))
		var dialled atomic.Int64
		slow := transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			if dialled.Add(1) == 2 {
				time.Sleep(5 * time.Second)
			}
			return dialer.Dial(ctx)
		})
		succeed(t, speedtest.Config{Plain: true, Direction: speedtest.Download, Streams: 2, Duration: 200 * time.Millisecond, Rate: 10 * mbit}, slow)
	})
}
