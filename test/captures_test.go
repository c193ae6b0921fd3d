package test

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
)

// A capture is a test between two WaterWall 1.46.9 processes. That version sends
// and checks the pattern always, and knows no verify bit.
type capture struct {
	config speedtest.Config
	// refused is set where the HELLO's duration was zeroed, to draw an ERROR.
	refused bool
	// client and server hold each stream's frames from that end.
	client, server map[uint32][]plainFrame
}

func captureLoad(t *testing.T, path string) *capture {
	c := &capture{client: map[uint32][]plainFrame{}, server: map[uint32][]plainFrame{}}
	for line := range bytes.Lines(must(os.ReadFile(path))) {
		var record struct {
			From, Hex string
			Settings  *struct {
				Mode      speedtest.Mode
				Direction speedtest.Direction
				Duration  int64          `json:"duration-ms"`
				Warmup    int64          `json:"warmup-ms"`
				Payload   int            `json:"payload-size"`
				TCPRate   speedtest.Rate `json:"target-bits-per-sec"`
				UDPRate   speedtest.Rate `json:"udp-target-bits-per-sec"`
				Streams   int            `json:"connection-count"`
				Summary   bool           `json:"json-summary"`
			}
		}
		if err := json.Unmarshal(line, &record); err != nil {
			t.Fatal(err)
		}
		if s := record.Settings; s != nil {
			c.config = speedtest.Config{
				Mode: s.Mode, Direction: s.Direction, Duration: time.Duration(s.Duration) * ms, Warmup: time.Duration(s.Warmup) * ms,
				PayloadSize: s.Payload, Rate: s.TCPRate + s.UDPRate, Streams: cmp.Or(s.Streams, 1), ServerSummary: s.Summary,
			}
			continue
		}
		var f plainFrame
		f.body = must(f.DecodeDatagram(must(hex.DecodeString(record.Hex))))
		from := map[string]map[uint32][]plainFrame{"client": c.client, "server": c.server}[record.From]
		from[f.Stream], c.refused = append(from[f.Stream], f), f.Type == frame.Error
	}
	return c
}

// captureEach runs f in virtual time for each capture, with Verify off and on.
func captureEach(t *testing.T, f func(*testing.T, *capture)) {
	paths := must(filepath.Glob("testdata/spt1/*.jsonl"))
	if len(paths) != 8 {
		t.Fatalf("found %d captures, want 8", len(paths))
	}
	for _, path := range paths {
		for _, verify := range []bool{false, true} {
			virtual(t, fmt.Sprintf("%s/verify=%v", strings.TrimSuffix(filepath.Base(path), ".jsonl"), verify), func(t *testing.T) {
				c := captureLoad(t, path)
				c.config.Verify = verify
				f(t, c)
			})
		}
	}
}

// play sends frames at their recorded times after the HELLO. A receiver's report
// also waits for the END that it answers.
func (c *capture) play(line *plainLine, frames []plainFrame) {
	began, hello := time.Now(), c.client[frames[0].Stream][0]
	for _, f := range frames {
		time.Sleep(time.Until(began.Add(time.Duration(f.Time-hello.Time) * time.Microsecond)))
		if f.Flags&frame.ReceiverReport != 0 && !slices.ContainsFunc(line.seen, func(f plainFrame) bool { return f.Type == frame.End }) {
			line.until(frame.End)
		}
		line.send(f)
	}
}

// compare checks our frames against the recorded ones. Only the order within
// each direction is fixed.
func (c *capture) compare(t *testing.T, ours, recorded []plainFrame) {
	t.Helper()
	for _, f := range ours {
		if f.Time == 0 || f.Time > 2e6 {
			t.Errorf("%v is stamped %d µs, want the time since the line opened", f.Type, f.Time)
		}
		if f.Flags&frame.Verify != 0 != (c.config.Verify && f.Type != frame.Error) {
			t.Errorf("%v has flags %#x", f.Type, f.Flags)
		}
	}
	normal := func(frames []plainFrame) []plainFrame {
		frames = slices.Clone(frames)
		for i := range frames {
			f := &frames[i]
			if f.Time, f.Flags = 0, f.Flags&^frame.Verify; f.Type == frame.Report {
				report := f.report()
				report.JitterMicros = 0
				f.body = frame.EncodeBody(report)
			}
		}
		const directions = frame.Upload | frame.Download
		slices.SortStableFunc(frames[1:], func(a, b plainFrame) int { return cmp.Compare(a.Flags&directions, b.Flags&directions) })
		return frames
	}
	if len(ours) != len(recorded) {
		t.Fatalf("sent %d frames, want %d:\n%v", len(ours), len(recorded), ours)
	}
	ours, recorded = normal(ours), normal(recorded)
	for i := range ours {
		if !reflect.DeepEqual(ours[i], recorded[i]) {
			t.Fatalf("frame %d is\n%v, want\n%v", i, ours[i], recorded[i])
		}
	}
}

