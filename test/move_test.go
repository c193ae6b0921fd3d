package test

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func TestATestFollowsItsClient(t *testing.T) {
	for _, newHost := range []bool{false, true} {
		eachWay(t, func(t *testing.T, direction speedtest.Direction) {
			var tests collected[*speedtest.Result]
			path, config := symmetric(netsim.Link{Delay: 25 * ms}), thousandASecond(direction, 4*time.Second)
			config.Streams, config.Latency = 3, true
			config.OnStart = func() {
				time.AfterFunc(1100*ms, func() { path.Rebind(newHost) })
				time.AfterFunc(2100*ms, func() { path.Rebind(newHost) })
			}
			res := succeed(t, config, servePackets(t, &speedtest.Server{OnTest: tests.add}, path))
			flow := only(res)
			// A download is lost until the client has noticed, and has been challenged.
			if direction == speedtest.Upload && flow.Receiver.Lost != 0 || flow.LongestStall.Length > 400*ms || res.Latency.Loaded.Moves != 2 {
				t.Errorf("%d were lost, with a stall of %+v; probes: %+v", flow.Receiver.Lost, flow.LongestStall, res.Latency.Loaded)
			}
			for _, res := range append(tests.take(), res) {
				if !res.Success || slices.ContainsFunc(res.Streams, func(s speedtest.Stream) bool { return s.Moves != 2 }) ||
					!strings.Contains(finding(res, speedtest.FindingClientMoved), "2 times") {
					t.Errorf("streams %+v, with %v", res.Streams, res.Findings)
				}
			}
		})
	}
}

func TestAMoveShiftsNothingBetweenAnUploadsIntervals(t *testing.T) {
	virtual(t, "600 ms", func(t *testing.T) {
		path, config := symmetric(netsim.Link{Delay: 300 * ms}), thousandASecond(speedtest.Upload, 4*time.Second)
		config.OnStart = func() { time.AfterFunc(1700*ms, func() { path.Rebind(false) }) }
		for _, interval := range succeed(t, config, servePackets(t, new(speedtest.Server), path)).Upload.Intervals {
			if interval.Packets != 1000 {
				t.Errorf("the interval from %v has %d packets", interval.Start, interval.Packets)
			}
		}
	})
}

// Someone who sees all that the client sends repeats it from an address of their own,
// forges more, and answers the server's challenges as well as they can.
func TestAnObserverCanNeitherRedirectNorEndATest(t *testing.T) {
	virtual(t, "bidirectional", func(t *testing.T) {
		seen := make(chan []byte, 100_000)
		path := must(netsim.New(netsim.Config{Down: netsim.Link{Delay: 5 * ms}, Up: netsim.Link{Delay: 5 * ms, Observe: func(e netsim.Event) {
			if e.Line == 1 {
				seen <- bytes.Clone(e.Data)
			}
		}}}))
		dialer := servePackets(t, new(speedtest.Server), path)
		observer := must(dialer.Dial(t.Context()))
		var sent, drawn, challenges int
		inbox := make(chan []byte)
		go func() {
			defer close(inbox)
			for buf := make([]byte, 2000); ; {
				n, err := observer.Read(buf)
				if err != nil {
					return
				}
				inbox <- bytes.Clone(buf[:n])
			}
		}()
		done := make(chan struct{})
		go func() {
			defer close(done)
			send := func(b []byte) { n, _ := observer.Write(b); sent += n }
			for {
				select {
				case b := <-seen:
					send(b)
					switch h := headerOf(b); h.Type {
					case frame.Progress:
						h.Type, h.Sequence = frame.Error, 1<<40
						send(extension.AppendSealed(nil, h, nil))
					case frame.Data:
						h.Sequence += 1 << 30
						h.Aux1 = extension.DataCheck(&h)
						send(h.Frame(b[frame.HeaderSize:]))
					}
				case b, open := <-inbox:
					if drawn += len(b); !open {
						return
					}
					if h := headerOf(b); h.Type == frame.Data {
						t.Error("the download was redirected")
					} else if nonce, _ := extension.Open(b); h.Type == frame.Move {
						challenges++
						_, key, _ := ed25519.GenerateKey(nil)
						send(b)
						send(extension.AppendSealed(nil, h, slices.Concat(nonce, ed25519.Sign(key, nonce))))
					}
				}
			}
		}()
		// The client's own proof, of a true move, is replayed too.
		time.AfterFunc(time.Second, func() { path.Rebind(false) })
		res := succeed(t, thousandASecond(speedtest.Bidirectional, 3*time.Second), dialer)
		observer.Close()
		<-done
		if r := res.Upload.Receiver; r.Packets != 3000 || r.Duplicates+r.OutOfOrder != 0 || res.Streams[0].Moves != 1 {
			t.Errorf("the upload has %+v, after %d moves", r, res.Streams[0].Moves)
		}
		if challenges == 0 || drawn > 3*sent {
			t.Errorf("%d bytes drew %d, with %d challenges", sent, drawn, challenges)
		}
	})
}

