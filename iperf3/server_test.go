package iperf3_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/iperf3"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

var slowLink = netsim.Link{Rate: mbit, Delay: 5 * ms}

// A script is a client that is driven by hand.
type script struct {
	t *testing.T
	transport.Line
	cookie string
}

func (r *rig) script(t *testing.T) *script {
	s := &script{t, must(r.tcp.Dial(t.Context())), strings.Repeat("a", 36) + "\x00"}
	t.Cleanup(func() { s.Close() })
	return s.say(s.cookie).hear(9)
}

func (s *script) say(text string) *script {
	_, _ = io.WriteString(s, text) // what follows shows a failure
	return s
}

func (s *script) message(text string) *script {
	return s.say(framed(text))
}

func (s *script) hear(want ...byte) *script {
	s.t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(s, got); err != nil || !slices.Equal(got, want) {
		s.t.Fatalf("heard %v, %v; want %v", got, err, want)
	}
	return s
}

func (s *script) hearError(number byte) { s.t.Helper(); s.hear(0xfe, 0, 0, 0, number) }

func (s *script) stream(r *rig) transport.Line {
	stream := must(r.tcp.Dial(s.t.Context()))
	s.t.Cleanup(func() { stream.Close() })
	must(io.WriteString(stream, s.cookie))
	return stream
}

func TestLimitsRefuseWithIPerf3sNumbers(t *testing.T) {
	for name, c := range map[string]struct {
		limits speedtest.Limits
		params string
		number byte
	}{
		"time":          {speedtest.Limits{MaxDuration: time.Minute}, `"time":50,"omit":11`, 37},
		"rate":          {speedtest.Limits{MaxRate: mbit}, `"time":1,"bandwidth":600000,"parallel":2`, 27},
		"no rate":       {speedtest.Limits{MaxRate: mbit}, `"time":1`, 27},
		"burst":         {speedtest.Limits{MaxRate: mbit}, `"time":1,"bandwidth":1000,"burst":1000,"reverse":true`, 27},
		"bytes":         {speedtest.Limits{MaxBytes: 1 << 20}, `"blockcount":9`, 101},
		"lines":         {speedtest.Limits{MaxLinesPerAddress: 4}, `"time":1,"parallel":2,"bidirectional":true`, 101},
		"buffers":       {speedtest.Limits{}, `"time":1,"window":100000000`, 101},
		"sctp":          {speedtest.Limits{}, `"sctp":false`, 18},
		"streams":       {speedtest.Limits{}, `"parallel":129`, 6},
		"block":         {speedtest.Limits{}, `"len":1048577`, 7},
		"datagram":      {speedtest.Limits{}, `"udp":true,"len":15`, 20},
		"negative time": {speedtest.Limits{}, `"time":-1`, 5},
		"overflow":      {speedtest.Limits{}, `"blockcount":9000000000000000000`, 114},
		"wrong type":    {speedtest.Limits{}, `"time":"1"`, 114},
		"affinity":      {speedtest.Limits{}, `"server_affinity":0`, 132},
		"long":          {speedtest.Limits{}, `"title":"` + strings.Repeat("x", 8<<10) + `"`, 114},
	} {
		virtual(t, name, func(t *testing.T) {
			r := simulate(t, &speedtest.Server{Limits: c.limits}, slowLink)
			r.script(t).message("{" + c.params + "}").hearError(c.number)
		})
	}
}

func TestLimitsBindTheRealTraffic(t *testing.T) {
	for name, c := range map[string]struct {
		limits speedtest.Limits
		params string
		number byte
		latest time.Duration
	}{
		"faster than it said":      {speedtest.Limits{MaxRate: mbit / 10}, `{"time":20,"bandwidth":1000,"len":100}`, 27, time.Second},
		"more than it may":         {speedtest.Limits{MaxBytes: 100_000}, `{"time":20}`, 101, 2 * time.Second},
		"no end":                   {speedtest.Limits{MaxDuration: 5 * time.Second}, `{}`, 37, 6 * time.Second},
		"no end, down":             {speedtest.Limits{MaxDuration: 5 * time.Second}, `{"reverse":true}`, 37, 6 * time.Second},
		"longer than it said":      {speedtest.Limits{}, `{"time":1}`, 160, 32 * time.Second},
		"more than it said":        {speedtest.Limits{}, `{"num":1}`, 160, 34 * time.Second},
		"more than it asked, down": {speedtest.Limits{}, `{"num":1,"reverse":true}`, 160, 34 * time.Second},
	} {
		virtual(t, name, func(t *testing.T) {
			r := simulate(t, &speedtest.Server{Limits: c.limits}, slowLink)
			s := r.script(t).message(c.params).hear(10)
			stream, began := s.stream(r), time.Now()
			s.hear(1, 2)
			go func() {
				if strings.Contains(c.params, "reverse") {
					_, _ = io.Copy(io.Discard, stream)
				}
				for _, err := stream.Write(nil); err == nil; {
					_, err = stream.Write(make([]byte, 4096))
				}
			}()
			if s.hearError(c.number); time.Since(began) > c.latest {
				t.Errorf("it ran for %v", time.Since(began))
			}
		})
	}
}

