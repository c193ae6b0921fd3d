package test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
)

func plainEachMode(t *testing.T, name string, f func(*testing.T, speedtest.Mode)) {
	for _, mode := range []speedtest.Mode{speedtest.TCP, speedtest.UDP} {
		virtual(t, name+"/"+string(mode), func(t *testing.T) { f(t, mode) })
	}
}

func plainCount(frames []plainFrame, t frame.Type) int {
	return len(slices.DeleteFunc(slices.Clone(frames), func(f plainFrame) bool { return f.Type != t }))
}

func TestServerToleratesWhatAPlainOneDoes(t *testing.T) {
	plainEachMode(t, "odd but valid frames, with no wait for the ACK", func(t *testing.T, mode speedtest.Mode) {
		p, line := plainTestOf(mode, frame.Upload), plainDial(t, plainServe(t, new(speedtest.Server), mode))
		hello, data := p.hello(), p.data(0, 1)
		hello.Flags, hello.Sequence, hello.Aux1, hello.Aux2 = hello.Flags|0xFE00, 77, 78, 79
		data[0].Aux1, data[0].Aux2, data[1].body = 80, 81, []byte{0}
		var wire []byte
		for _, f := range []plainFrame{hello, data[0], data[1], p.frame(frame.End, 2, 101, 2, nil)} {
			if wire = append(wire, f.Frame(f.body)...); mode == speedtest.UDP {
				must(line.Write(append(wire, "trailer"...)))
				wire = nil
				time.Sleep(ms)
			}
		}
		if wire != nil {
			must(line.Write(wire))
		}
		ack, report := line.next(), line.next()
		if ack.Time = 0; ack.Header != p.ack().Header || report.report() != (frame.ReportBody{Bytes: 101, Packets: 2, DurationMicros: 1e6}) {
			t.Errorf("got %v", line.seen)
		}
	})
}

func TestClientToleratesWhatAPlainOneDoes(t *testing.T) {
	plainEachMode(t, "odd but valid frames", func(t *testing.T, mode speedtest.Mode) {
		p := plainTestOf(mode, frame.Download)
		res, err := plainServer(t, plainConfig(mode, speedtest.Download), netsim.Link{}, func(line *plainLine, _ plainFrame) {
			for _, f := range []plainFrame{
				p.frame(frame.Ack, 77, 78, 79, nil), p.frame(frame.Data, 0, 80, 81, make([]byte, 100)), p.frame(frame.Data, 1, 0, 0, []byte{0}),
				p.frame(frame.End, 2, 101, 2, nil), p.report(frame.ReportBody{Bytes: 101, Packets: 2}),
			} {
				must(line.Write(append(f.Frame(f.body), map[speedtest.Mode]string{speedtest.UDP: "trailer"}[mode]...)))
			}
		})
		if r := res.Download.Receiver; err != nil || r.Bytes != 101 || r.Packets != 2 || r.Stray != 0 || r.Jitter != nil {
			t.Errorf("got %+v, %v", r, err)
		}
	})
}

// plainInvalid returns frames that fail a plain peer's test.
func plainInvalid(p plainTest) map[string][]byte {
	wire := func(f plainFrame) []byte { return f.Frame(f.body) }
	version, stranger := wire(p.data(1)[0]), p.data(1)[0]
	version[4], stranger.Stream = 2, 1
	return map[string][]byte{
		"a short HELLO":      wire(p.frame(frame.Hello, 1, 0, 0, make([]byte, 31))),
		"another version":    version,
		"an unknown type":    wire(p.frame(7, 0, 0, 0, nil)),
		"an ACK with body":   wire(p.frame(frame.Ack, 0, 0, 0, []byte{0})),
		"an ERROR with body": wire(p.frame(frame.Error, 0, 0, 0, []byte{0})),
		"a short REPORT":     wire(p.frame(frame.Report, 0, 0, 0, make([]byte, 71))),
		"a wrong stream id":  wire(stranger),
	}
}

