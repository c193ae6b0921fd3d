package netsim_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/netsim"
)

// setUp schedules a change of the up link.
func setUp(t *testing.T, path *netsim.Path, after time.Duration, link netsim.Link) {
	time.AfterFunc(after, func() { wantError(t, "SetLinks", path.SetLinks(link, netsim.Link{}), nil) })
}

// arrivals lists each numbered datagram that comes before EOF, with its time.
func arrivals(conn net.Conn) string {
	var list []string
	for start, b := time.Now(), make([]byte, 2000); ; {
		n, err := conn.Read(b)
		if err != nil {
			return fmt.Sprint(list, " ", err, "@", time.Since(start))
		}
		list = append(list, fmt.Sprint(number(b[:n]), "@", time.Since(start)))
	}
}

func TestAChangeMeetsOnlyWhatIsStillQueued(t *testing.T) {
	// Each datagram takes 10 ms. At 15 ms, one has left and one is half sent.
	old := netsim.Link{Rate: 800_000, Delay: 100 * ms}
	for name, c := range map[string]struct {
		link            netsim.Link
		arrivals        string
		lost, queueDrop int64
	}{
		"none":    {old, "[0@110ms 1@120ms 2@130ms 3@140ms] EOF@140ms", 0, 0},
		"faster":  {netsim.Link{Rate: 8 * mbit, Delay: 100 * ms}, "[0@110ms 1@115.5ms 2@116.5ms 3@117.5ms] EOF@117.5ms", 0, 0},
		"slower":  {netsim.Link{Rate: 200_000, Delay: 100 * ms}, "[0@110ms 1@135ms 2@175ms] EOF@175ms", 0, 1},
		"shorter": {netsim.Link{Rate: 800_000}, "[1@20ms 2@30ms 3@40ms 0@110ms] EOF@110ms", 0, 0},
		"perfect": {netsim.Link{}, "[1@15ms 2@15ms 3@15ms 0@110ms] EOF@110ms", 0, 0},
		"outage":  {netsim.Link{Outage: netsim.OutageSilent}, "[0@110ms] EOF@1.1s", 3, 0},
	} {
		virtual(t, name, func(t *testing.T) {
			path := newPath(t, netsim.Config{Up: old})
			client, server := path.DatagramPipe()
			for seq := range uint32(4) {
				write(t, client, numbered(seq, 1000))
			}
			client.Close()
			setUp(t, path, 15*ms, c.link)
			setUp(t, path, time.Second, old)
			want(t, "arrivals", arrivals(server), c.arrivals)
			up, _ := path.Counts()
			want(t, "lost, dropped and in flight", [...]int64{up.Lost, up.QueueDrops, up.InFlight}, [...]int64{c.lost, c.queueDrop, 0})
		})
	}
}

func TestDatagramsInAnOutage(t *testing.T) {
	for outage, writeErr := range map[netsim.Outage]error{netsim.OutageSilent: nil, netsim.OutageUnreachable: syscall.ENETUNREACH} {
		virtual(t, fmt.Sprint(outage), func(t *testing.T) {
			path := newPath(t, netsim.Config{Up: netsim.Link{Outage: outage}})
			client, server := path.DatagramPipe()
			_, err := client.Write(numbered(0, 12))
			wantError(t, "Write", err, writeErr)
			_, isOpError := err.(*net.OpError) //nolint:errorlint // it must be outermost, as in package net
			want(t, "is an OpError", isOpError, writeErr != nil)
			write(t, server, numbered(0, 12))

			wantError(t, "SetLinks", path.SetLinks(netsim.Link{}, netsim.Link{}), nil)
			write(t, client, numbered(1, 12))
			client.Close()
			want(t, "arrivals", arrivals(server), "[1@0s] EOF@0s")
			up, down := path.Counts()
			want(t, "lost", [...]int64{up.Lost, down.Lost}, [...]int64{1, 0})
		})
	}
}

