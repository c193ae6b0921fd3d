package quic

import (
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/quic-go/quic-go/qlog"

	"github.com/speedtest/speedtest/transport"
)

func dropsOf(line transport.Line) int {
	return int(line.(interface{ DroppedDatagrams() int64 }).DroppedDatagrams())
}

func trickle(t *testing.T, line transport.Line, count int) {
	t.Helper()
	for i := range count {
		if write(t, line, "x"); i%10 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	time.Sleep(time.Second)
}

func TestDropsBehindASlowReaderAreCounted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		client, server := connect(t, w.dialer(Datagrams), w.ln)
		trickle(t, client, inboxSize+500)
		client.Close()
		if got, err := io.ReadAll(server); len(got) != inboxSize || dropsOf(server) != 500 {
			t.Errorf("read %d and dropped %d: %v", len(got), dropsOf(server), err)
		}
	})
}

func TestDropsInsideQUICAreCounted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		c, err := w.dialer(Datagrams).(*dialer).connect(t.Context()) // no line drains it yet
		must(t, err)
		defer c.close()
		must(t, c.SendDatagram([]byte{0}))
		server, err := w.ln.Accept()
		must(t, err)
		defer server.Close()
		trickle(t, server, 128+70)
		client, err := newDatagramLine(&link{conn: c.Conn}, func() {})
		must(t, err)
		defer client.Close()

		for _, size := range []int{30, 1200} { // an acknowledgement, and a datagram
			connOf(server).QlogTrace().AddProducer().RecordEvent(qlog.PacketDropped{Trigger: qlog.PacketDropDOSPrevention, Raw: qlog.RawInfo{Length: size}})
		}
		if dropsOf(client) != 70 || dropsOf(server) != 1 {
			t.Errorf("the client dropped %d, and the server %d", dropsOf(client), dropsOf(server))
		}
	})
}

func TestOnlyDatagramConnectionsAreTraced(t *testing.T) {
	ln, config := listenOnLoopback(t)
	for _, mode := range []Mode{Streams, Datagrams} {
		client, server := connect(t, Dialer(ln.Addr().String(), mode, config), ln)
		for _, line := range []transport.Line{client, server} {
			if traced := connOf(line).QlogTrace() != nil; traced != (mode == Datagrams) {
				t.Errorf("mode %d: traced is %t", mode, traced)
			}
		}
	}
}

func TestSocketOverflowsAreCounted(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux counts them")
	}
	near, far, other := loopbackSocket(t), loopbackSocket(t), loopbackSocket(t)
	serverConfig, config := configs(t)
	ln, err := ListenPacket(far, serverConfig)
	must(t, err)
	defer ln.Close()
	client, server := connect(t, PacketDialer(near, ln.Addr(), Datagrams, config), ln)
	for socket, line := range map[*net.UDPConn]transport.Line{near: client, far: server} {
		must(t, socket.SetReadBuffer(1))
		for sent := 0; dropsOf(line) == 0; sent++ {
			if _, err := other.WriteTo(make([]byte, 1200), socket.LocalAddr()); err != nil || sent == 100_000 {
				t.Fatalf("no drop in %d packets: %v", sent, err)
			}
		}
	}
}
