package netsim_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest/netsim"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomLink(random *rand.Rand) netsim.Link {
	delay := pick(random, 0, ms, 80*ms)
	return netsim.Link{
		Delay: delay, Jitter: pick(random, 0, delay), Loss: pick(random, 0, 0, 0, 0.2, 1), Reorder: pick(random, 0, 0.2),
		Rate: pick(random, 0, 8000, mbit, 20*mbit), Queue: pick(random, ms, 0, time.Second), Window: pick(random, 0, 0, 3000),
		Outage: pick(random, 0, 0, 0, 0, netsim.OutageSilent, netsim.OutageUnreachable),
	}
}

func eachSeed(t *testing.T, test func(*testing.T, *rand.Rand, *netsim.Path)) {
	seeds := uint64(300)
	if testing.Short() {
		seeds /= 10
	}
	for seed := range seeds {
		virtual(t, fmt.Sprint(seed), func(t *testing.T) {
			test(t, rand.New(rand.NewPCG(seed, 0)), newPath(t, netsim.Config{Seed: seed}))
		})
	}
}

// change lets some time pass, sets both links, and checks the ledgers.
func change(t *testing.T, random *rand.Rand, path *netsim.Path, link func() netsim.Link) {
	t.Helper()
	time.Sleep(pick(random, 0, ms/3, 7*ms, 100*ms))
	wantError(t, "SetLinks", path.SetLinks(link(), link()), nil)
	up, down := path.Counts()
	for _, c := range []netsim.Counts{up, down} {
		if c.InFlight < 0 || c.Sent != c.Delivered+c.Lost+c.QueueDrops+c.Oversize+c.ReceiverDrops+c.InFlight {
			t.Errorf("the counts do not add up: %+v", c)
		}
	}
}

func TestStreamsLoseNothingToRandomChanges(t *testing.T) {
	data := noise(150_000)
	eachSeed(t, func(t *testing.T, random *rand.Rand, path *netsim.Path) {
		link := func() netsim.Link {
			link := randomLink(random)
			link.SendBuffer = pick(random, 0, 50_000)
			return link
		}
		change(t, random, path, link)
		intact := make(chan bool, 4)
		for range 2 {
			client, server := path.Pipe()
			for _, end := range []net.Conn{client, server} {
				size, pause := pick(random, 700, 40_000), pick(random, 0, 5*ms)
				go func() {
					for piece := range slices.Chunk(data, size) {
						write(t, end, piece)
						time.Sleep(pause)
					}
					_ = end.(interface{ CloseWrite() error }).CloseWrite()
				}()
				go func() {
					got, err := io.ReadAll(end)
					intact <- err == nil && bytes.Equal(got, data)
				}()
			}
		}
		for range 40 {
			change(t, random, path, link)
		}
		change(t, random, path, func() netsim.Link { return netsim.Link{} })
		for range cap(intact) {
			want(t, "intact", <-intact, true)
		}
		up, down := path.Counts()
		for _, c := range []netsim.Counts{up, down} {
			size := int64(2 * len(data))
			want(t, "packets and bytes", [...]int64{c.Sent, c.SentBytes, c.DeliveredBytes}, [...]int64{c.Delivered, size, size})
		}
	})
}

func TestEveryDatagramHasOneFateThroughRandomChanges(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand, path *netsim.Path) {
		fates := map[uint32][]netsim.Fate{}
		link := func() netsim.Link {
			link := randomLink(random)
			link.Duplicate, link.MTU = pick(random, 0, 0.3), pick(random, 0, 500)
			link.Observe = func(e netsim.Event) {
				seq := number(e.Data)
				if !e.Duplicate {
					fates[seq] = append(fates[seq], e.Fate)
				} else if !slices.Contains(fates[seq], netsim.Delivered) && !slices.Contains(fates[seq], netsim.ReceiverDrop) {
					t.Errorf("a copy of %d crossed the link, whose own fates are %v", seq, fates[seq])
				}
				if e.At.Before(e.Sent) || !e.At.Equal(time.Now()) {
					t.Errorf("at %v, an event of %v", time.Now(), e.At)
				}
			}
			return link
		}
		server, dialer := path.ListenPacket()
		client := dial(t, dialer).(net.PacketConn)
		var sent uint32
		for range 40 {
			change(t, random, path, link)
			for range random.IntN(20) {
				_, _ = pick(random, client, server).WriteTo(numbered(sent, pick(random, 12, 1000)), client.LocalAddr())
				sent++
			}
			if random.IntN(30) == 0 {
				path.Rebind(pick(random, false, true))
			}
		}
		time.Sleep(time.Hour)
		up, down := path.Counts()
		for seq := range sent {
			want(t, "fates of a datagram", len(fates[seq]), 1)
		}
		for end, c := range map[net.PacketConn]netsim.Counts{server: up, client: down} {
			_ = end.SetDeadline(time.Now().Add(ms))
			var read int64
			for _, _, err := end.ReadFrom(nil); err == nil; _, _, err = end.ReadFrom(nil) {
				read++
			}
			want(t, "read and in flight", [...]int64{read, c.InFlight}, [...]int64{c.Delivered + c.Duplicated, 0})
		}
	})
}
