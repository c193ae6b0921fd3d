package quic

import (
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
)

func TestLargeHeapEndsConnections(t *testing.T) {
	serverConfig, config := configs(t)
	ln, err := ListenConfig{MaxHeap: 1}.Listen("127.0.0.1:0", serverConfig)
	must(t, err)
	defer ln.Close()
	runtime.GC() // measures the live heap
	client, _ := connect(t, Dialer(ln.Addr().String(), Streams, config), ln)
	if _, err := client.Write(make([]byte, 8<<20)); measure.CodeOf(err) != measure.Busy {
		t.Errorf("got %v", err)
	}
}

func TestLargeHeapSparesThoseWithNothingUnread(t *testing.T) {
	for _, text := range []string{"x", strings.Repeat("x", 200_000)} {
		inWorld(t, func(t *testing.T, w *world) {
			client, server := connect(t, w.dialer(Streams), w.ln)
			write(t, client, text)
			expect(t, server, text)
			runtime.GC() // measures the live heap
			g := &heapGuard{limit: 1}
			g.links.Store(server.(*streamLine).link, nil)
			start := time.Now()
			if g.check(1); ended(connOf(server)) || time.Since(start) > 0 {
				t.Errorf("after %d bytes, it waited %v, and ended is %t", len(text), time.Since(start), ended(connOf(server)))
			}
		})
	}
}

func TestUnreadDataMakesAnAddressTheSuspect(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		d := w.dialer(Connections)
		busy, reader := connect(t, d, w.ln)
		text := strings.Repeat("x", 200_000)
		write(t, busy, text)
		expect(t, reader, text)

		hoarder, server := connect(t, d, w.ln)
		write(t, hoarder, text[:50_000])
		time.Sleep(time.Second)
		g := &w.ln.(*listener).guard
		g.links.Delete(server.(*streamLine).link)
		elsewhere := &link{conn: connOf(server), lease: &lease{origin: netip.MustParsePrefix("127.0.0.3/32")}}
		g.links.Store(elsewhere, nil)
		if got := g.suspects(); len(got) != 1 || got[0] != elsewhere {
			t.Errorf("suspects %v, want %p", got, elsewhere)
		}
	})
}
