package speedtest

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/internal/udp"
)

// The defaults that depend on the mode.
const (
	defaultTCPPayload = 128 << 10
	defaultUDPPayload = udp.SafePayload - frame.HeaderSize
	defaultUDPRate    = 10 * MbitPerSecond
)

// check validates a Config that has its defaults.
func (c *Config) check() error {
	switch {
	case c.Mode != "" && c.Mode != TCP && c.Mode != UDP:
		return badField("Mode", "%q is not %q or %q", c.Mode, TCP, UDP)
	case c.Rate != 0 && c.Rate != Unlimited && !(c.Rate >= 1 && c.Rate < 1<<64):
		return badField("Rate", "%g bit/s is not between 1 and 2^64, or Unlimited", float64(c.Rate))
	case c.Zeros && c.Incompressible:
		return badField("Zeros", "a payload cannot be both zeros and incompressible")
	case !c.Latency && c.IdleTime != 0:
		return badField("IdleTime", "it is for Latency, which is not set")
	case !c.Latency && c.ProbeInterval != 0:
		return badField("ProbeInterval", "it is for Latency, which is not set")
	case len(c.Congestion) > 15:
		return badField("Congestion", "%q is longer than 15 bytes", c.Congestion)
	}
	if err := cmp.Or(
		c.checkWorkload(),
		inRange("Streams", c.Streams, 1, MaxStreams),
		inRange("Duration", c.Duration, 1, maxTime),
		inRange("Bytes", c.Bytes, 1, math.MaxInt64),
		inRange("Warmup", c.Warmup, 0, maxTime),
		inRange("Interval", c.Interval, time.Millisecond, maxTime),
		inRange("IdleTime", c.IdleTime, time.Millisecond, time.Minute),
		inRange("ProbeInterval", c.ProbeInterval, time.Millisecond, time.Second),
		inRange("StartDelay", c.StartDelay, 0, maxTime),
		inRange("PayloadSize", c.PayloadSize, 1, spt1.MaxPayload(c.Mode == UDP)),
		inRange("ReplySize", c.ReplySize, 1, spt1.MaxPayload(c.Mode == UDP)),
		inRange("Timeout", c.Timeout, 1, maxTime),
		inRange("ConnectTimeout", c.ConnectTimeout, 1, maxTime),
		inRange("SocketBuffer", c.SocketBuffer, 1, 1<<30-1),
		inRange("DSCP", c.DSCP, 0, 63),
	); err != nil {
		return err
	}
	switch length := c.Warmup + c.Duration; {
	case c.Timeout != 0 && c.Timeout <= length:
		return badField("Timeout", "%v is not more than the warm-up and duration, %v", c.Timeout, length)
	case c.Timeout == 0 && length > maxTime-control.Slack:
		return badField("Timeout", "the default for a test of %v would be over %v; set one, or shorten the test", length, maxTime)
	case c.Plain && c.needsExtension() != "":
		return badField("Plain", "%s needs the protocol extension", c.needsExtension())
	}
	return nil
}

// checkWorkload refuses the settings that the workload would ignore.
func (c *Config) checkWorkload() error {
	const forExchanges, forBulk = "it is for exchanges, and the workload is bulk data", "it is for bulk data, and the workload is exchanges"
	switch bulk := c.Workload == Bulk; {
	case !slices.Contains(workloads[:], c.Workload):
		return badField("Workload", "%q is not Bulk, %q or %q", c.Workload, RequestResponse, Connections)
	case bulk && c.Direction != Upload && c.Direction != Download && c.Direction != Bidirectional:
		return badField("Direction", "%q is not %q, %q or %q", c.Direction, Upload, Download, Bidirectional)
	case bulk && c.ReplySize != 0:
		return badField("ReplySize", forExchanges)
	case bulk && c.PerSecond != 0:
		return badField("PerSecond", forExchanges)
	case bulk:
	case c.Direction != "":
		return badField("Direction", forBulk+": set the sizes of the request and the reply")
	case c.Rate != 0:
		return badField("Rate", forBulk+": set how many go in a second")
	case c.Latency:
		return badField("Latency", forBulk+", which measure their own")
	case c.PerSecond != 0 && !(c.PerSecond >= 0.001 && c.PerSecond <= measure.MaxPerSecond):
		return badField("PerSecond", "%g is not between 0.001 and %d", c.PerSecond, measure.MaxPerSecond)
	case c.PerSecond != 0 && c.Duration > 0 && c.PerSecond*float64(c.Streams)*c.Duration.Seconds() < 1:
		return badField("PerSecond", "%g makes less than one exchange in %v", c.PerSecond, c.Duration)
	}
	return nil
}

