package test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/testlines"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

func TestEveryKindOfTestRunsOverEveryTransport(t *testing.T) {
	for _, k := range testlines.All {
		t.Run(k.Name, func(t *testing.T) {
			t.Parallel()
			d := k.Serve(t)
			for _, mode := range []speedtest.Mode{speedtest.TCP, speedtest.UDP} {
				for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download, speedtest.Bidirectional} {
					for _, verify := range []bool{false, true} {
						t.Run(fmt.Sprintf("%s/%s/verify=%v", mode, direction, verify), func(t *testing.T) {
							matrixCell(t, k, d, speedtest.Config{Mode: mode, Direction: direction, Verify: verify, Streams: 2})
						})
					}
				}
			}
		})
	}
}

func TestExchangesRunOverEveryTransport(t *testing.T) {
	for _, k := range testlines.All {
		t.Run(k.Name, func(t *testing.T) {
			t.Parallel()
			d, large := k.Serve(t), 300_001
			if k.Datagrams {
				large = 1000
			}
			for _, workload := range exchangeWorkloads {
				for _, c := range []speedtest.Config{{PayloadSize: 1, ReplySize: large}, {PayloadSize: large, ReplySize: 1, Zeros: true}, {PayloadSize: 64, PerSecond: 500}} {
					c.Workload, c.Streams, c.Verify, c.Bytes = workload, 2, true, 9*int64(c.PayloadSize)
					if e := succeed(t, c, d).Exchanges; e.Count != 9 || e.Failed != 0 {
						t.Errorf("%+v: %d were answered, and %d failed", c, e.Count, e.Failed)
					}
				}
			}
		})
	}
}

func matrixCell(t *testing.T, k testlines.Transport, d transport.Dialer, config speedtest.Config) {
	// The last frame is short. The datagrams fit any socket's buffer all at once,
	// so none is lost however busy the machine is.
	frames := int64(9)
	config.Bytes = 1<<20 + 1
	if config.Mode == speedtest.UDP {
		frames, config.PayloadSize, config.Bytes = 33, 1000, 32_001
	}
	if k.Datagrams && config.Mode == speedtest.TCP {
		_, err := attempt(t.Context(), t, config, d)
		if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != "Mode" {
			t.Errorf("got %v, want the mode refused", err)
		}
		return
	}
	res := succeed(t, config, d)
	if (res.Upload != nil) != (config.Direction != speedtest.Download) || (res.Download != nil) != (config.Direction != speedtest.Upload) {
		t.Errorf("upload is %v and download %v", res.Upload, res.Download)
	}
	valid := frames
	if !config.Verify {
		valid = 0
	}
	for direction, flow := range res.Flows {
		r := flow.Receiver
		if flow.Sender.Bytes != config.Bytes || r.Bytes != config.Bytes || r.Packets != frames || r.Valid != valid || r.Lost != 0 || r.Duplicates != 0 {
			t.Errorf("%s: sent %+v, received %+v", direction, flow.Sender, r)
		}
	}
}

func TestEveryTransportConforms(t *testing.T) {
	for _, k := range testlines.All {
		t.Run(k.Name, func(t *testing.T) {
			t.Parallel()
			if k.Socket != nil {
				conn, _ := k.Socket(t) // which may skip, and must do so on this goroutine
				conn.Close()
			}
			linetest.Conform(t, k.Pairs(t))
		})
	}
}
