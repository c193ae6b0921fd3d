package waterwall

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

const briefUDP = `SpeedTestClient "mode": "udp", "duration-ms": 50, "start-delay-ms": 0, "direction": "both", "verify-payload": true`

// expectPayload runs a list, and checks the payload that its client used.
func expectPayload(t *testing.T, text string, types Types, want int) *speedtest.Result {
	t.Helper()
	results, err := mustParse(t, text, types).Run(t.Context(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got := results["n0"].Settings.PayloadSize; got != want {
		t.Errorf("the payload is %d bytes, want %d", got, want)
	}
	return results["n0"]
}

// udpPair returns the types Out and In. Out is what connect makes of In's address.
func udpPair(t *testing.T, host string, connect func(addr net.Addr) Node) Types {
	conn, err := net.ListenPacket("udp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Skip("the host lacks this address:", err)
	}
	t.Cleanup(func() { conn.Close() })
	return Types{
		"Out": func(*Settings) Node { return connect(conn.LocalAddr()) },
		"In": func(*Settings) Node {
			return PacketListener(func(context.Context) (net.PacketConn, error) { return conn, nil })
		},
	}
}

var (
	barePair   = joined(chainOf(briefUDP, "Out"), chainOf("In", "SpeedTestServer"))
	sealedPair = sealedPairOf("")
)

func sealedPairOf(settings string) string {
	return joined(chainOf(briefUDP, "EncryptionClient"+password+settings, "Out"), chainOf("In", "EncryptionServer"+password+settings, "SpeedTestServer"))
}

func TestDefaultPayloadStaysOnAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const layer = password + `, "max-frame-size": 1000`
		expectPayload(t, chainOf(briefUDP, "SpeedTestServer"), nil, 3800)
		expectPayload(t, chainOf(briefUDP, "EncryptionClient"+layer, "EncryptionServer"+layer, "SpeedTestServer"), nil, 3800)
	})
}

// The connector has one line, which must be left for the test.
func TestDefaultPayloadShrinksToDeclaredLimits(t *testing.T) {
	for _, c := range []struct {
		text        string
		limit, want int
	}{
		{barePair, 9000, 3800},
		{barePair, 1000, 952},
		{sealedPair, 1000, 919},
		{sealedPairOf(`, "max-frame-size": 900`), 1000, 852},
	} {
		expectPayload(t, c.text, udpPair(t, "127.0.0.1", func(addr net.Addr) Node {
			return Connector{Dialer: transport.Single(must(net.Dial("udp", addr.String()))), MaxDatagramSize: c.limit}
		}), c.want)
	}
}

// privateDialer passes for one of package transport's socket dialers.
func privateDialer(dial transport.DialerFunc) transport.Dialer {
	d := lineconn.DialerOf(dial)
	d.Private = true
	return d
}

func TestDefaultPayloadWithoutAPathMTU(t *testing.T) {
	for text, want := range map[string]int{barePair: 1152, sealedPair: 1119} {
		// No system gives the path MTU of a socket that is not connected.
		expectPayload(t, text, udpPair(t, "127.0.0.1", func(addr net.Addr) Node {
			return Connector{MaxDatagramSize: udp.MaxPayload, Dialer: privateDialer(func(context.Context) (transport.Line, error) {
				return transport.PacketLine(must(net.ListenPacket("udp", "127.0.0.1:0")), addr, udp.MaxPayload), nil
			})}
		}), want)
	}
}

func TestPathMTUIsAskedAfterTheStartDelayAndBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, dials := time.Now(), make(chan time.Duration, 2)
		types := Types{"Stuck": func(*Settings) Node {
			return Connector{MaxDatagramSize: udp.MaxPayload, Dialer: privateDialer(func(ctx context.Context) (transport.Line, error) {
				dials <- time.Since(start)
				<-ctx.Done()
				return nil, ctx.Err()
			})}
		}}
		list := mustParse(t, chainOf(`SpeedTestClient "mode": "udp", "start-delay-ms": 60000`, "Stuck"), types)
		results, err := list.Run(t.Context(), Options{})
		if err == nil || results["n0"] == nil || len(dials) != 2 {
			t.Fatalf("got %v, %v after %d dials", results, err, len(dials))
		}
		if asked, tested := <-dials, <-dials; asked != time.Minute || tested != 62*time.Second {
			t.Errorf("dialled for the MTU at %v, and for the test at %v", asked, tested)
		}
	})
}