var workloads = [...]Workload{measure.Bulk: Bulk, measure.RequestResponse: RequestResponse, measure.Connections: Connections}

// needsExtension names a setting that a plain server cannot honour, or is empty.
func (c *Config) needsExtension() string {
	switch {
	case c.Workload != Bulk:
		return "a test of exchanges"
	case len(c.Key) > 0:
		return "a key"
	case c.Bytes == measure.Endless:
		return "a test with no end"
	case c.Bytes > 0:
		return "a byte limit"
	case c.Latency:
		return "measuring latency"
	case c.Incompressible:
		return "an incompressible payload"
	case c.Direction != Upload && (c.Congestion != "" || c.SocketBuffer != 0 || c.DSCP != 0):
		return "setting the server's socket options"
	}
	return ""
}

// spec settles what a line runs with, given its datagram limit, which is 0 for
// a stream line. It leaves the ids to the caller.
func (c *Config) spec(maxDatagram int) (measure.Spec, error) {
	spec := measure.Spec{
		Directions: c.Direction.set(), Streams: c.Streams, PayloadSize: c.PayloadSize,
		Verify: c.Verify, Summary: c.ServerSummary, Plain: c.Plain,
		Options: measure.Options{
			Duration: c.Duration, Warmup: c.Warmup, Interval: c.Interval, Bytes: c.Bytes,
			Random: !c.Zeros, Pooled: !c.Zeros && !c.Incompressible, NoFastPaths: c.NoFastPaths,
			Congestion: c.Congestion, SocketBuffer: c.SocketBuffer, DSCP: c.DSCP, Trial: c.Trial,
		},
	}
	rate, usual, most := cmp.Or(c.Rate, Unlimited), defaultTCPPayload, frame.MaxPayload
	switch {
	case c.Mode == TCP && maxDatagram > 0:
		return spec, badField("Mode", "TCP mode cannot run over a datagram line")
	case maxDatagram > 0 && maxDatagram < spt1.MinDatagram:
		return spec, badField("Dialer", "its datagrams of %d bytes are too small for reports, which need %d", maxDatagram, spt1.MinDatagram)
	case c.Mode == UDP || maxDatagram > 0:
		spec.Lossy, spec.OverStream = true, maxDatagram == 0
		rate, usual, most = cmp.Or(c.Rate, defaultUDPRate), defaultUDPPayload, frame.MaxUDPPayload
	}
	if maxDatagram > 0 {
		most = min(most, maxDatagram-frame.HeaderSize)
	}
	if c.Workload != Bulk {
		spec.Workload, spec.Directions = measure.Workload(slices.Index(workloads[:], c.Workload)), Bidirectional.set()
		spec.PayloadSize, spec.PerKilosecond = cmp.Or(c.PayloadSize, DefaultRequestSize), int64(math.Round(1000*c.PerSecond))
		spec.ReplySize = cmp.Or(c.ReplySize, spec.PayloadSize)
	} else if rate != Unlimited {
		spec.Rate = uint64(rate)
	}
	if spec.PayloadSize == 0 {
		spec.PayloadSize = max(payloadFor(rate, min(usual, most)), 1)
		spec.ShortFrames = !spec.Lossy && c.Bytes == 0
	}
	fits := func(field string, size int) error {
		if size <= most {
			return nil
		}
		return badField(field, "%d is too large: this line's datagrams carry at most %d bytes after the %d-byte header", size, most, frame.HeaderSize)
	}
	return spec, cmp.Or(fits("PayloadSize", spec.PayloadSize), fits("ReplySize", spec.ReplySize))
}

// payloadFor shrinks a payload so that a low rate still flows evenly: to a frame
// every 20 ms, or every 100 ms where that would be mostly header.
func payloadFor(rate Rate, usual int) int {
	perSecond := float64(rate) / 8
	return int(min(max(perSecond/50, min(perSecond/10, 50)), float64(usual)))
}

func (d Direction) set() measure.Direction {
	return measure.Direction(slices.Index(directions[:], d))
}

