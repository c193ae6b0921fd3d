package linetest

import (
	"context"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func TestOverheadIsTheRatioOfDeliveredRates(t *testing.T) {
	got := measure(t, 20, func(b *testing.B) {
		Overhead(b, Pairs(b, pipe), Pairs(b, streams(slowLink)), speedtest.Config{})
	})
	// The link's 12.5 MB/s caps the tunnel, on any machine.
	if rate := got.Extra["MB/s"]; rate <= 0 || rate > 12.5*1.1 || got.Extra["direct-MB/s"] == rate {
		t.Errorf("the figures are %v", got.Extra)
	}
	wantMetric(t, got, "x-direct", got.Extra["MB/s"]/got.Extra["direct-MB/s"])
	if _, given := got.Extra["x-direct-low"]; given {
		t.Errorf("one round gives an interval: %v", got.Extra)
	}
}

func TestOverheadGivesTheLatencyThatTheTunnelAdds(t *testing.T) {
	for unit, workload := range map[string]speedtest.Workload{"MB/s": speedtest.Bulk, "exchanges/s": speedtest.RequestResponse} {
		got := measure(t, 3, func(b *testing.B) {
			Overhead(b, Pairs(b, streams(netsim.Link{Delay: 20 * time.Millisecond})), Pairs(b, streams(netsim.Link{Delay: 60 * time.Millisecond})), speedtest.Config{Workload: workload})
		})
		// The tunnel's own round trip would be 120 ms.
		if added := time.Duration(got.Extra["added-ns"]); added < 50*time.Millisecond || added > 115*time.Millisecond {
			t.Errorf("80 ms more show as %v", got.Extra)
		}
		wantMetric(t, got, "x-direct", got.Extra[unit]/got.Extra["direct-"+unit])
	}
}

// requests returns a TCP and a UDP dialer of one server, and what it is asked for.
func requests(b *testing.B) (tcp, udp transport.Dialer, asked chan speedtest.Settings) {
	asked = make(chan speedtest.Settings, 100)
	server := &speedtest.Server{Admit: func(_ context.Context, r *speedtest.Request) error {
		r.Settings.OverStream = false // a fact of the line, which no one asks for
		asked <- r.Settings
		return nil
	}}
	ln, conn, err := transport.Socket{}.Listen(b.Context(), "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { server.Close() })
	go server.Serve(ln)         //nolint:errcheck // the client is told
	go server.ServePacket(conn) //nolint:errcheck // the client is told
	return transport.TCP(ln.Addr().String()), transport.UDP(ln.Addr().String()), asked
}

func TestOverheadAsksTheSameOfBothSides(t *testing.T) {
	for name, c := range map[string]struct {
		sides   func(tcp, udp transport.Dialer) (direct, tunnelled transport.Dialer)
		mode    speedtest.Mode
		payload int
	}{
		"streams":           {func(tcp, _ transport.Dialer) (_, _ transport.Dialer) { return tcp, tcp }, speedtest.TCP, 32 << 10},
		"smaller datagrams": {func(_, udp transport.Dialer) (_, _ transport.Dialer) { return udp, transport.Datagrams(udp, 948) }, speedtest.UDP, 900},
		"one of each":       {func(tcp, udp transport.Dialer) (_, _ transport.Dialer) { return udp, tcp }, speedtest.UDP, 1152},
	} {
		got := measure(t, 20, func(b *testing.B) {
			tcp, udp, asked := requests(b)
			direct, tunnelled := c.sides(tcp, udp)
			Overhead(b, direct, tunnelled, speedtest.Config{})
			if one, other := <-asked, <-asked; one != other || !one.NoFastPaths || one.Mode != c.mode || one.PayloadSize != c.payload {
				t.Errorf("%s: one side ran with %+v, and the other with %+v", name, one, other)
			}
		})
		if got.N != 20 {
			t.Errorf("%s: it failed", name)
		}
	}
}

func TestOverheadAlternatesAndReportsOnlyTheTunnel(t *testing.T) {
	const n = 20_003
	// Each round has both sides, and each side goes first in some.
	inRounds := regexp.MustCompile(`^((dt)+td|(td)+dt)(dt|td){8,14}$`)
	var order strings.Builder
	var payloads map[string]*atomic.Int64
	side := func(b *testing.B, name string, allocations int) transport.Dialer {
		moved := new(atomic.Int64)
		payloads[name] = moved
		return Pairs(b, broken(b, pipe, func(h *hooked, _ func() (int, error)) {
			h.write = func(p []byte) (int, error) {
				var header frame.Header
				if header.Decode(p) == nil && header.Type == frame.Data {
					if moved.Add(1); header.Sequence == 0 {
						order.WriteString(name)
					}
					for range allocations {
						garbage.Store(new([64]byte))
					}
				}
				return h.line.Write(p)
			}
		}))
	}
	got := measure(t, n, func(b *testing.B) {
		order.Reset()
		payloads = map[string]*atomic.Int64{}
		Overhead(b, side(b, "d", 5), side(b, "t", 2), speedtest.Config{PayloadSize: 100})
	})
	if d, tunnel := payloads["d"].Load(), payloads["t"].Load(); d != n || tunnel != n || !inRounds.MatchString(order.String()) {
		t.Errorf("%d payloads went direct and %d tunnelled, in the order %s", d, tunnel, &order)
	}
	if extra := got.AllocedBytesPerOp() - 2*64; got.AllocsPerOp() != 2 || extra > 32 {
		t.Errorf("a tunnel with 2 allocations of 64 bytes shows %s", got.MemString())
	}
	wantMetric(t, got, "ns/op", 100*1e3/got.Extra["MB/s"])
	if low, high := got.Extra["x-direct-low"], got.Extra["x-direct-high"]; !(0 < low && low <= got.Extra["x-direct"] && got.Extra["x-direct"] <= high && low < high) {
		t.Errorf("16 rounds give the interval %v", got.Extra)
	}
}

// BenchmarkOverheadOfNothing should read an x-direct of 1 in every case.
func BenchmarkOverheadOfNothing(b *testing.B) {
	wrapped := func(d transport.Dialer) transport.Dialer {
		return transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			line, err := d.Dial(ctx)
			if err != nil {
				return nil, err
			}
			return struct{ net.Conn }{line.(net.Conn)}, nil
		})
	}
	wrappedServer := func(b *testing.B) string {
		ln, conn, err := transport.Socket{}.Listen(b.Context(), "127.0.0.1:0")
		if err != nil {
			b.Fatal(err)
		}
		Serve(b, transport.Listener(func() (net.Conn, error) {
			conn, err := ln.Accept()
			return struct{ net.Conn }{conn}, err
		}))
		b.Cleanup(func() { ln.Close() })
		ServePacket(b, struct{ net.PacketConn }{conn})
		return ln.Addr().String()
	}
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
		for _, ends := range []string{"client", "both"} {
			for _, network := range []string{"tcp", "udp"} {
				b.Run(network+"/"+string(direction)+"/"+ends, func(b *testing.B) {
					near := Listen(b)
					far := near
					if ends == "both" {
						far = wrappedServer(b)
					}
					direct, tunnelled := transport.TCP(near), wrapped(transport.TCP(far))
					if network == "udp" {
						direct, tunnelled = transport.UDP(near), transport.Datagrams(wrapped(transport.UDP(far)), udp.SafePayload)
					}
					Overhead(b, direct, tunnelled, speedtest.Config{Direction: direction, PayloadSize: 900})
				})
			}
		}
	}
}
