package irtt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

func isEcho(packet []byte) bool { return flags(packet[flagsOffset])&(flagOpen|flagClose) == 0 }

// tallied returns the link, counting what it does to echoes.
func tallied(link netsim.Link, tally *netsim.Tally) netsim.Link {
	link.Observe = func(e netsim.Event) {
		if isEcho(e.Data) {
			tally.Add(e)
		}
	}
	return link
}

// scripted returns a 10 ms link that applies faults to the datagrams with these numbers.
func scripted(faults map[int64]netsim.Fault) netsim.Link {
	return netsim.Link{Delay: 10 * ms, Script: func(d netsim.Datagram) netsim.Fault { return faults[d.Seq] }}
}

func TestFiguresEqualTheLinks(t *testing.T) {
	for _, reports := range statsNames[1:] {
		synctest.Test(t, func(t *testing.T) {
			var upTally, downTally netsim.Tally
			up := tallied(netsim.Link{Delay: 30 * ms, Loss: 0.05}, &upTally)
			down := tallied(netsim.Link{Delay: 12 * ms, Loss: 0.1}, &downTally)
			config := Config{Interval: 10 * ms, Duration: 20 * time.Second, ReceivedStats: reports}
			var lastAnswered uint64
			config.OnProbe = func(p stats.Probe) {
				if p.Measured() {
					lastAnswered = p.Sequence
				}
			}
			got, err := Ping(t.Context(), config, serveOver(t, new(Server), up, down))
			if err != nil || got.Sent != 2000 || lastAnswered != 1999 {
				t.Fatalf("%v; sent %d, of which the last must be answered, not %d", err, got.Sent, lastAnswered)
			}
			lostUp, lostDown := upTally.Counts().Lost, downTally.Counts().Lost
			if *got.LostUpstream != lostUp || *got.LostDownstream != lostDown || got.Lost != lostUp+lostDown || lostUp == 0 {
				t.Errorf("%s: lost %d, %d up and %d down; the links lost %d and %d", reports, got.Lost, *got.LostUpstream, *got.LostDownstream, lostUp, lostDown)
			}
			for want, d := range map[time.Duration]*stats.Distribution{42 * ms: got.RTT, 30 * ms: got.UpstreamDelay, 12 * ms: got.DownstreamDelay, 0: got.IPDV} {
				if d.Min != want || d.P50 != want || d.Max != want {
					t.Errorf("got %+v, want %v throughout", d, want)
				}
			}
		})
	}
}

func TestFiguresOnAnUnrulyPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var upTally, downTally netsim.Tally
		link := netsim.Link{Delay: 30 * ms, Jitter: 20 * ms, Loss: 0.05, Duplicate: 0.05}
		dialer := serveOver(t, new(Server), tallied(link, &upTally), tallied(link, &downTally))
		got, err := Ping(t.Context(), Config{Interval: 10 * ms, Duration: 20 * time.Second}, dialer)
		if err != nil {
			t.Fatal(err)
		}
		lostUp := upTally.Counts().Lost
		if *got.LostUpstream > lostUp || *got.LostDownstream > got.Lost-lostUp || got.Late == 0 || got.Duplicates == 0 {
			t.Errorf("%d up and %d down of %+v; the link lost %d up", *got.LostUpstream, *got.LostDownstream, got, lostUp)
		}
	})
}

func TestEachFaultIsCountedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := scripted(map[int64]netsim.Fault{0: {Drop: true}, 5: {Drop: true}}) // the first open, and probe 3
		down := scripted(map[int64]netsim.Fault{
			2: {Copies: []time.Duration{ms}}, 5: {Delay: 150 * ms}, 7: {Drop: true},
			8: {Replace: []byte("junk")}, 9: {Replace: []byte(magic + "\x02 too short")},
		})
		got, err := Ping(t.Context(), Config{Interval: 100 * ms, Duration: 2 * time.Second}, serveOver(t, new(Server), up, down))
		if err != nil {
			t.Fatal(err)
		}
		counts := []int64{got.Sent, got.Received, *got.LostUpstream, *got.LostDownstream, got.Duplicates, got.Late, got.Stray}
		if want := []int64{20, 16, 1, 3, 1, 1, 2}; !slices.Equal(counts, want) || got.RTT.Max != 170*ms {
			t.Errorf("counts %v, want %v; RTT %+v", counts, want, got.RTT)
		}
	})
}

