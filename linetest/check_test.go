package linetest

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

var slowLink = netsim.Link{Delay: 5 * time.Millisecond, Rate: 100 * speedtest.MbitPerSecond}

func TestListenServesTCPAndUDPUntilTheTestEnds(t *testing.T) {
	var addr string
	t.Run("serving", func(t *testing.T) {
		addr = Listen(t)
		for mode, d := range map[speedtest.Mode]transport.Dialer{speedtest.TCP: transport.TCP(addr), speedtest.UDP: transport.UDP(addr)} {
			res := Check(t, d, Options{})
			if s := res.Settings; s.Mode != mode || s.Streams != 4 || res.Upload.Receiver.Valid == 0 || res.Download.Receiver.Valid == 0 {
				t.Errorf("settings %+v, upload %+v, download %+v", s, res.Upload.Receiver, res.Download.Receiver)
			}
			if want := string(mode) + " " + addr; res.Peer != want {
				t.Errorf("the peer is %q, want %q", res.Peer, want)
			}
		}
	})
	if conn, err := net.Dial("tcp", addr); err == nil {
		conn.Close()
		t.Error("the server outlived its test")
	}
}

func TestCheckIsQuickAndOpensOnlyItsStreams(t *testing.T) {
	for name, lines := range map[string]func(netsim.Link) opener{"streams": streams, "datagrams": datagrams} {
		for _, link := range []netsim.Link{{}, slowLink} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					open, opened, began := lines(link), 0, time.Now()
					res := Check(t, Pairs(t, func() (transport.Line, transport.Line, error) {
						opened++
						return open()
					}), Options{})
					if took := time.Since(began); took > 750*time.Millisecond || opened != 4 {
						t.Errorf("it took %v and %d lines", took, opened)
					}
					if size := res.Settings.PayloadSize; name == "datagrams" && size != 1152 {
						t.Errorf("the payload is %d bytes", size)
					}
				})
			})
		}
	}
}

func TestCheckTimesEveryDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const delay = 300 * time.Millisecond
		pairs := Pairs(t, streams(slowLink))
		slow := transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			time.Sleep(delay)
			return pairs.Dial(ctx)
		})
		for _, stream := range Check(t, slow, Options{}).Streams {
			if *stream.Dial != delay || *stream.FirstReply < delay {
				t.Errorf("stream %d was dialled in %v, and answered in %v", stream.ID, *stream.Dial, *stream.FirstReply)
			}
		}
	})
}

func TestCheckAsksNoMoreThanItsOptionsAllow(t *testing.T) {
	// The first suits a plain server, and the second drains in time on a slow path.
	if c := (&Options{Config: speedtest.Config{Duration: time.Second}}).config(); c.Incompressible || c.Bytes != 0 {
		t.Errorf("with a duration: %+v", c)
	}
	if c := (&Options{Config: speedtest.Config{Timeout: 5 * time.Second}}).config(); !c.Incompressible || c.Bytes != 4<<20 {
		t.Errorf("with a timeout: %+v", c)
	}
}