func TestLimitsMoveWithTheLine(t *testing.T) {
	long := speedtest.Config{Duration: time.Minute, Rate: 100_000}
	limits := speedtest.Limits{MaxLinesPerAddress: 1}
	virtual(t, "it counts at the new address", func(t *testing.T) {
		path := shortPath()
		dialer := servePackets(t, &speedtest.Server{Limits: limits}, path)
		defer inBackground(t, long, dialer)()
		time.Sleep(time.Second)
		path.Rebind(true)
		time.Sleep(time.Second)
		if _, err := attempt(t.Context(), t, brief, dialer); !errors.Is(err, speedtest.ErrBusy) {
			t.Errorf("a second line at the new address: %v", err)
		}
	})
	// Such a line has ten reports a second, and one address may have seven eighths of the budget.
	long.Interval = 100 * ms
	for says, limits := range map[string]speedtest.Limits{"for this address": limits, "this address is at its limit on reports": {MaxReports: 20}} {
		virtual(t, "no room: "+says, func(t *testing.T) {
			path := shortPath()
			conn, dialer := path.ListenPacket()
			server := &speedtest.Server{Limits: limits}
			serving(t, server, func() error { return server.ServePacket(conn) })
			// The first client is held up, so another takes the new address before it has moved.
			held := wrapped(dialer, func(c net.Conn) transport.Line {
				return &troubledLine{c, time.Now().Add(900 * ms), time.Now().Add(2 * time.Second), syscall.ENETUNREACH}
			})
			time.AfterFunc(time.Second, func() { path.Rebind(true) })
			stop := make(chan func())
			time.AfterFunc(1100*ms, func() { stop <- inBackground(t, long, dialer) })
			_, err := attempt(t.Context(), t, long, held)
			if (<-stop)(); !errors.Is(err, speedtest.ErrBusy) || !strings.Contains(err.Error(), says) {
				t.Errorf("the line that moved: %v", err)
			}
		})
	}
}

// A slowSocket takes a millisecond for each write, as a full one does.
type slowSocket struct{ net.PacketConn }

func (c slowSocket) WriteTo(b []byte, to net.Addr) (int, error) {
	time.Sleep(ms)
	return c.PacketConn.WriteTo(b, to)
}

func TestAnUnpacedDownloadFollowsItsClientAsSoon(t *testing.T) {
	virtual(t, "download", func(t *testing.T) {
		path, server := shortPath(), new(speedtest.Server)
		conn, dialer := path.ListenPacket()
		serving(t, server, func() error { return server.ServePacket(slowSocket{conn}) })
		time.AfterFunc(1200*ms, func() { path.Rebind(false) })
		res := succeed(t, speedtest.Config{Direction: speedtest.Download, Rate: speedtest.Unlimited, Duration: 3 * time.Second}, dialer)
		if res.Download.LongestStall.Length > 400*ms || res.Streams[0].Moves != 1 {
			t.Errorf("a stall of %+v, with %d moves", res.Download.LongestStall, res.Streams[0].Moves)
		}
	})
}

// An earlier version's client gives no key, so there is nothing to check an answer against.
func TestAClientWithNoMoveKeyIsNotChallenged(t *testing.T) {
	virtual(t, "upload", func(t *testing.T) {
		dialer := servePackets(t, new(speedtest.Server), shortPath())
		home, elsewhere := must(dialer.Dial(t.Context())).(net.Conn), must(dialer.Dial(t.Context())).(net.Conn)
		defer home.Close()
		defer elsewhere.Close()
		// A machine makes no key unless it is told that its line carries datagrams.
		spec := measure.Spec{TestID: 7, Streams: 1, PayloadSize: 100, Rate: 8000, Directions: measure.Upload, Lossy: true}
		spec.Duration, spec.Interval = time.Minute, time.Second
		client, buf := spt1.NewClient(spec, nil, measure.NewClock(time.Now())), make([]byte, 2000)
		tell := func(e control.Event) control.Actions { return client.Handle(time.Now(), &e, new(control.Traffic)) }
		for tell(control.Event{Kind: control.Written}).Phase == control.Greeting {
			must(home.Write(tell(control.Event{Kind: control.Writable}).Frames[0]))
			tell(control.Event{Kind: control.Receive, Frame: buf[:must(home.Read(buf))], Arrived: time.Now()})
		}
		ack := headerOf(buf)
		if ack.Type != frame.Ack {
			t.Fatalf("the server said %v", ack.Type)
		}
		ack.Type = frame.Progress
		must(elsewhere.Write(extension.AppendSealed(nil, ack, nil)))
		_ = elsewhere.SetReadDeadline(time.Now().Add(time.Second))
		if n, err := elsewhere.Read(buf); err == nil {
			t.Errorf("another address drew %v", headerOf(buf[:n]).Type)
		}
	})
}