func TestCorruptRepliesFailTheMAC(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tally netsim.Tally
		key := []byte("sesame")
		dialer := serveOver(t, &Server{Key: key}, perfect, tallied(netsim.Link{Delay: ms, Corrupt: 0.1}, &tally))
		got, err := Ping(t.Context(), Config{Interval: 10 * ms, Duration: 5 * time.Second, Key: key, Length: 200}, dialer)
		if corrupted := tally.Counts().Corrupted; err != nil || corrupted == 0 || got.Lost != corrupted || got.Stray < corrupted || got.RTT.Max != ms {
			t.Errorf("%v: %d corrupted, %+v", err, corrupted, got)
		}
	})
}

func TestFailuresNameTheirCause(t *testing.T) {
	for name, c := range map[string]struct {
		server *Server
		up     netsim.Link
		config Config
		is     error
		text   string
	}{
		"black hole":   {up: netsim.Link{Loss: 1}, is: ErrNoReply, text: "no reply from 198.19.0.1:"},
		"wrong key":    {server: &Server{Key: []byte("k")}, is: ErrNoReply, text: " in 10s"},
		"silent MTU":   {up: netsim.Link{MTU: 500, MTUPolicy: netsim.MTUSilent}, config: Config{Length: 600}, is: ErrNoReply, text: "in 7s to 3 probes of 600 bytes"},
		"refused size": {up: netsim.Link{MTU: 500, MTUPolicy: netsim.MTURefused}, config: Config{Length: 600}, text: "sending 600 bytes"},
		"declared MTU": {up: netsim.Link{MTU: 500}, config: Config{Length: 600}, text: "600 bytes are too large: the line carries at most 500"},
		"restricted":   {config: Config{Interval: time.Microsecond}, text: "the server changed Interval from 1µs to 1ms"},
		"bad field":    {config: Config{DSCP: 64}, text: "invalid DSCP: 64 is not between 0 and 63"},
		"bad name":     {config: Config{Clocks: "sun"}, text: `invalid Clocks: "sun" is not one of ["wall" "monotonic" "both"]`},
		"bad fill":     {config: Config{ServerFill: "pattern:"}, text: "invalid ServerFill"},
	} {
		synctest.Test(t, func(t *testing.T) {
			if c.server == nil {
				c.server = new(Server)
			}
			c.config.Duration = 3 * time.Second
			_, err := Ping(t.Context(), c.config, serveOver(t, c.server, c.up, perfect))
			if err == nil || c.is != nil && !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.text) {
				t.Errorf("%s: got %v, want %q", name, err, c.text)
			}
			if synctest.Wait(); c.server.sessions.unproven.Len() != 0 {
				t.Errorf("%s: the session was left open", name)
			}
		})
	}
}

func TestStreamsAreRefused(t *testing.T) {
	line, other := net.Pipe()
	defer other.Close()
	if _, err := Ping(t.Context(), Config{}, transport.Single(line)); !strings.Contains(fmt.Sprint(err), "needs a datagram line") {
		t.Error(err)
	}
}

func TestANilLineIsAnError(t *testing.T) {
	none := transport.DialerFunc(func(context.Context) (transport.Line, error) { return nil, nil }) //nolint:nilnil // that is the fault
	if _, err := Ping(t.Context(), Config{}, none); !strings.Contains(fmt.Sprint(err), "neither a line nor an error") {
		t.Error(err)
	}
}

