package netsim_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/internal/meter"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

var _ interface {
	net.Conn
	net.PacketConn
	transport.DatagramLine
} = (*netsim.DatagramConn)(nil)

// numbered holds its number three times, so that one flipped bit is both
// detected and outvoted.
func numbered(seq uint32, size int) []byte {
	b := make([]byte, size)
	for i := range 3 {
		binary.BigEndian.PutUint32(b[4*i:], seq)
	}
	return b
}

func number(b []byte) uint32 {
	x, y, z := binary.BigEndian.Uint32(b), binary.BigEndian.Uint32(b[4:]), binary.BigEndian.Uint32(b[8:])
	return x&y | x&z | y&z
}

// exchange sends n datagrams, one each millisecond, and returns their numbers
// as they arrived, with the receiver's own count of them.
func exchange(t *testing.T, path *netsim.Path, n, size int) (order []uint32, seen netsim.Counts) {
	client, server := path.DatagramPipe()
	defer server.Close()
	start := time.Now()
	go func() {
		defer client.Close()
		for seq := range uint32(n) {
			write(t, client, numbered(seq, size))
			time.Sleep(ms)
		}
	}()
	var delays meter.Histogram
	arrived, highest, buffer := map[uint32]bool{}, uint32(0), make([]byte, 2000)
	for {
		size, err := server.Read(buffer)
		if err != nil {
			wantError(t, "Read", err, io.EOF)
			seen.Delay = delays.Summary()
			return order, seen
		}
		seq := number(buffer)
		order = append(order, seq)
		if arrived[seq] {
			seen.Duplicated++
			continue
		}
		arrived[seq] = true
		seen.Delivered++
		seen.DeliveredBytes += int64(size)
		delays.Add(time.Since(start) - time.Duration(seq)*ms)
		if seq < highest {
			seen.Reordered++
		}
		highest = max(highest, seq)
		if !bytes.Equal(buffer[:size], numbered(seq, size)) {
			seen.Corrupted++
		}
	}
}

func TestCountsEqualWhatTheReceiverSees(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			const n = 300
			r := rand.New(rand.NewPCG(seed, 0))
			chance := func() float64 { return float64(r.IntN(3)) * r.Float64() / 4 }
			var tally netsim.Tally
			link := netsim.Link{
				Delay: time.Duration(10+r.IntN(100)) * ms, Jitter: time.Duration(r.IntN(10)) * ms,
				Loss: chance(), Duplicate: chance(), Reorder: chance(), Corrupt: chance(),
				Rate: stats.Rate(r.IntN(10)) * mbit, Queue: time.Duration(r.IntN(20)) * ms, Observe: tally.Add,
			}
			size := 12 + r.IntN(1400)
			path := newPath(t, netsim.Config{Up: link, Seed: seed})
			_, seen := exchange(t, path, n, size)
			up, down := path.Counts()
			want(t, "down", down, netsim.Counts{})
			want(t, "drops", up.Lost+up.QueueDrops, n-seen.Delivered)
			seen.Sent, seen.SentBytes, seen.Lost, seen.QueueDrops = n, int64(n*size), up.Lost, up.QueueDrops
			for name, counts := range map[string]netsim.Counts{"Counts": up, "Tally": tally.Counts()} {
				want(t, name+" delay", *counts.Delay, *seen.Delay)
				counts.Delay = seen.Delay
				want(t, name, counts, seen)
			}
			if t.Failed() {
				t.Fatalf("seed %d: %+v", seed, link)
			}
		})
	}
}

func TestChancesAndJitterMatchTheirSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, seen := exchange(t, newPath(t, netsim.Config{Up: netsim.Link{Loss: 0.2, Duplicate: 0.1, Reorder: 0.05, Corrupt: 0.3}}), 10000, 12)
		// Each bound is four standard deviations.
		wantNear(t, "delivered", seen.Delivered, 8000, 160)
		wantNear(t, "duplicated", seen.Duplicated, 800, 110)
		wantNear(t, "reordered", seen.Reordered, 400, 80)
		wantNear(t, "corrupted", seen.Corrupted, 2400, 170)

		_, seen = exchange(t, newPath(t, netsim.Config{Up: netsim.Link{Delay: 50 * ms, Jitter: 5 * ms}}), 10000, 12)
		wantNear(t, "mean", seen.Delay.Mean, 50*ms, ms/8)
		wantNear(t, "min", seen.Delay.Min, 45*ms+ms/20, ms/20)
		wantNear(t, "max", seen.Delay.Max, 55*ms-ms/20, ms/20)
	})
}

func TestSeedFixesTheOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := func(seed uint64) []uint32 {
			link := netsim.Link{Delay: 9 * ms, Jitter: 3 * ms, Loss: 0.1, Duplicate: 0.1}
			order, _ := exchange(t, newPath(t, netsim.Config{Up: link, Seed: seed}), 200, 12)
			return order
		}
		want(t, "same seed, same order", slices.Equal(run(1), run(1)), true)
		want(t, "other seed, same order", slices.Equal(run(1), run(2)), false)
	})
}