func TestInvalidFrameFailsAStreamAndIsDroppedAsADatagram(t *testing.T) {
	for name := range plainInvalid(0) {
		script := func(line *plainLine, p plainTest) {
			line.send(p.data(0)...)
			must(line.Write(plainInvalid(p)[name]))
			line.send(append(p.data(1), p.end(2))...)
		}
		check := func(t *testing.T, mode speedtest.Mode, res *speedtest.Result) {
			r := only(res).Receiver
			if mode == speedtest.UDP && (!res.Success || r.Packets != 2 || r.Stray != 1) || mode == speedtest.TCP && (res.Success || r.Packets != 1) {
				t.Errorf("got %+v, %q", r, res.Error)
			}
		}
		plainEachMode(t, "server/"+name, func(t *testing.T, mode speedtest.Mode) {
			results := make(chan *speedtest.Result, 1)
			server := &speedtest.Server{OnResult: func(_ *speedtest.Request, res *speedtest.Result) { results <- res }}
			p, line := plainTestOf(mode, frame.Upload), plainDial(t, plainServe(t, server, mode))
			line.send(p.hello())
			line.until(frame.Ack)
			script(line, p)
			check(t, mode, <-results)
			if got := line.next().Type; (got == frame.Error) != (mode == speedtest.TCP) {
				t.Errorf("the server answered with %v", got)
			}
		})
		plainEachMode(t, "client/"+name, func(t *testing.T, mode speedtest.Mode) {
			p := plainTestOf(mode, frame.Download)
			res, err := plainServer(t, plainConfig(mode, speedtest.Download), netsim.Link{}, func(line *plainLine, _ plainFrame) {
				line.send(p.ack())
				script(line, p)
			})
			if check(t, mode, res); mode == speedtest.TCP && !errors.Is(err, speedtest.ErrProtocol) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestHalfCloseAbortsOnlyADownload(t *testing.T) {
	address := serveLoopback(t, new(speedtest.Server))
	exchange := func(frames ...plainFrame) (last frame.Type) {
		conn := must(net.Dial("tcp", address)).(*net.TCPConn)
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		(&plainLine{Conn: conn}).send(frames...)
		_ = conn.CloseWrite()
		for rest := must(io.ReadAll(conn)); len(rest) > 0; rest = rest[frame.HeaderSize+headerOf(rest).Length:] {
			last = headerOf(rest).Type
		}
		return last
	}
	up, down := plainTestOf(speedtest.TCP, frame.Upload), plainTestOf(speedtest.TCP, frame.Download).hello()
	if last := exchange(up.hello(), up.data(0)[0], up.end(1)); last != frame.Report {
		t.Errorf("the upload ended with %v", last)
	}
	down.body[1] = 1 // over a minute, so that only the half-close can end it
	if last := exchange(down); last != frame.Error {
		t.Errorf("the download ended with %v", last)
	}
}

func TestClientNeverHalfCloses(t *testing.T) {
	virtual(t, "download", func(t *testing.T) {
		p := plainTestOf(speedtest.TCP, frame.Download)
		_, err := plainServer(t, plainConfig(speedtest.TCP, speedtest.Download), netsim.Link{}, func(line *plainLine, _ plainFrame) {
			line.send(p.ack(), p.data(0)[0])
			select {
			case f := <-line.incoming:
				t.Errorf("during the download the client closed, or sent %v", f)
			case <-time.After(20 * time.Second):
			}
			line.send(p.end(1))
			_ = line.Close()
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestEarlyErrorRefusesEveryStream(t *testing.T) {
	plainEachMode(t, "stream 1", func(t *testing.T, mode speedtest.Mode) {
		config, began := plainConfig(mode, speedtest.Upload), time.Now()
		config.Streams = 2
		_, err := plainServer(t, config, netsim.Link{}, func(line *plainLine, hello plainFrame) {
			if hello.Stream == 1 {
				line.send(plainError)
			}
		})
		if !errors.Is(err, speedtest.ErrRefused) || time.Since(began) > time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestPlainReportIsGivenAsItsOwn(t *testing.T) {
	virtual(t, "reordering, a duplicate, unasked checks and a late ERROR", func(t *testing.T) {
		p := plainTestOf(speedtest.UDP, frame.Upload)
		res, err := plainServer(t, plainConfig(speedtest.UDP, speedtest.Upload), netsim.Link{}, func(line *plainLine, _ plainFrame) {
			line.send(p.ack())
			line.until(frame.End)
			line.send(p.report(frame.ReportBody{Bytes: 1100, Packets: 11, Lost: 1, Duplicates: 2, OutOfOrder: 3, ValidationErrors: 11, JitterMicros: 5}), plainError)
		})
		got := res.Upload.Receiver
		jitter := *got.Jitter
		got.Jitter = nil
		want := stats.Received{Bytes: 1100, Packets: 11, Lost: 1, Duplicates: 2, OutOfOrder: 3, Source: stats.PlainPeer}
		if err != nil || got != want || jitter != 5*time.Microsecond || res.Upload.Rate != 8000 {
			t.Errorf("got %+v with jitter %v at %v, %v", got, jitter, res.Upload.Rate, err)
		}
	})
	virtual(t, "damage that was asked about", func(t *testing.T) {
		p, config := plainTestOf(speedtest.TCP, frame.Upload), plainConfig(speedtest.TCP, speedtest.Upload)
		config.Verify = true
		_, err := plainServer(t, config, netsim.Link{}, func(line *plainLine, _ plainFrame) {
			line.send(p.ack())
			line.until(frame.End)
			line.send(p.report(frame.ReportBody{Bytes: 1000, Packets: 10, Valid: 9, ValidationErrors: 1}))
		})
		if !errors.Is(err, speedtest.ErrCorrupt) {
			t.Errorf("got %v", err)
		}
	})
}

func TestLateErrorLeavesTheDownloadRunning(t *testing.T) {
	virtual(t, "bidirectional", func(t *testing.T) {
		up, down := plainTestOf(speedtest.UDP, frame.Upload), plainTestOf(speedtest.UDP, frame.Download)
		res, err := plainServer(t, plainConfig(speedtest.UDP, speedtest.Bidirectional), netsim.Link{}, func(line *plainLine, _ plainFrame) {
			line.send((up | down).ack())
			line.until(frame.End)
			line.send(up.report(frame.ReportBody{Bytes: 1000, Packets: 10}))
			line.send(plainError, (up|down).frame(frame.Error, 0, 0, 0, nil), down.data(0)[0], down.end(1))
		})
		if err != nil || res.Download.Receiver.Bytes != 100 {
			t.Errorf("got %+v, %v", res.Download.Receiver, err)
		}
	})
}

func TestPlainUploadIsTimedByTheRoundTrip(t *testing.T) {
	virtual(t, "deep buffer", func(t *testing.T) {
		p, config := plainTestOf(speedtest.TCP, frame.Upload), speedtest.Config{Duration: time.Second, PayloadSize: 16 << 10}
		res, err := plainServer(t, config, netsim.Link{Delay: 50 * ms, Rate: 10 * mbit, SendBuffer: 2 << 20}, func(line *plainLine, _ plainFrame) {
			line.send(p.ack())
			end := line.until(frame.End)
			line.send(p.report(frame.ReportBody{Bytes: end.Aux1, Packets: end.Sequence}))
		})
		if flow := res.Upload; err != nil || flow.Timing != speedtest.TimedByRoundTrip || flow.Rate > 10*mbit || flow.Rate < 9.5*mbit {
			t.Errorf("got %v over %v by %q, %v", flow.Rate, flow.Elapsed, flow.Timing, err)
		}
	})
}

func TestReorderingIsNotLossWithAPlainPeer(t *testing.T) {
	script := func(line *plainLine, p plainTest) {
		line.send(append(p.data(0, 2, 2, 3), p.end(5), p.end(5), p.end(5))...)
		time.Sleep(200 * ms)
		line.send(p.data(1)...)
	}
	virtual(t, "server", func(t *testing.T) {
		p, line := plainTestOf(speedtest.UDP, frame.Upload), plainDial(t, plainServe(t, new(speedtest.Server), speedtest.UDP))
		line.send(p.hello())
		line.until(frame.Ack)
		script(line, p)
		if got := line.next().report(); got != (frame.ReportBody{Bytes: 400, Packets: 4, Lost: 1, Duplicates: 1, OutOfOrder: 1, DurationMicros: 1e6}) {
			t.Errorf("got %+v", got)
		}
	})
	virtual(t, "client", func(t *testing.T) {
		p := plainTestOf(speedtest.UDP, frame.Download)
		res, err := plainServer(t, plainConfig(speedtest.UDP, speedtest.Download), netsim.Link{}, func(line *plainLine, _ plainFrame) {
			line.send(p.ack())
			script(line, p)
		})
		if got := res.Download.Receiver; err != nil || got != (stats.Received{Bytes: 400, Packets: 4, Lost: 1, Duplicates: 1, OutOfOrder: 1, Source: stats.Local}) {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestHelloIsRepeatedOnlyUntilTheAck(t *testing.T) {
	for interval, gap := range map[time.Duration]time.Duration{100 * ms: 100 * ms, time.Second: 250 * ms} {
		virtual(t, interval.String(), func(t *testing.T) {
			p, config := plainTestOf(speedtest.UDP, frame.Upload), plainConfig(speedtest.UDP, speedtest.Upload)
			config.Interval = interval
			_, err := plainServer(t, config, netsim.Link{}, func(line *plainLine, _ plainFrame) {
				for range 3 {
					if last := time.Now(); line.next().Type != frame.Hello || time.Since(last) != gap {
						t.Errorf("after %v came %v", time.Since(last), line.seen)
					}
				}
				line.send(p.ack(), p.ack())
				line.until(frame.End)
				line.send(p.report(frame.ReportBody{Bytes: 1000, Packets: 10}))
				if n := plainCount(line.all(), frame.Hello); n != 4 {
					t.Errorf("%d HELLOs; a late one would start a second test", n)
				}
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestLostAck(t *testing.T) {
	virtual(t, "DATA stands for it", func(t *testing.T) {
		p := plainTestOf(speedtest.UDP, frame.Download)
		res, err := plainServer(t, plainConfig(speedtest.UDP, speedtest.Download), netsim.Link{}, func(line *plainLine, _ plainFrame) {
			line.send(p.data(0, 1)...)
			time.Sleep(time.Second)
			line.send(p.report(frame.ReportBody{Bytes: 300, Packets: 3})) // the ENDs are lost too
			if all := line.all(); len(all) != 1 {
				t.Errorf("the client sent %v", all)
			}
		})
		if r := res.Download.Receiver; err != nil || r.Packets != 2 || r.Lost != 1 {
			t.Errorf("got %+v, %v", r, err)
		}
	})
	virtual(t, "the server repeats it, and runs one test", func(t *testing.T) {
		server := &speedtest.Server{Trusted: plainNetwork}
		p, line := plainTestOf(speedtest.UDP, frame.Download), plainDial(t, plainServe(t, server, speedtest.UDP))
		line.send(p.hello())
		time.Sleep(250 * ms)
		line.send(p.hello())
		if all := line.all(); plainCount(all, frame.Ack) != 2 || plainCount(all, frame.Data) != 10 || server.Stats().Served != 1 {
			t.Errorf("got %v, and %+v", all, server.Stats())
		}
	})
}

func TestLostEndsAndReports(t *testing.T) {
	p, config := plainTestOf(speedtest.UDP, frame.Upload), plainConfig(speedtest.UDP, speedtest.Upload)
	virtual(t, "ENDs are sent again", func(t *testing.T) {
		res, err := plainServer(t, config, netsim.Link{}, func(line *plainLine, _ plainFrame) {
			line.send(p.ack())
			for range 4 {
				line.until(frame.End)
			}
			line.send(p.report(frame.ReportBody{Bytes: 1000, Packets: 10}))
		})
		if err != nil || res.Upload.Receiver.Bytes != 1000 {
			t.Errorf("got %+v, %v", res.Upload, err)
		}
	})
	virtual(t, "with no REPORT, what arrived is unknown", func(t *testing.T) {
		res, err := plainServer(t, config, netsim.Link{}, func(line *plainLine, _ plainFrame) { line.send(p.ack()) })
		if flow := res.Upload; !errors.Is(err, speedtest.ErrTimeout) || flow.Sender.Bytes != 1000 || flow.Receiver.Source != "" || flow.Timing != "" {
			t.Errorf("got %+v, %v", flow, err)
		}
	})
}

func TestDatagramsTooLargeForAPlainServer(t *testing.T) {
	virtual(t, "all dropped", func(t *testing.T) {
		p, config := plainTestOf(speedtest.UDP, frame.Upload), plainConfig(speedtest.UDP, speedtest.Upload)
		config.PayloadSize, config.Rate = 32721, mbit
		_, err := plainServer(t, config, netsim.Link{}, func(line *plainLine, _ plainFrame) {
			line.send(p.ack())
			line.send(p.report(frame.ReportBody{Lost: line.until(frame.End).Sequence}))
		})
		if !errors.Is(err, speedtest.ErrNoData) || !strings.Contains(err.Error(), "smaller payload") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAPlainServerIsNamedUnlessPlainWasAskedFor(t *testing.T) {
	for says, c := range map[string]struct {
		asked, verify bool
		findings      int
	}{"": {true, true, 0}, "its own": {false, false, 1}, "compresses": {false, true, 2}} {
		virtual(t, says, func(t *testing.T) {
			p, config := plainTestOf(speedtest.TCP, frame.Upload), plainConfig(speedtest.TCP, speedtest.Upload)
			config.Plain, config.Verify = c.asked, c.verify
			res, err := plainServer(t, config, netsim.Link{}, func(line *plainLine, _ plainFrame) {
				line.send(p.ack())
				line.until(frame.End)
				line.send(p.report(frame.ReportBody{Bytes: 1000, Packets: 10}))
			})
			found := fmt.Sprint(res.Findings)
			if err != nil || !strings.Contains(found, says) || len(res.Findings) != c.findings {
				t.Errorf("%v, with %s", err, found)
			}
		})
	}
}

func TestSettingsThatNeedTheExtension(t *testing.T) {
	for name, config := range map[string]speedtest.Config{
		"key": {Key: []byte("k")}, "byte limit": {Bytes: 1}, "latency": {Latency: true}, "incompressible": {Incompressible: true},
		"exchanges": {Workload: speedtest.RequestResponse},
	} {
		virtual(t, name, func(t *testing.T) {
			_, err := plainServer(t, config, netsim.Link{}, func(line *plainLine, hello plainFrame) {
				line.send(plainTest(hello.Flags &^ frame.Extended).ack())
				if all := line.all(); len(all) != 1 {
					t.Errorf("the client sent %v", all)
				}
			})
			if !errors.Is(err, speedtest.ErrPlainPeer) || !strings.Contains(err.Error(), name) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestPlainUDPDownloadNeedsTrust(t *testing.T) {
	for name, trusted := range map[string][]netip.Prefix{"none": nil, "another": {netip.MustParsePrefix("198.19.0.0/16")}, "listed": plainNetwork} {
		for _, direction := range []frame.Flags{frame.Download, frame.Upload | frame.Download} {
			virtual(t, name, func(t *testing.T) {
				var log bytes.Buffer
				server := &speedtest.Server{Trusted: trusted, Logger: slog.New(slog.NewTextHandler(&log, nil))}
				line := plainDial(t, plainServe(t, server, speedtest.UDP))
				line.send(plainTestOf(speedtest.UDP, direction).hello())
				all := line.all()
				_ = server.Close()
				remedy := strings.Contains(log.String(), "Server.Trusted") && strings.Contains(log.String(), "--trust")
				if name == "listed" && (remedy || plainCount(all, frame.Data) != 10) ||
					name != "listed" && (!remedy || len(all) != 1 || all[0].Type != frame.Error) {
					t.Errorf("got %v, and logged %q", all, &log)
				}
			})
		}
	}
	t.Run("loopback is no exception", func(t *testing.T) {
		conn := must(net.Dial("udp", serveLoopback(t, new(speedtest.Server))))
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		(&plainLine{Conn: conn}).send(plainTestOf(speedtest.UDP, frame.Download).hello())
		reply := make([]byte, 1500)
		if h := headerOf(reply[:must(conn.Read(reply))]); h.Type != frame.Error {
			t.Errorf("got %+v", h)
		}
	})
}

func TestKeyShutsOutPlainClients(t *testing.T) {
	plainEachMode(t, "upload", func(t *testing.T, mode speedtest.Mode) {
		line := plainDial(t, plainServe(t, &speedtest.Server{Key: []byte("k")}, mode))
		line.send(plainTestOf(mode, frame.Upload).hello())
		if all := line.all(); len(all) != 1 || all[0].Type != frame.Error {
			t.Errorf("got %v", all)
		}
	})
}
