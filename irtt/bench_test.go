package irtt

import (
	"net"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// BenchmarkServer times an echo with the server kept busy, beside irtt's.
func BenchmarkServer(b *testing.B) {
	b.Run("ours", func(b *testing.B) {
		conn, err := transport.Socket{}.ListenUDP(b.Context(), "127.0.0.1:0")
		if err != nil {
			b.Fatal(err)
		}
		serve(b, &Server{MinInterval: time.Nanosecond}, transport.Exclusive(conn))
		benchEchoes(b, conn.LocalAddr().String())
	})
	b.Run("irtt", func(b *testing.B) {
		testpeer.Need(b, "irtt")
		benchEchoes(b, startProgramServer(b, "-i 0"))
	})
}

func benchEchoes(b *testing.B, address string) {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	socket, err := net.Dial("udp", address)
	check(err)
	defer socket.Close()
	conn := udp.New(socket.(*net.UDPConn), udp.Options{})
	const burst = 32 // two of them fit a default socket buffer
	reader, writer := conn.NewReader(burst, 1500), conn.NewWriter(udp.Peer{})
	check(socket.SetDeadline(time.Now().Add(time.Minute)))

	open := Config{Interval: time.Millisecond, Duration: time.Minute}.params().append([]byte(magic + "\x01"))
	check(writer.Write(open, len(open)))
	replies, err := reader.Read()
	check(err)
	token, granted, err := parseOpenReply(replies[0].Data[macOffset:])
	check(err)
	session := caller{token: token, layout: newLayout(granted, macOffset)}
	var probes []byte
	for sequence := range uint32(burst) {
		probes = append(probes, session.request(sequence)...)
	}

	b.ResetTimer()
	for sent, echoed := 0, 0; echoed < b.N; echoed += len(replies) {
		for ; sent-echoed <= burst; sent += burst {
			check(writer.Write(probes, session.layout.size))
		}
		replies, err = reader.Read()
		check(err)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "echoes/s")
}
