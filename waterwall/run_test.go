package waterwall

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/transport"
)

func keepListener(ln net.Listener) net.Listener { return ln }

// paced sends ten frames of 1,000 bytes a second.
const paced = ` "payload-size": 1000, "target-bits-per-sec": 80000, "duration-ms": 2000`

func TestSummariesAreExact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		list := mustParse(t, direct(paced+`, "warmup-ms": 500, "connection-count": 2, "json-summary": true, "verify-payload": true`), nil)
		for range 2 {
			out.Reset()
			if _, err := list.Run(t.Context(), Options{Output: &out}); err != nil {
				t.Fatal(err)
			}
			for _, want := range []string{
				`{"success":true,"streams":2,"failed":0,"sent_bytes":40000,"received_bytes":0,"lost_packets":0,"validation_errors":0,"verification_enabled":true}`,
				`{"stream":0,"verification_enabled":true,"sent_bytes":0,"received_bytes":20000,"lost_packets":0,"validation_errors":0}`,
				`{"stream":1,"verification_enabled":true,"sent_bytes":0,"received_bytes":20000,"lost_packets":0,"validation_errors":0}`,
			} {
				if strings.Count(out.String(), "\n"+want+"\n") != 1 {
					t.Errorf("want one line %s in:\n%s", want, &out)
				}
			}
		}
	})
}

func TestRunWaitsForEveryClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := mustParse(t, `[
			{"name": "early", "type": "SpeedTestClient", "settings": {`+paced+`}, "next": "server"},
			{"name": "late", "type": "SpeedTestClient", "next": "server",
			 "settings": {`+paced+`, "start-delay-ms": 60000, "terminate-on-complete": false}},
			{"name": "server", "type": "SpeedTestServer"}]`, nil)
		start := time.Now()
		results, err := list.Run(t.Context(), Options{})
		if err != nil || !results["early"].Success || !results["late"].Success {
			t.Fatal(results, err)
		}
		if took := time.Since(start); took < 61*time.Second || took > 63*time.Second {
			t.Errorf("took %v, want the start delay and the duration", took)
		}
	})
}

func TestRunOutlivesClientsThatDoNotTerminate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		results, err := mustParse(t, direct(paced+`, "terminate-on-complete": false`), nil).Run(ctx, Options{})
		if err != nil || !results["n0"].Success || ctx.Err() == nil {
			t.Errorf("got %v, %v, with the context's error %v", results, err, ctx.Err())
		}
	})
}

// A slowLine takes its time over each write.
type slowLine struct {
	transport.Line
	delay time.Duration
}

func (l slowLine) Write(p []byte) (int, error) {
	time.Sleep(l.delay)
	return l.Line.Write(p)
}

func newSlow(s *Settings) Node {
	delay := time.Duration(s.Int("ms", 0, 0, 1000)) * time.Millisecond
	return ClientLayer(func(next Connector) (Connector, error) {
		return Connector{Dialer: transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			line, err := next.Dialer.Dial(ctx)
			return slowLine{line, delay}, err
		})}, nil
	})
}

func listenerType(ln net.Listener) func(*Settings) Node {
	return func(*Settings) Node {
		return Listener(func(context.Context) (net.Listener, error) { return ln, nil })
	}
}

func TestCustomTypes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var accepted atomic.Int64
		wire := newPipeListener()
		types := Types{
			"Slow":         newSlow,
			"tcpconnector": func(*Settings) Node { return Connector{Dialer: wire} },
			"Wire":         listenerType(wire),
			"Count": func(*Settings) Node {
				return ServerLayer{Stream: func(ln net.Listener) net.Listener {
					return lineconn.Layered(ln, func(c net.Conn) (net.Conn, error) { accepted.Add(1); return c, nil })
				}}
			},
		}
		client := chainOf(`SpeedTestClient "duration-ms": 5000, "payload-size": 1000, "connection-count": 3`, `Slow "ms": 10`, "TcpConnector")
		text := joined(client, chainOf("Wire", "Count", "SpeedTestServer"))
		results, err := mustParse(t, text, types).Run(t.Context(), Options{})
		if err != nil {
			t.Fatal(err)
		}
		// Each stream gets 1,000 bytes through every 10 ms.
		if rate := results["n0"].Upload.Rate; rate < 2.3e6 || rate > 2.45e6 || accepted.Load() != 3 {
			t.Errorf("%v over %d lines, want 2.4 Mbit/s over 3", rate, accepted.Load())
		}
		if _, err := Parse(strings.NewReader(text), nil); err == nil {
			t.Error("the types outlived their Parse")
		}
	})
}

