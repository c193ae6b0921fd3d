package irtt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// Config describes a run. The zero value sends a probe each second until it is
// stopped, and asks the server for everything that it can report.
type Config struct {
	// Interval is the time between probes. It defaults to 1 s.
	Interval time.Duration
	// Duration is the sending time. Zero means until the context ends.
	Duration time.Duration
	// Length is the size of each datagram, in both directions. It is raised to
	// hold the fields: 60 bytes by default, and 76 with a Key.
	Length int
	// DSCP (0 to 63) marks the probes and the replies. It needs a kernel socket
	// under the line. irtt's --dscp is the whole TOS byte, so four times this.
	DSCP int
	// Key authenticates every packet, with the protocol's HMAC-MD5. It must be
	// the server's, which ignores any other.
	Key []byte
	// OnProbe, if set, gets each event, on the goroutine that called [Ping].
	OnProbe func(stats.Probe)

	// Timestamps, Clocks and ReceivedStats choose what the server puts in its
	// replies. Each defaults to both.
	Timestamps    Timestamps
	Clocks        Clocks
	ReceivedStats ReceivedStats
	// Fill is the payload of the probes, and ServerFill that of the replies:
	// "none" (zeros), "rand", or "pattern:" and hex digits. Fill defaults to
	// "none", and ServerFill to the server's choice.
	Fill, ServerFill string

	// Loose accepts a server's restrictions, which otherwise fail the run.
	// OnRestriction, if set, is told of each one accepted.
	Loose         bool
	OnRestriction func(Restriction)
	// ConnectTimeout bounds the dial and the opening. It defaults to 10 s.
	ConnectTimeout time.Duration
	// NoFastPaths uses one ordinary read or write at a time, and no kernel timestamps.
	NoFastPaths bool
}

// Timestamps says when the server reads its clocks.
type Timestamps string

// Only both stamps together tell how long the server held a probe.
const (
	TimestampsNone     Timestamps = "none"
	TimestampsSend     Timestamps = "send"
	TimestampsReceive  Timestamps = "receive"
	TimestampsBoth     Timestamps = "both"
	TimestampsMidpoint Timestamps = "midpoint"
)

// Clocks says which clocks the server reads.
type Clocks string

// One-way delays need the wall clock. The monotonic one is never stepped.
const (
	ClocksWall      Clocks = "wall"
	ClocksMonotonic Clocks = "monotonic"
	ClocksBoth      Clocks = "both"
)

// ReceivedStats says how the server reports the probes that have reached it,
// which is what tells upstream loss from downstream loss.
type ReceivedStats string

// The count covers the whole run, and the window the last 64 probes.
const (
	ReceivedStatsNone   ReceivedStats = "none"
	ReceivedStatsCount  ReceivedStats = "count"
	ReceivedStatsWindow ReceivedStats = "window"
	ReceivedStatsBoth   ReceivedStats = "both"
)

// The names of each option, indexed by its value on the wire.
var (
	stampNames = []Timestamps{TimestampsNone, TimestampsSend, TimestampsReceive, TimestampsBoth, TimestampsMidpoint}
	clockNames = []Clocks{"", ClocksWall, ClocksMonotonic, ClocksBoth}
	statsNames = []ReceivedStats{ReceivedStatsNone, ReceivedStatsCount, ReceivedStatsWindow, ReceivedStatsBoth}
)

const (
	maxDSCP = 63
	// dscpShift leaves room in the TOS byte for the two ECN bits.
	dscpShift = 2

	defaultConnectTimeout = 10 * time.Second
)

func badField(field, format string, args ...any) error {
	return &speedtest.ConfigError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// Validate joins a [*speedtest.ConfigError] for each field that cannot be used.
func (c Config) Validate() error {
	p := c.params()
	var errs []error
	check := func(field string, ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, badField(field, format, args...))
		}
	}
	check("Interval", c.Interval >= 0, "%v is negative", c.Interval)
	check("Duration", c.Duration >= 0, "%v is negative", c.Duration)
	check("ConnectTimeout", c.ConnectTimeout >= 0, "%v is negative", c.ConnectTimeout)
	check("Length", 0 <= c.Length && c.Length <= maxDatagram, "%d is not between 0 and %d", c.Length, maxDatagram)
	check("DSCP", 0 <= c.DSCP && c.DSCP <= maxDSCP, "%d is not between 0 and %d", c.DSCP, maxDSCP)
	check("Timestamps", p.stamp >= 0, "%q is not one of %q", c.Timestamps, stampNames)
	check("Clocks", p.clock >= 0, "%q is not one of %q", c.Clocks, clockNames[1:])
	check("ReceivedStats", p.stats >= 0, "%q is not one of %q", c.ReceivedStats, statsNames)
	_, err := newFiller(cmp.Or(c.Fill, fillNone))
	check("Fill", err == nil, "%v", err)
	_, err = newFiller(cmp.Or(c.ServerFill, fillNone))
	check("ServerFill", err == nil, "%v", err)
	check("ServerFill", len(c.ServerFill) <= maxFillName, "%d bytes is over the limit of %d", len(c.ServerFill), maxFillName)
	return errors.Join(errs...)
}

// params returns what to ask the server for. An unknown name gives -1.
func (c Config) params() params {
	return params{
		version:  protocolVersion,
		duration: int64(cmp.Or(c.Duration, endless)),
		interval: int64(cmp.Or(c.Interval, time.Second)),
		length:   int64(c.Length),
		stats:    int64(slices.Index(statsNames, cmp.Or(c.ReceivedStats, ReceivedStatsBoth))),
		stamp:    int64(slices.Index(stampNames, cmp.Or(c.Timestamps, TimestampsBoth))),
		clock:    int64(slices.Index(clockNames, cmp.Or(c.Clocks, ClocksBoth))),
		tos:      int64(c.DSCP) << dscpShift,
		fill:     c.ServerFill,
	}
}
