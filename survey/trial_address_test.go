package survey_test

import (
	"context"
	"io"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func TestASearchKeepsToTheAddressThatAnswered(t *testing.T) {
	silent, live := netip.MustParseAddrPort("[2001:db8::1]:9000"), netip.MustParseAddrPort("192.0.2.1:9000")
	onDatagramPath(t, along(speedtest.Upload, silentAbove(1371)), new(speedtest.Server), func(t *testing.T, path *netsim.Path, dialer transport.Dialer) {
		var wasted atomic.Int32
		checkSize(t, speedtest.Upload, &lineconn.Dialer{
			Resolve: func(context.Context) ([]netip.AddrPort, error) { return []netip.AddrPort{silent, live}, nil },
			Open: func(ctx context.Context, preset lineconn.Preset) (io.ReadWriteCloser, error) {
				if preset.Addr == live {
					return dialer.Dial(ctx)
				}
				wasted.Add(1)
				unanswered, _ := path.DatagramPipe()
				return unanswered, nil
			},
		}, 1371, "lost")
		if wasted.Load() != 1 {
			t.Errorf("the silent address was dialled %d times", wasted.Load())
		}
	})
}
