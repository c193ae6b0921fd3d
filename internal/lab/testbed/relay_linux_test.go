package testbed

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

// BenchmarkRelay finds the most that the relay carries, which bounds the rates
// that a scenario can ask of it. An op is a full packet's payload.
func BenchmarkRelay(b *testing.B) {
	for _, link := range []Link{{}, {Delay: time.Millisecond}} {
		b.Run(link.String(), func(b *testing.B) {
			bed, err := New(Config{Backend: Relay, Up: link})
			if err != nil {
				b.Skip(err)
			}
			b.Cleanup(bed.Close)
			var ln net.Listener
			if err := bed.Server.do(func() (err error) { ln, err = net.Listen("tcp", ServerIP+":0"); return err }); err != nil {
				b.Fatal(err)
			}
			linetest.Serve(b, ln)
			linetest.Benchmark(b, transport.DialerFunc(func(ctx context.Context) (line transport.Line, err error) {
				err = bed.Client.do(func() (err error) { line, err = transport.TCP(ln.Addr().String()).Dial(ctx); return err })
				return line, err
			}), speedtest.Config{PayloadSize: 1400, Congestion: "cubic"})
		})
	}
}