func directionOf(set measure.Direction) Direction { return directions[set] }

var directions = [...]Direction{measure.Upload: Upload, measure.Download: Download, measure.Upload | measure.Download: Bidirectional}

// tuningOf returns the socket options of one end. Some concern only what is sent.
func tuningOf(spec *measure.Spec, role measure.Role) line.Tuning {
	t, sends := line.Tuning{SocketBuffer: spec.SocketBuffer, NoFastPaths: spec.NoFastPaths || spec.Exchanges()}, spec.Carries(role.Outbound()) || spec.Exchanges()
	if sends {
		t.Congestion = spec.Congestion
	}
	if sends || spec.Workload == measure.Probes {
		t.TOS = byte(spec.DSCP << 2)
	}
	return t
}

// settingsOf describes a line's spec to callers.
func settingsOf(spec *measure.Spec) Settings {
	s := Settings{
		Mode: TCP, OverStream: spec.OverStream, Streams: spec.Streams,
		Duration: spec.Duration, Bytes: spec.Bytes, Warmup: spec.Warmup, Interval: spec.Interval,
		Rate: Rate(spec.Rate), PayloadSize: spec.PayloadSize, Verify: spec.Verify, Incompressible: spec.Random && !spec.Pooled,
		Congestion: inert.Text(spec.Congestion), SocketBuffer: spec.SocketBuffer, DSCP: spec.DSCP, NoFastPaths: spec.NoFastPaths, Trial: spec.Trial,
	}
	if spec.Lossy {
		s.Mode = UDP
	}
	if s.Bytes == measure.Endless {
		s.Bytes = 0
	}
	if spec.Workload == measure.Bulk {
		s.Direction, s.Zeros = directionOf(spec.Directions), !spec.Random
	} else if spec.Exchanges() {
		s.Workload, s.ReplySize, s.PerSecond, s.Zeros = workloads[spec.Workload], spec.ReplySize, float64(spec.PerKilosecond)/1000, !spec.Random
	}
	return s
}

// settings describes a client's test, given the spec of a line, or nil if there was none.
func (c *Config) settings(agreed *measure.Spec) Settings {
	if agreed != nil {
		return settingsOf(agreed)
	}
	// Only what the caller chose is known.
	spec, _ := c.spec(0)
	spec.OverStream = false
	s := settingsOf(&spec)
	if c.Mode == "" {
		s.Mode, s.PayloadSize = "", c.PayloadSize
	}
	return s
}

func protocolOf(spec *measure.Spec) string {
	if spec.Controlled {
		return iperf.Name
	}
	return spt1.Name
}

// checkIPerf3 refuses what iperf3's protocol cannot do, in a Config that is otherwise valid.
func (c *Config) checkIPerf3() error {
	const lacks = "iperf3's protocol has no "
	least, most := 1, iperf.MaxTCPLength
	if c.Mode == UDP {
		least, most = iperf.MinUDPLength, iperf.MaxUDPLength
	}
	switch {
	case c.Verify:
		return badField("Verify", lacks+"agreed payload, so the receiver cannot check it")
	case c.Latency:
		return badField("Latency", lacks+"probes, since its server echoes nothing")
	case c.Workload != Bulk:
		return badField("Workload", lacks+"exchanges, since its server sends no replies")
	case len(c.Key) > 0:
		return badField("Key", lacks+"way to carry a key")
	case c.Incompressible && c.Direction != Upload:
		return badField("Incompressible", lacks+"way to ask for it, and a stock server sends one random block again and again")
	case c.Plain:
		return badField("Plain", "it is for SPT1, and the protocol is iperf3's")
	case c.ServerSummary:
		return badField("ServerSummary", "it is for SPT1, and the protocol is iperf3's")
	case c.Warmup%time.Second != 0:
		return badField("Warmup", "%v is not whole seconds, which an iperf3 server needs", c.Warmup)
	}
	return cmp.Or(
		inRange("Streams", c.Streams, 1, iperf.MaxStreams),
		inRange("PayloadSize", c.PayloadSize, least, most),
		inRange("Duration", c.Duration, 1, iperf.MaxTime),
		inRange("Warmup", c.Warmup, 0, iperf.MaxTime),
		inRange("SocketBuffer", c.SocketBuffer, 1, iperf.MaxWindow),
	)
}