func TestAServersSocketNeedNotBeComparable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, dialer := newPath(t, perfect, perfect).ListenPacket()
		serve(t, new(Server), struct {
			net.PacketConn
			_ []byte
		}{PacketConn: conn})
		if summary, err := Ping(t.Context(), Config{Duration: ms}, dialer); err != nil || summary.Received != 1 {
			t.Errorf("%+v, %v", summary, err)
		}
	})
}

func TestAPanicInOnProbeClosesTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := new(Server)
		defer func() {
			value := recover()
			if time.Sleep(100 * ms); value != "ours" || server.Stats().Clients != 0 {
				t.Errorf("%v, with %+v", value, server.Stats())
			}
		}()
		_, _ = Ping(t.Context(), Config{OnProbe: func(stats.Probe) { panic("ours") }}, serveOver(t, server, perfect, perfect))
	})
}

func TestServerCannotMakeAFlood(t *testing.T) {
	asked := Config{Interval: 100 * ms, Duration: time.Second, Length: 100, Loose: true}.params()
	for name, change := range map[string]func(*params){
		"version":  func(p *params) { p.version = 2 },
		"Interval": func(p *params) { p.interval = int64(ms) },
		"Duration": func(p *params) { p.duration = 0 },
		"Length":   func(p *params) { p.length = 1 << 40 },
		"DSCP":     func(p *params) { p.tos = 0xb8 },
	} {
		granted := asked
		change(&granted)
		if _, err := restrictions(asked, granted); !strings.Contains(fmt.Sprint(err), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestInterruptReturnsTheSummaryAndCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, link := new(Server), netsim.Link{Delay: 125 * ms}
		ctx, config := untilReplies(t, 5, Config{Interval: 100 * ms})
		got, err := Ping(ctx, config, serveOver(t, server, link, link))
		if !errors.Is(err, context.Canceled) || got.Received != 5 || got.InFlight != 2 || got.Lost != 0 {
			t.Errorf("%+v, %v", got, err)
		}
		if time.Sleep(time.Second); server.Stats().Clients != 0 {
			t.Error("the session was left open")
		}
	})
}

// A stuckLine never returns from Read or Write until it is released.
type stuckLine struct{ release chan struct{} }

func (l stuckLine) Read([]byte) (int, error)  { <-l.release; return 0, io.EOF }
func (l stuckLine) Write([]byte) (int, error) { <-l.release; return 0, io.EOF }
func (l stuckLine) Close() error              { return nil }
func (l stuckLine) MaxDatagramSize() int      { return 1500 }

func TestPingObeysItsContextOnAStuckLine(t *testing.T) {
	for _, stuckInDial := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			line := stuckLine{make(chan struct{})}
			defer close(line.release)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			start := time.Now()
			_, err := Ping(ctx, Config{}, transport.DialerFunc(func(context.Context) (transport.Line, error) {
				if stuckInDial {
					<-line.release
				}
				return line, nil
			}))
			if took := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || took > time.Second+closeGrace {
				t.Errorf("%v after %v", err, took)
			}
		})
	}
}

func TestCountersOutliveTheirBits(t *testing.T) {
	r := echoReader{layout: layout{count: true}, topCount: math.MaxUint32}
	r.newest.Store(1<<32 + 1)
	for wire, want := range map[uint32]int64{math.MaxUint32: 1<<32 - 1, 0: 1 << 32, 1: 1<<32 + 1} {
		if got := r.widen(echo{sequence: wire, count: wire}); got.Sequence != uint64(want) || got.Count != want {
			t.Errorf("%d became sequence %d and count %d, want %d", wire, got.Sequence, got.Count, want)
		}
	}
}

func TestOutageIsLossNotFailure(t *testing.T) {
	server := new(Server)
	dialer := transport.UDP(serveLoopback(t, server))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, err := Ping(ctx, Config{Interval: 5 * ms, OnProbe: func(stats.Probe) {
		server.Close() // from now on the kernel answers "port unreachable"
		time.AfterFunc(100*ms, cancel)
	}}, dialer)
	if !errors.Is(err, context.Canceled) || got.Received == 0 {
		t.Errorf("%+v, %v", got, err)
	}
}
