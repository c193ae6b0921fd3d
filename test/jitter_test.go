package test

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/finetime"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

// blurStamps copies frames, and stamps each DATA anew with an error of up to noise.
// The right jitter is then known, whatever delayed the frames before.
func blurStamps(noise time.Duration, write func([]byte) (int, error), readFrame func([]byte) (int, error)) {
	random, buf := rand.New(rand.NewPCG(1, 2)), make([]byte, 256<<10)
	for began := finetime.Now(); ; {
		n, err := readFrame(buf)
		if err != nil {
			return
		}
		if h := headerOf(buf[:n]); h.Type == frame.Data {
			h.Time = 1 + uint64(finetime.Since(began).Microseconds()+random.Int64N(noise.Microseconds()))
			h.Aux1 = extension.DataCheck(&h)
			h.Put(buf)
		}
		if _, err := write(buf[:n]); err != nil {
			return
		}
	}
}

func streamFrames(c net.Conn) func([]byte) (int, error) {
	return func(buf []byte) (int, error) {
		if _, err := io.ReadFull(c, buf[:frame.HeaderSize]); err != nil {
			return 0, err
		}
		n, err := io.ReadFull(c, buf[frame.HeaderSize:][:headerOf(buf).Length])
		return frame.HeaderSize + n, err
	}
}

// blurringRelay carries one line to server, so that both ends keep bare sockets.
func blurringRelay(t *testing.T, network, server string, noise time.Duration) transport.Dialer {
	ln, conn, err := transport.Socket{}.Listen(t.Context(), "127.0.0.1:0")
	must(0, err)
	far := must(net.Dial(network, server))
	var relaying sync.WaitGroup
	t.Cleanup(func() { ln.Close(); conn.Close(); far.Close(); relaying.Wait() })
	if network == "udp" {
		sock.GrowBuffers(conn, 4<<20)
		sock.GrowBuffers(far.(*net.UDPConn), 4<<20)
		relaying.Go(func() {
			hello := make([]byte, 2048)
			n, client, err := conn.ReadFrom(hello)
			if err != nil {
				return
			}
			_, _ = far.Write(hello[:n])
			relaying.Go(func() { blurStamps(noise, func(b []byte) (int, error) { return conn.WriteTo(b, client) }, far.Read) })
			blurStamps(noise, far.Write, conn.Read)
		})
		return transport.UDP(ln.Addr().String())
	}
	relaying.Go(func() {
		near, err := ln.Accept()
		if err != nil {
			return
		}
		relaying.Go(func() { blurStamps(noise, near.Write, streamFrames(far)); near.Close() })
		blurStamps(noise, far.Write, streamFrames(near))
	})
	return transport.TCP(ln.Addr().String())
}

func TestFastPathsChangeNoJitter(t *testing.T) {
	for _, c := range []struct {
		network string
		noise   time.Duration
		config  speedtest.Config
	}{
		// On a busy machine, a stream's reader is often late by some milliseconds.
		{"tcp", 100 * ms, speedtest.Config{PayloadSize: 7000, Bytes: 128 << 20}},      // packed
		{"tcp", 100 * ms, speedtest.Config{PayloadSize: 16 << 10, Bytes: 128 << 20}},  // gathered
		{"tcp", 100 * ms, speedtest.Config{PayloadSize: 128 << 10, Bytes: 128 << 20}}, // lent, and discarded
		{"udp", 2 * ms, speedtest.Config{PayloadSize: 100, Bytes: 400_000, Rate: 20 * mbit}},
	} {
		for _, portable := range []bool{false, true} {
			t.Run(fmt.Sprint(c.network, c.config.PayloadSize, portable), func(t *testing.T) {
				c.config.Direction, c.config.NoFastPaths = speedtest.Bidirectional, portable
				relay := blurringRelay(t, c.network, serveLoopback(t, &speedtest.Server{NoFastPaths: portable}), c.noise)
				for direction, flow := range succeed(t, c.config, relay).Flows {
					// These are of the distance between two uniform draws. Each run has at least
					// 500 samples, which puts the bounds five standard errors out.
					got := flow.Receiver.DelayVariation
					quantile := func(q float64) time.Duration { return time.Duration(float64(c.noise) * (1 - math.Sqrt(1-q))) }
					near(t, fmt.Sprint(direction, "'s p50"), got.P50, quantile(0.5), 0.27)
					near(t, fmt.Sprint(direction, "'s p90"), got.P90, quantile(0.9), 0.17)
				}
			})
		}
	}
}