func TestAStreamWaitsOutADeadLink(t *testing.T) {
	live := netsim.Link{Rate: 8 * mbit, Delay: 10 * ms}
	for name, dead := range map[string]netsim.Link{
		"silent": {Outage: netsim.OutageSilent}, "unreachable": {Outage: netsim.OutageUnreachable}, "total loss": {Loss: 1},
	} {
		// At 980 ms the writer has closed, and its last bytes are in the queue.
		for _, from := range []time.Duration{500 * ms, 980 * ms} {
			virtual(t, fmt.Sprint(name, " ", from), func(t *testing.T) {
				path := newPath(t, netsim.Config{Up: live})
				client, server := path.Pipe()
				setUp(t, path, from, dead)
				setUp(t, path, from+time.Minute, live)
				time.AfterFunc(time.Minute, func() {
					up, _ := path.Counts()
					want(t, "bytes before the outage", up.DeliveredBytes, from.Microseconds())
				})
				start, data := time.Now(), noise(1e6)
				want(t, "intact", bytes.Equal(carry(t, client, server, data), data), true)
				want(t, "time", time.Since(start), time.Minute+1010*ms)
				up, _ := path.Counts()
				want(t, "sent", [...]int64{up.Sent, up.SentBytes}, [...]int64{up.Delivered, 1e6})
			})
		}
		virtual(t, name+" EOF", func(t *testing.T) {
			path := newPath(t, netsim.Config{Up: dead})
			client, server := path.Pipe()
			client.Close()
			setUp(t, path, time.Minute, live)
			want(t, "arrivals", arrivals(server), "[] EOF@1m0.01s")
		})
		virtual(t, name+" writer", func(t *testing.T) {
			client, _ := newPath(t, netsim.Config{Up: dead}).Pipe()
			_ = client.SetWriteDeadline(time.Now().Add(time.Minute))
			n, err := client.Write(make([]byte, 32<<20))
			wantError(t, "Write", err, os.ErrDeadlineExceeded)
			want(t, "took a window", n >= 1<<20 && n < 4<<20, true)
		})
	}
}

func TestAStreamFitsItsNewLink(t *testing.T) {
	slow, fast := netsim.Link{Rate: 64_000, Delay: ms}, netsim.Link{Rate: 200 * mbit, Delay: 300 * ms}
	for name, links := range map[string][2]netsim.Link{"faster and longer": {slow, fast}, "slower": {fast, slow}} {
		virtual(t, name, func(t *testing.T) {
			before, after := links[0], links[1]
			before.SendBuffer, after.SendBuffer = 1<<20, 1<<20
			path := newPath(t, netsim.Config{Up: before})
			client, server := path.Pipe()
			defer client.Close()
			defer server.Close()
			go func() {
				for block := make([]byte, 1<<20); ; {
					if _, err := client.Write(block); err != nil {
						return
					}
				}
			}()
			read := func(d time.Duration) float64 {
				_ = server.SetReadDeadline(time.Now().Add(d))
				n, _ := io.Copy(io.Discard, server)
				return float64(n) * 8 / d.Seconds()
			}
			setUp(t, path, 100*ms, after)
			read(500 * ms)
			for range 3 {
				wantNear(t, "rate", read(300*ms), float64(after.Rate), 0.03*float64(after.Rate))
			}
			// The queue is the new link's too.
			probe, far := path.Pipe()
			start := time.Now()
			write(t, probe, []byte{0})
			_, _ = far.Read(make([]byte, 1))
			wantNear(t, "delay under load", time.Since(start), after.Delay+50*ms, 10*ms)
		})
	}
}

func TestTheDeclaredMTUFollowsTheLink(t *testing.T) {
	path := newPath(t, netsim.Config{Up: netsim.Link{MTU: 500}})
	inner, peer := newPath(t, netsim.Config{}).DatagramPipe()
	defer peer.Close()
	wrapped := path.Wrap(inner)
	defer wrapped.Close()
	wantError(t, "SetLinks", path.SetLinks(netsim.Link{MTU: 900}, netsim.Link{}), nil)
	want(t, "MaxDatagramSize", wrapped.(interface{ MaxDatagramSize() int }).MaxDatagramSize(), 900)
}

func TestALateObserverMayKeepWhatItSees(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t, netsim.Config{Up: netsim.Link{Delay: ms}})
		client, server := path.DatagramPipe()
		var kept []byte
		write(t, client, []byte("one"))
		setUp(t, path, 0, netsim.Link{Observe: func(e netsim.Event) { kept = e.Data }})
		_, _ = server.Read(make([]byte, 3))
		first := kept
		write(t, client, []byte("two"))
		want(t, "kept", string(first), "one")
	})
}