func TestAClientThatStopsAnywhereLosesItsPlace(t *testing.T) {
	steps := []func(*script, *rig){
		func(s *script, _ *rig) { s.say("\x00\x00\x00\x10{") },
		func(s *script, _ *rig) { s.say(`"time":1      }`).hear(10) },
		func(s *script, r *rig) { s.stream(r); s.hear(1, 2) },
		func(s *script, _ *rig) { s.say("\x04").hear(13) },
		func(s *script, _ *rig) { s.say("\x00\x00\x01\x00{") },
	}
	for n := range len(steps) + 1 {
		virtual(t, fmt.Sprint(n), func(t *testing.T) {
			r := simulate(t, &speedtest.Server{Limits: speedtest.Limits{MaxTests: 1}}, slowLink)
			s := r.script(t)
			for _, step := range steps[:n] {
				step(s, r)
			}
			closed := make(chan time.Time)
			go func() {
				_, _ = io.Copy(io.Discard, s)
				closed <- time.Now()
			}()
			if began := time.Now(); (<-closed).Sub(began) > 35*time.Second {
				t.Errorf("it was kept for %v", time.Since(began))
			}
			if r.run(t, speedtest.Config{Duration: time.Second}); r.Stats().ActiveLines != 0 {
				t.Errorf("%+v", r.Stats())
			}
		})
	}
}

func TestASilentTestGivesUpItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := simulate(t, new(speedtest.Server), slowLink)
		s := r.script(t).message(`{"time":3000}`).hear(10)
		s.stream(r)
		began := time.Now()
		if s.hear(1, 2).hearError(144); time.Since(began) > 130*time.Second {
			t.Errorf("it was kept for %v", time.Since(began))
		}
		r.script(t).message(`{"udp":true,"parallel":128,"bidirectional":true}`).hear(10)
		r.run(t, speedtest.Config{Mode: speedtest.UDP, Duration: time.Second}) // from the same address
	})
}

func TestADownloadWithinTheLimitOnBytesFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := simulate(t, &speedtest.Server{Limits: speedtest.Limits{MaxBytes: 2 << 20}}, netsim.Link{Rate: 10 * mbit, Delay: 5 * ms, SendBuffer: 1 << 20})
		r.run(t, speedtest.Config{Direction: speedtest.Download, Bytes: 1900 << 10, Streams: 2})
	})
}

func TestALateRepeatOfAGreetingIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := simulate(t, new(speedtest.Server), slowLink)
		r.script(t).message(`{"udp":true,"time":10}`).hear(10)
		stream := must(r.udp.Dial(t.Context()))
		defer stream.Close()
		for range 2 {
			must(stream.Write([]byte("9876")))
			must(stream.Read(make([]byte, 4)))
			time.Sleep(3 * time.Second)
		}
	})
}

func TestClientsTakeTurnsWithOurOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := simulate(t, &speedtest.Server{Limits: speedtest.Limits{MaxTests: 1}}, slowLink)
		ln, own := r.path.Listen()
		go func() { _ = r.Serve(ln) }()
		go func() {
			_, _ = must(speedtest.NewClient(speedtest.Config{Duration: 2 * time.Second}, own)).Run(t.Context())
		}()
		time.Sleep(time.Second)
		if _, err := r.client(speedtest.Config{}).Run(t.Context()); !errors.Is(err, speedtest.ErrBusy) {
			t.Errorf("beside another test: %v", err)
		}
		time.Sleep(3 * time.Second)
		for range 3 { // each finds the last one's place free
			r.run(t, speedtest.Config{Duration: time.Second})
		}
	})
}

func TestEachTestIsOneRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests []speedtest.Request
		tests := make(chan *speedtest.Result, 2)
		r := simulate(t, &speedtest.Server{
			Admit: func(_ context.Context, req *speedtest.Request) error {
				if requests = append(requests, *req); req.Settings.Streams == 1 {
					return errors.New("no")
				}
				return nil
			},
			OnTest: func(res *speedtest.Result) { tests <- res },
		}, slowLink)
		if _, err := r.client(speedtest.Config{}).Run(t.Context()); !errors.Is(err, speedtest.ErrRefused) {
			t.Errorf("refused by the hook: %v", err)
		}
		r.run(t, speedtest.Config{Streams: 3, Duration: time.Second})
		if res := <-tests; len(res.Streams) != 3 || len(requests) != 2 || requests[1].Protocol != "iperf3" || requests[1].Settings.Duration != time.Second {
			t.Errorf("%+v\n%+v", res, requests)
		}
		if stats := r.Stats(); stats.Served != 1 || stats.Refused != 1 || stats.BytesReceived == 0 {
			t.Errorf("%+v", stats)
		}
	})
}