// checkFlows checks that the result counts all the measured DATA of some streams.
func (c *capture) checkFlows(t *testing.T, res *speedtest.Result, streams int) {
	t.Helper()
	packets := int64(streams) * int64(c.config.Duration/(25*ms))
	want := stats.Received{Bytes: 64 * packets, Packets: packets}
	if c.config.Verify {
		want.Valid = packets
	}
	for direction, flow := range res.Flows {
		got := flow.Receiver
		known := got.Source != ""
		got.Jitter, got.DelayVariation, got.Source = nil, nil, ""
		if known && (got != want || flow.Rate > c.config.Rate*speedtest.Rate(streams) || flow.Rate < 0.9*c.config.Rate*speedtest.Rate(streams)) {
			t.Errorf("%s: received %+v at %v, want %+v", direction, got, flow.Rate, want)
		}
		// A plain client never tells a server what arrived.
		if !known && flow.Sender.Source != stats.Local || flow.Sender.Packets != packets || flow.Sender.Bytes != want.Bytes {
			t.Errorf("%s: sent %+v", direction, flow.Sender)
		}
	}
	if !res.PlainPeer || res.Settings.Direction != c.config.Direction {
		t.Errorf("the result is of %+v, with a plain peer: %v", res.Settings, res.PlainPeer)
	}
}

func TestClientMatchesCaptures(t *testing.T) {
	for name, offers := range map[string]bool{"plain": false, "offering the extension": true} {
		t.Run(name, func(t *testing.T) {
			captureEach(t, func(t *testing.T, c *capture) {
				c.config.Plain, c.config.Zeros = !offers, true
				res, err := plainServer(t, c.config, netsim.Link{}, func(line *plainLine, hello plainFrame) {
					c.play(line, c.server[hello.Stream])
					time.Sleep(5 * time.Second)
					ours, want := line.all(), c.client[hello.Stream]
					if offers {
						if !extension.Offered(&ours[0].Header) {
							t.Errorf("no offer in %v", ours[0])
						}
						ours[0].Flags, ours[0].Aux1, ours[0].Aux2 = ours[0].Flags&^frame.Extended, want[0].Aux1, want[0].Aux2
					}
					if c.refused {
						clear(ours[0].body[:4])
					}
					for _, f := range want {
						if f.Type == frame.Data && !c.config.Verify {
							clear(f.body)
						}
					}
					c.compare(t, ours, want)
				})
				if c.refused != errors.Is(err, speedtest.ErrRefused) || !c.refused && err != nil {
					t.Fatalf("got %v", err)
				}
				if !c.refused {
					c.checkFlows(t, res, c.config.Streams)
				}
			})
		})
	}
}

func TestServerMatchesCaptures(t *testing.T) {
	captureEach(t, func(t *testing.T, c *capture) {
		results := make(chan *speedtest.Result, 1)
		server := &speedtest.Server{Trusted: plainNetwork, OnResult: func(_ *speedtest.Request, res *speedtest.Result) { results <- res }}
		dialer := plainServe(t, server, c.config.Mode)
		for stream, frames := range c.client {
			want := c.server[stream]
			if c.config.Verify {
				for i := range frames {
					frames[i].Flags |= frame.Verify
				}
			} else {
				for i := range want {
					if want[i].Type == frame.Report {
						report := want[i].report()
						report.Valid = 0
						want[i].body = frame.EncodeBody(report)
					}
				}
			}
			line := plainDial(t, dialer)
			c.play(line, frames)
			res := <-results
			c.compare(t, line.all(), want)
			if res.Success == c.refused {
				t.Errorf("success is %v: %s", res.Success, res.Error)
			}
			if !c.refused {
				c.checkFlows(t, res, 1)
			}
		}
	})
}
