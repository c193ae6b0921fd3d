package test

import (
	"net"
	"runtime"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

func TestAFloodOnOneCoreLetsItsReceiverRead(t *testing.T) {
	socket := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer socket.Close()
	if sock.GrowBuffers(socket, line.UDPSocketBuffer) < line.UDPSocketBuffer {
		t.Skip("the system's socket buffers do not hold one turn of a sender")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	config := speedtest.Config{Bytes: 1 << 30, Rate: speedtest.Unlimited}
	flow := succeed(t, config, transport.UDP(serveLoopback(t, new(speedtest.Server)))).Upload
	if flow.Receiver.Lost > flow.Sender.Packets*2/3 {
		t.Errorf("%d of %d datagrams were lost", flow.Receiver.Lost, flow.Sender.Packets)
	}
}