func TestAKeyKeepsThemOut(t *testing.T) {
	ln, packets, err := transport.Socket{}.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if err := iperf3.Serve(&speedtest.Server{Key: []byte("k")}, ln, packets); !errors.As(err, new(*speedtest.ConfigError)) {
		t.Errorf("with a key: %v", err)
	}
	if ln.Close() == nil || packets.Close() == nil {
		t.Error("it left a socket open")
	}
	synctest.Test(t, func(t *testing.T) {
		r := simulate(t, new(speedtest.Server), slowLink)
		synctest.Wait()
		r.SetKey([]byte("k"))
		r.script(t).message(`{"time":1}`).hearError(142)
	})
}

func TestShutdownWaitsAndCloseTells(t *testing.T) {
	for _, closes := range []bool{false, true} {
		virtual(t, fmt.Sprint("closes ", closes), func(t *testing.T) {
			r := simulate(t, new(speedtest.Server), slowLink)
			time.AfterFunc(time.Second, func() {
				if closes {
					r.Close()
				} else if err := r.Shutdown(t.Context()); err != nil {
					t.Error(err)
				}
			})
			res, err := r.client(speedtest.Config{Mode: speedtest.UDP, Direction: speedtest.Download, Rate: mbit / 2}).Run(t.Context())
			if closes != errors.As(err, new(*speedtest.PeerError)) || !closes && res.Download.Receiver.Lost > 0 {
				t.Errorf("%v, with %+v", err, res.Download)
			}
			within(t, "rate", res.Download.Rate, mbit/2, 0.03)
			time.Sleep(5 * time.Second)
		})
	}
}

func TestUDPGoesOnlyToTheControlConnectionsAddress(t *testing.T) {
	r := onLoopback(t, new(speedtest.Server))
	stranger, err := net.DialUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 2)}, must(net.ResolveUDPAddr("udp", r.addr)))
	if err != nil {
		t.Skip(err)
	}
	defer stranger.Close()
	own := must(net.Dial("udp", r.addr))
	defer own.Close()

	s := r.script(t).message(`{"udp":true,"reverse":true,"bandwidth":1000000,"len":1000}`).hear(10)
	must(stranger.Write([]byte("9876")))
	must(own.Write([]byte("9876")))
	s.hear(1, 2)
	buf := make([]byte, 2000)
	for _, size := range []int{4, 1000, 1000} {
		if n := must(own.Read(buf)); n != size {
			t.Fatalf("the client got %d bytes, want %d", n, size)
		}
	}
	s.Close()
	if res := <-r.results; res.Success {
		t.Error("the test outlasted its control connection")
	}
	for name, conn := range map[string]net.Conn{"a stranger": stranger, "a client that has left": own} {
		_ = conn.SetReadDeadline(time.Now().Add(20 * ms))
		if conn == own {
			_, _ = io.Copy(io.Discard, conn) // what had been sent
		}
		_ = conn.SetReadDeadline(time.Now().Add(50 * ms))
		if n, err := conn.Read(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s got %d bytes, %v", name, n, err)
		}
	}
}

func TestBurstsGoTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := simulate(t, new(speedtest.Server), netsim.Link{})
		s := r.script(t).message(`{"udp":true,"reverse":true,"time":1,"bandwidth":400000,"len":1000,"burst":10}`).hear(10)
		stream := must(r.udp.Dial(t.Context()))
		defer stream.Close()
		must(stream.Write([]byte("9876")))
		s.hear(1, 2)
		began, buf := time.Now(), make([]byte, 2000)
		must(stream.Read(buf))
		for n := range 50 {
			must(stream.Read(buf))
			if due := time.Duration(n/10) * 200 * ms; (time.Since(began)-due).Abs() > ms || binary.BigEndian.Uint32(buf[8:]) != uint32(n+1) {
				t.Fatalf("datagram %d came after %v, numbered %x", n+1, time.Since(began), buf[8:12])
			}
		}
	})
}

func TestAStreamTakesItsDirectionFromItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := simulate(t, new(speedtest.Server), slowLink)
		s := r.script(t).message(`{"time":1,"bidirectional":true}`).hear(10)
		first := must(r.tcp.Dial(t.Context()))
		defer first.Close()
		second := s.stream(r)
		time.Sleep(time.Second)
		must(io.WriteString(first, s.cookie)) // as if it had been lost, and sent again
		s.hear(1, 2)
		must(second.Read(make([]byte, 1)))
	})
}