func TestCheckFailsABrokenTunnel(t *testing.T) {
	const stall = "the tunnel stalled: no data arrived for 5s"
	type hang = func() (int, error)
	for _, c := range []struct {
		name  string
		lines func(netsim.Link) opener
		fault fault
		want  []string
	}{
		{"flips a bit", streams, flipsBit(100_000), []string{"corrupt upload: stream", "sequence 0, offset 131071"}},
		{"flips a bit in a datagram", datagrams, flipsBit(10_000), []string{"corrupt upload: stream", "offset 1151"}},
		{"repeats a buffer", streams, func(h *hooked, _ hang) {
			h.after(100_000, func(b []byte) (int, error) {
				_, _ = h.line.Write(b)
				return h.line.Write(b)
			})
		}, []string{"corrupt upload", "sequence 1"}},
		{"cuts the end off", streams, func(h *hooked, _ hang) {
			h.after(100_000, func(b []byte) (int, error) { return len(b), h.line.Close() })
		}, []string{"closed"}},
		{"swallows writes", streams, func(h *hooked, _ hang) {
			h.after(100_000, func(b []byte) (int, error) { return len(b), nil })
		}, []string{stall, "upload: ", "download: "}},
		{"blocks in Write", streams, func(h *hooked, hang hang) {
			h.after(100_000, func([]byte) (int, error) { return hang() })
		}, []string{stall}},
		{"blocks in Write and Close", datagrams, func(h *hooked, hang hang) {
			h.after(10_000, func([]byte) (int, error) { return hang() })
			h.close = func() error { _, err := hang(); return err }
		}, []string{stall}},
		{"never replies", streams, func(h *hooked, hang hang) {
			h.read = func([]byte) (int, error) { return hang() }
		}, []string{"no reply from the server in 5s"}},
		{"drops large datagrams", datagrams, func(h *hooked, _ hang) {
			h.write = func(b []byte) (int, error) {
				if len(b) > 1000 {
					return len(b), nil
				}
				return h.line.Write(b)
			}
		}, []string{"the size is the likely cause"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, began := Pairs(t, broken(t, c.lines(slowLink), c.fault)), time.Now()
				wantText(t, failureOf(t, func(tb testing.TB) { Check(tb, d, Options{}) }), c.want...)
				if took := time.Since(began); took > 8*time.Second {
					t.Errorf("it took %v to fail", took)
				}
			})
		})
	}
}

func TestCheckFailsABrokenDialer(t *testing.T) {
	for want, dial := range map[string]transport.DialerFunc{
		"dial: no route": func(context.Context) (transport.Line, error) { return nil, errors.New("no route") },
		"neither a line": func(context.Context) (transport.Line, error) { return nil, nil },
		"dial: still blocked after 1s": func(ctx context.Context) (transport.Line, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			wantText(t, failureOf(t, func(tb testing.TB) { Check(tb, dial, Options{Patience: time.Second}) }), want)
		})
	}
}

func TestCheckEndsATrickle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := Pairs(t, broken(t, pipe, func(h *hooked, _ func() (int, error)) {
			h.after(1000, func(b []byte) (int, error) {
				for i := range b {
					select {
					case <-time.After(10 * time.Millisecond):
					case <-t.Context().Done():
						return i, net.ErrClosed
					}
					_, _ = h.line.Write(b[i : i+1])
				}
				return len(b), nil
			})
		}))
		wantText(t, failureOf(t, func(tb testing.TB) { Check(tb, d, Options{}) }), "timed out")
	})
}

func TestCheckOutlastsItsPatienceWhileDataArrives(t *testing.T) {
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
		synctest.Test(t, func(t *testing.T) {
			config := speedtest.Config{Direction: direction, Warmup: 2 * time.Second, Duration: 3 * time.Second, Interval: time.Hour, Rate: speedtest.MbitPerSecond}
			Check(t, Pairs(t, streams(slowLink)), Options{Config: config, Patience: time.Second})
		})
	}
}

func TestCheckHoldsBounds(t *testing.T) {
	lossy := slowLink
	lossy.Loss = 0.1
	for _, c := range []struct {
		lines      func(netsim.Link) opener
		link       netsim.Link
		met, unmet speedtest.Bounds
		want       string
	}{
		{streams, slowLink, speedtest.Bounds{MinRate: 90 * speedtest.MbitPerSecond}, speedtest.Bounds{MinRate: 101 * speedtest.MbitPerSecond}, "below the minimum rate"},
		{datagrams, lossy, speedtest.Bounds{MaxLoss: new(0.15)}, speedtest.Bounds{MaxLoss: new(0.05)}, "above the maximum loss"},
		{datagrams, slowLink, speedtest.Bounds{MaxP99: 12 * time.Millisecond}, speedtest.Bounds{MaxP99: 9 * time.Millisecond}, "above the maximum p99"},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := Pairs(t, c.lines(c.link))
			Check(t, d, Options{Bounds: c.met})
			wantText(t, failureOf(t, func(tb testing.TB) { Check(tb, d, Options{Bounds: c.unmet}) }), c.want)
		})
	}
}

func TestCheckNamesABadOption(t *testing.T) {
	for want, options := range map[string]Options{
		"invalid Streams":  {Config: speedtest.Config{Streams: -1}},
		"invalid Patience": {Patience: -1},
		"invalid Mode":     {Config: speedtest.Config{Mode: speedtest.TCP}},
	} {
		wantText(t, failureOf(t, func(tb testing.TB) { Check(tb, Pairs(t, datagrams(netsim.Link{})), options) }), want)
	}
}

