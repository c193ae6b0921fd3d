package iperf3_test

import (
	"cmp"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/iperf3"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ms   = time.Millisecond
	mbit = speedtest.MbitPerSecond
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func virtual(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func eachWay(t *testing.T, name string, f func(*testing.T, speedtest.Direction)) {
	t.Helper()
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
		virtual(t, name+"/"+string(direction), func(t *testing.T) { f(t, direction) })
	}
}

// A rig is a server, and the ways to it.
type rig struct {
	*speedtest.Server
	path     *netsim.Path // nil on loopback
	addr     string
	tcp, udp transport.Dialer
	results  chan *speedtest.Result
}

func (r *rig) serve(t testing.TB, ln net.Listener, packets net.PacketConn) *rig {
	r.results = make(chan *speedtest.Result, 100)
	r.OnResult = func(_ *speedtest.Request, res *speedtest.Result) { r.results <- res }
	var serving sync.WaitGroup
	serving.Go(func() { _ = iperf3.Serve(r.Server, ln, packets) })
	t.Cleanup(func() {
		r.Close()
		serving.Wait()
	})
	return r
}

// simulate serves across a path with the same link each way.
func simulate(t *testing.T, server *speedtest.Server, link netsim.Link) *rig {
	r := &rig{Server: server, path: must(netsim.New(netsim.Config{Up: link, Down: link, Seed: 1}))}
	var ln net.Listener
	var packets net.PacketConn
	ln, r.tcp = r.path.Listen()
	if link.SendBuffer == 0 {
		packets, r.udp = r.path.ListenPacket()
	}
	return r.serve(t, ln, packets)
}

// scripted serves across a path whose datagrams meet faults. Each is told how long the test has run.
func scripted(t *testing.T, config *speedtest.Config, script func(running time.Duration, d netsim.Datagram) netsim.Fault) *rig {
	var began atomic.Pointer[time.Time]
	config.OnStart = func() { began.Store(new(time.Now())) }
	sound := netsim.Link{Delay: 10 * ms}
	faulty := netsim.Link{Delay: 10 * ms, Script: func(d netsim.Datagram) netsim.Fault { return script(d.Sent.Sub(*cmp.Or(began.Load(), &d.Sent)), d) }}
	ln, tcp := must(netsim.New(netsim.Config{Up: sound, Down: sound})).Listen()
	packets, udp := must(netsim.New(netsim.Config{Up: faulty, Down: faulty})).ListenPacket()
	return (&rig{Server: new(speedtest.Server), tcp: tcp, udp: udp}).serve(t, ln, packets)
}

func onLoopback(t testing.TB, server *speedtest.Server) *rig {
	ln, packets, err := transport.Socket{}.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := at(ln.Addr().String())
	r.Server = server
	return r.serve(t, ln, transport.Exclusive(packets))
}

func at(addr string) *rig {
	return &rig{addr: addr, tcp: transport.TCP(addr), udp: transport.UDP(addr)}
}

func (r *rig) client(config speedtest.Config) *speedtest.Client {
	if config.Mode == speedtest.UDP {
		return must(iperf3.NewClient(config, r.tcp, r.udp))
	}
	return must(iperf3.NewClient(config, r.tcp, nil))
}

func (r *rig) run(t testing.TB, config speedtest.Config) *speedtest.Result {
	t.Helper()
	res, err := r.client(config).Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return res
}

func flowOf(res *speedtest.Result, direction speedtest.Direction) *speedtest.Flow {
	if direction == speedtest.Download {
		return res.Download
	}
	return res.Upload
}

func within[T ~float64 | ~int64](t testing.TB, what string, got, want T, share float64) {
	t.Helper()
	if math.Abs(float64(got-want)) > share*float64(want) {
		t.Errorf("%s: %v, want %v within %g%%", what, got, want, 100*share)
	}
}

func lossOf(flow *speedtest.Flow) float64 {
	loss, _ := flow.Receiver.Loss()
	return loss
}
