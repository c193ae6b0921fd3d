package test

import (
	"context"
	"encoding/json"
	"math"
	"net"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func TestMain(m *testing.M) { testpeer.VerifyTestMain(m) }

const (
	ms   = time.Millisecond
	mbit = speedtest.MbitPerSecond
)

// virtual runs a subtest in virtual time.
func virtual(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// eachWay runs f in virtual time for an upload and for a download.
func eachWay(t *testing.T, f func(*testing.T, speedtest.Direction)) {
	t.Helper()
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
		virtual(t, string(direction), func(t *testing.T) { f(t, direction) })
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// symmetric returns a path with the same link each way.
func symmetric(link netsim.Link) *netsim.Path {
	return must(netsim.New(netsim.Config{Up: link, Down: link, Seed: 1}))
}

// serving runs serve until the test ends, and then closes the server.
func serving(t testing.TB, s *speedtest.Server, serve func() error) {
	var running sync.WaitGroup
	running.Go(func() { _ = serve() })
	t.Cleanup(func() {
		_ = s.Close()
		running.Wait()
	})
}

func serveStreams(t testing.TB, s *speedtest.Server, path *netsim.Path) transport.Dialer {
	ln, dialer := path.Listen()
	serving(t, s, func() error { return s.Serve(ln) })
	return dialer
}

func serveDatagrams(t testing.TB, s *speedtest.Server, path *netsim.Path) transport.Dialer {
	ln, dialer := path.ListenDatagrams()
	serving(t, s, func() error { return s.Serve(ln) })
	return dialer
}

func servePackets(t testing.TB, s *speedtest.Server, path *netsim.Path) transport.Dialer {
	conn, dialer := path.ListenPacket()
	serving(t, s, func() error { return s.ServePacket(conn) })
	return dialer
}

// serveLoopback serves TCP and UDP on one port, and returns its address.
func serveLoopback(t testing.TB, s *speedtest.Server) string {
	ln, conn, err := transport.Socket{}.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	serving(t, s, func() error { return s.Serve(ln) })
	serving(t, s, func() error { return s.ServePacket(transport.Exclusive(conn)) })
	return ln.Addr().String()
}

// wrapped passes each of a dialer's lines through wrap.
func wrapped(d transport.Dialer, wrap func(net.Conn) transport.Line) transport.Dialer {
	return transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
		line, err := d.Dial(ctx)
		if err != nil {
			return nil, err
		}
		return wrap(line.(net.Conn)), nil
	})
}

// attempt runs a test, and checks what must hold of every result.
func attempt(ctx context.Context, t testing.TB, config speedtest.Config, d transport.Dialer) (*speedtest.Result, error) {
	t.Helper()
	res, err := must(speedtest.NewClient(config, d)).Run(ctx)
	if res.Success != (err == nil) || err != nil && res.Error != err.Error() {
		t.Errorf("the result says success %v, %q beside the error %v", res.Success, res.Error, err)
	}
	var again speedtest.Result
	encoded := must(json.Marshal(res))
	if err := json.Unmarshal(encoded, &again); err != nil || !reflect.DeepEqual(encoded, must(json.Marshal(again))) {
		t.Errorf("the result does not survive JSON: %v\n%s", err, encoded)
	}
	if res.Exchanges != nil {
		checkExchangeIntervals(t, res.Exchanges)
	}
	for direction, flow := range res.Flows {
		checkIntervals(t, direction, flow)
		if r := flow.Receiver; err == nil && !res.PlainPeer && flow.Sender.Packets != r.Packets+r.Lost {
			t.Errorf("%s: sent %d, but received %d and lost %d", direction, flow.Sender.Packets, r.Packets, r.Lost)
		}
	}
	return res, err
}

// succeed is attempt for a test that must succeed.
func succeed(t testing.TB, config speedtest.Config, d transport.Dialer) *speedtest.Result {
	t.Helper()
	res, err := attempt(t.Context(), t, config, d)
	if err != nil {
		t.Fatal(err)
	}
	return res
}

// checkIntervals checks that intervals tile the test, and add up to its totals.
func checkIntervals(t testing.TB, direction speedtest.Direction, flow *speedtest.Flow) {
	t.Helper()
	var bytes, packets int64
	var end time.Duration
	wantBytes, wantPackets := flow.Receiver.Bytes, flow.Receiver.Packets
	for _, interval := range flow.Intervals {
		if interval.Offered {
			wantBytes, wantPackets = flow.Sender.Bytes, flow.Sender.Packets
		} else if (interval.Lost == nil) != (interval.Bytes == 0) || interval.Lost != nil && *interval.Lost < 0 {
			t.Errorf("%s: loss must be known just when something arrived, and never negative: %s", direction, must(json.Marshal(interval)))
		}
		if interval.Start != end || interval.End < interval.Start || interval.Bytes < 0 {
			t.Errorf("%s: interval %+v follows one that ended at %v", direction, interval, end)
		}
		bytes, packets, end = bytes+interval.Bytes, packets+interval.Packets, interval.End
	}
	if bytes != wantBytes || packets != wantPackets {
		t.Errorf("%s: intervals hold %d bytes in %d packets, and the totals %d in %d", direction, bytes, packets, wantBytes, wantPackets)
	}
}

// only returns the flow of a test of one direction.
func only(res *speedtest.Result) *speedtest.Flow {
	if res.Upload != nil {
		return res.Upload
	}
	return res.Download
}

func near[T ~float64 | ~int64](t testing.TB, what string, got, want T, tolerance float64) {
	t.Helper()
	if math.Abs(float64(got-want)) > tolerance*float64(want) {
		t.Errorf("%s is %v, want %v within %g%%", what, got, want, 100*tolerance)
	}
}

func hasFinding(res *speedtest.Result, code string) bool {
	for _, f := range res.Findings {
		if f.Code == code {
			return true
		}
	}
	return false
}

// headerOf returns a datagram's header, or the zero one.
func headerOf(datagram []byte) frame.Header {
	var h frame.Header
	if h.Decode(datagram) != nil {
		return frame.Header{}
	}
	return h
}

func isMeasured(h frame.Header) bool { return h.Type == frame.Data && h.Flags&frame.Warmup == 0 }

// onMeasured returns a script that applies fault to measured DATA only.
func onMeasured(fault func(sequence uint64) netsim.Fault) func(netsim.Datagram) netsim.Fault {
	return func(d netsim.Datagram) netsim.Fault {
		if h := headerOf(d.Data); isMeasured(h) {
			return fault(h.Sequence)
		}
		return netsim.Fault{}
	}
}