func TestScript(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faults := map[int64]netsim.Fault{
			1: {Drop: true},
			2: {Delay: 3 * ms / 2},
			4: {Copies: []time.Duration{0, time.Second}},
			5: {Replace: numbered(50, 12)},
		}
		var even netsim.Tally
		path := newPath(t, netsim.Config{Up: netsim.Link{
			Script: func(d netsim.Datagram) netsim.Fault { return faults[d.Seq] },
			Observe: func(e netsim.Event) {
				if number(e.Data)%2 == 0 {
					even.Add(e)
				}
			},
		}})
		if order, _ := exchange(t, path, 7, 12); !slices.Equal(order, []uint32{0, 3, 2, 4, 4, 50, 6, 4}) {
			t.Errorf("order %v", order)
		}
		up, _ := path.Counts()
		up.Delay = nil
		want(t, "counts", up, netsim.Counts{Sent: 7, Delivered: 6, Lost: 1, Reordered: 1, Duplicated: 2, Corrupted: 1, SentBytes: 84, DeliveredBytes: 72})
		want(t, "even delivered", even.Counts().Delivered, 4)
		want(t, "even reordered", even.Counts().Reordered, 0)
	})
}

func TestFullQueueDropsTheTail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t, netsim.Config{Up: netsim.Link{Rate: 8 * mbit, Queue: 10 * ms}})
		client, _ := path.DatagramPipe()
		for range 100 {
			write(t, client, make([]byte, 1000)) // a millisecond each
		}
		up, _ := path.Counts()
		want(t, "in flight", up.InFlight, 11)
		want(t, "queue drops", up.QueueDrops, 89)
		time.Sleep(time.Second)
		up, _ = path.Counts()
		want(t, "longest delay", up.Delay.Max, 11*ms)
	})
}

func TestMTUPolicies(t *testing.T) {
	for _, c := range []struct {
		policy   netsim.MTUPolicy
		declared int
		err      error
	}{{netsim.MTUDeclared, 1200, syscall.EMSGSIZE}, {netsim.MTURefused, 65507, syscall.EMSGSIZE}, {netsim.MTUSilent, 65507, nil}} {
		path := newPath(t, netsim.Config{Up: netsim.Link{MTU: 1200, MTUPolicy: c.policy}})
		client, _ := path.DatagramPipe()
		want(t, "MaxDatagramSize", client.MaxDatagramSize(), c.declared)
		write(t, client, make([]byte, 1200))
		_, err := client.Write(make([]byte, 1201))
		wantError(t, "Write", err, c.err)
		up, _ := path.Counts()
		want(t, "delivered and oversize", [2]int64{up.Delivered, up.Oversize}, [2]int64{1, 1})
	}
}

func TestReceiverDropsAreCounted(t *testing.T) {
	path := newPath(t, netsim.Config{Up: netsim.Link{Window: 1, Duplicate: 1}})
	client, server := path.DatagramPipe()
	write(t, client, []byte("unread"))
	write(t, client, []byte("no room"))
	server.Close()
	write(t, client, []byte("closed"))
	up, _ := path.Counts()
	up.Delay = nil
	want(t, "counts", up, netsim.Counts{Sent: 3, Delivered: 1, Unread: 1, ReceiverDrops: 2, DuplicateDrops: 3, SentBytes: 19, DeliveredBytes: 6})
}

func TestListenPacketTellsClientsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t, netsim.Config{Up: netsim.Link{Delay: 40 * ms}, Down: netsim.Link{Delay: 10 * ms}})
		server, dialer := path.ListenPacket()
		defer server.Close()
		go func() {
			for {
				_, from, err := server.ReadFrom(nil)
				if err != nil {
					return
				}
				_, _ = server.WriteTo([]byte(from.(*net.UDPAddr).String()), from)
			}
		}()
		a, b, gone := dial(t, dialer), dial(t, dialer), dial(t, dialer)
		want(t, "same address", a.LocalAddr().String() == b.LocalAddr().String(), false)
		write(t, gone, nil)
		gone.Close()
		for _, client := range []net.Conn{a, b} {
			start, reply := time.Now(), make([]byte, 100)
			write(t, client, nil)
			n, from, err := client.(net.PacketConn).ReadFrom(reply)
			wantError(t, "ReadFrom", err, nil)
			want(t, "reply", string(reply[:n]), client.LocalAddr().String())
			want(t, "from", from, server.LocalAddr())
			want(t, "round trip", time.Since(start), 50*ms)
		}
		_, down := path.Counts()
		want(t, "replies to a closed client", down.ReceiverDrops, 1)
	})
}