func TestExplicitTimeoutIsAbsolute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Data keeps arriving, but a frame takes 64 writes of a second each.
		types := Types{"Slow": newSlow}
		text := chainOf(`SpeedTestClient "duration-ms": 5000, "timeout-ms": 20000, "payload-size": 16777216`, `Slow "ms": 1000`, "SpeedTestServer")
		results, err := mustParse(t, text, types).Run(t.Context(), Options{})
		if summary := summarizeClient(results["n0"]); !errors.Is(err, speedtest.ErrTimeout) || summary.Success || summary.Failed != 1 {
			t.Errorf("got %+v, %v", summary, err)
		}
		time.Sleep(time.Minute) // for the write that is under way
	})
}

// A sprayingLine sends a datagram of rubbish ahead of each real one.
type sprayingLine struct{ transport.Line }

func (l sprayingLine) Write(p []byte) (int, error) {
	_, _ = l.Line.Write([]byte("rubbish"))
	return l.Line.Write(p)
}

func TestRubbishDoesNotEndASealedTest(t *testing.T) {
	conn := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer conn.Close()
	types := Types{
		"Open": func(*Settings) Node {
			return PacketListener(func(context.Context) (net.PacketConn, error) { return conn, nil })
		},
		"Spray": func(*Settings) Node {
			return Connector{MaxDatagramSize: 1500, Dialer: transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
				line, err := transport.UDP(conn.LocalAddr().String()).Dial(ctx)
				return sprayingLine{line}, err
			})}
		},
	}
	text := joined(
		chainOf(`SpeedTestClient "mode": "udp", "duration-ms": 50, "payload-size": 1400, "udp-target-bits-per-sec": 2e6`, "EncryptionClient"+password, "Spray"),
		chainOf("Open", "EncryptionServer"+password, "SpeedTestServer"))
	results, err := mustParse(t, text, types).Run(t.Context(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if flow := results["n0"].Upload; flow.Receiver.Bytes != flow.Sender.Bytes || flow.Receiver.Stray == 0 {
		t.Errorf("sent %+v, received %+v", flow.Sender, flow.Receiver)
	}
}

func TestNothingStartsIfAListenerFails(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	opened := newPipeListener()
	types := Types{"Wire": listenerType(opened)}
	list := mustParse(t, fmt.Sprintf(`[
		{"name": "client", "type": "SpeedTestClient", "next": "server"},
		{"name": "good", "type": "Wire", "next": "server"},
		{"name": "bad", "type": "TcpListener", "settings": {"address": "127.0.0.1", "port": %d}, "next": "server"},
		{"name": "server", "type": "SpeedTestServer"}]`, taken.Addr().(*net.TCPAddr).Port), types)
	var out strings.Builder
	results, err := list.Run(t.Context(), Options{Output: &out})
	if bad, ok := errors.AsType[*Error](err); !ok || bad.Node != "bad" || len(results) > 0 || out.Len() > 0 {
		t.Errorf("got %v, %v and the output %q", results, err, &out)
	}
	select {
	case <-opened.closed:
	default:
		t.Error("the listener that did open was left open")
	}
}

func TestAListenerThatDiesEndsTheRun(t *testing.T) {
	wire := newPipeListener()
	types := Types{"Wire": listenerType(wire)}
	_, err := mustParse(t, chainOf("Wire", "SpeedTestServer"), types).Run(t.Context(), Options{
		OnListen: func(string, net.Addr) { wire.Close() },
	})
	if !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestFailuresCannotFloodTheOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		srv := new(speedtest.Server)
		(&output{w: &out}).watchServer("server", new(server), srv)
		for range 1000 {
			srv.OnResult(new(speedtest.Request), &speedtest.Result{Error: "refused"})
		}
		srv.OnResult(new(speedtest.Request), &speedtest.Result{Success: true, Upload: new(speedtest.Flow)})
		time.Sleep(time.Second)
		srv.OnResult(new(speedtest.Request), &speedtest.Result{Error: "refused"})
		if text := out.String(); strings.Count(text, "refused") != 257 || !strings.Contains(text, "744 were left out") || !strings.Contains(text, "upload") {
			t.Errorf("%d lines, ending:\n%s", strings.Count(text, "\n"), text[max(len(text)-200, 0):])
		}
	})
}