func TestAFailureSaysWhichDirectionAFindingConcerns(t *testing.T) {
	res := &speedtest.Result{Findings: []speedtest.Finding{{Direction: speedtest.Upload, Message: "One."}, {Message: "Two."}}}
	if got, want := progress(res), "\nupload: One.\nnote: Two."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// losesData drops a share of the DATA datagrams, and nothing else.
func losesData(share float64, seed uint64) netsim.Link {
	link, luck := slowLink, rand.New(rand.NewPCG(seed, 0))
	link.Script = func(d netsim.Datagram) netsim.Fault {
		var h frame.Header
		return netsim.Fault{Drop: h.Decode(d.Data) == nil && h.Type == frame.Data && luck.Float64() < share}
	}
	return link
}

func TestCheckBoundsDatagramLossByDefault(t *testing.T) {
	for _, c := range []struct {
		loss   float64
		bounds speedtest.Bounds
		want   []string // or nil, to pass
	}{
		{0.05, speedtest.Bounds{}, nil},
		{0.3, speedtest.Bounds{}, []string{"above the maximum loss of 20%", "Bounds.MaxLoss"}},
		{0.9, speedtest.Bounds{}, []string{"above the maximum loss of 20%"}},
		{0.9, speedtest.Bounds{MinRate: 1}, []string{"above the maximum loss of 20%"}},
		{0.9, speedtest.Bounds{MaxLoss: new(0.95)}, nil},
	} {
		for seed := range uint64(3) {
			synctest.Test(t, func(t *testing.T) {
				d := Pairs(t, datagrams(losesData(c.loss, seed)))
				got := failureOf(t, func(tb testing.TB) { Check(tb, d, Options{Bounds: c.bounds}) })
				if wantText(t, got, c.want...); c.want == nil && got != "" {
					t.Errorf("at a loss of %v: %s", c.loss, got)
				}
			})
		}
	}
}

func TestLostProbesAreNoStall(t *testing.T) {
	lossy := slowLink
	lossy.Loss = 0.05
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			path, _ := netsim.New(netsim.Config{Up: lossy, Down: lossy, Seed: seed})
			Check(t, Pairs(t, func() (client, server transport.Line, err error) {
				client, server = path.DatagramPipe()
				return client, server, nil
			}), Options{Config: speedtest.Config{Streams: 1, Rate: 2 * speedtest.MbitPerSecond}, Bounds: speedtest.Bounds{MaxP99: time.Second}})
		})
	}
}

func TestPatienceCoversOnlyTheLoad(t *testing.T) {
	// The idle second, and the wait for the last reply of each round, are all longer.
	const patience = 300 * time.Millisecond
	link := slowLink
	link.Script = func(d netsim.Datagram) netsim.Fault {
		var h frame.Header
		return netsim.Fault{Drop: h.Decode(d.Data) == nil && h.Type == frame.Probe && h.Sequence >= 10}
	}
	synctest.Test(t, func(t *testing.T) {
		Check(t, Pairs(t, datagrams(link)), Options{Bounds: speedtest.Bounds{MaxP99: time.Second}, Patience: patience})
	})
}

func TestOneStalledStreamFailsBesideLiveProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opened := 0
		d := Pairs(t, broken(t, streams(slowLink), func(h *hooked, hang func() (int, error)) {
			if opened++; opened == 3 {
				h.after(100_000, func([]byte) (int, error) { return hang() })
			}
		}))
		wantText(t, failureOf(t, func(tb testing.TB) { Check(tb, d, Options{Bounds: speedtest.Bounds{MaxP99: time.Second}}) }), "the tunnel stalled")
	})
}

func TestAFailureNeverSaysThatMoreArrivedThanWasSent(t *testing.T) {
	res := &speedtest.Result{Download: &speedtest.Flow{
		Sender:   stats.Sent{Source: stats.Peer},
		Receiver: stats.Received{Source: stats.Local, Bytes: 262144},
	}}
	if got, want := progress(res), "\ndownload: 262144 bytes known to have arrived"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
