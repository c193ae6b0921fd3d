// Package admit decides which lines a server has room for, and knows which test each
// belongs to.
package admit

import (
	"fmt"
	"math"
	"math/bits"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// Limits are a server's, with their defaults filled in. MaxTests, MaxRate and MaxBytes
// are 0 for none.
type Limits struct {
	MaxDuration                            time.Duration
	MaxTests, MaxLines, MaxLinesPerAddress int
	Budget                                 Cost
	MaxRate                                stats.Rate
	MaxBytes                               int64
}

// Under MaxRate, a frame counts as minFrameCost bytes or more, since its work does not
// shrink with its payload. minFrameRate a second are always allowed.
const (
	minFrameCost = 64
	minFrameRate = 1000
)

// Caps returns those that also bind the real traffic.
func (l *Limits) Caps() measure.Caps {
	return measure.Caps{Duration: l.MaxDuration, Rate: float64(l.MaxRate), Bytes: l.MaxBytes}
}

func (l *Limits) linesPerTest() int { return min(l.MaxLines, l.MaxLinesPerAddress) }

// FewStreams are the most whose buffers are held back only when the budget has run out.
const FewStreams = 16

// MostBuffer returns the size up to which each socket buffer of a line may grow. Many
// streams share the budget evenly. A few are left to compete, since a buffer that has been
// held back cannot be larger than the system lets a program set.
func (l *Limits) MostBuffer(spec *measure.Spec) int {
	if spec.Streams <= FewStreams {
		return math.MaxInt32
	}
	buffers := int64(spec.Streams * bits.OnesCount8(uint8(spec.Directions)))
	return int(min(MinSocketBuffer+l.Budget.oneClients().Buffers/buffers, math.MaxInt32))
}

// UsefulBuffer returns how much socket buffer a direction of a line could use, beyond
// [MinSocketBuffer]. That is enough for reports, and for the probes beside a load.
func UsefulBuffer(spec *measure.Spec, d measure.Direction) int {
	switch {
	case spec.Loads() && !spec.Carries(d):
		return 0
	case spec.Rate == 0:
		return math.MaxInt32
	}
	// A second's data, or two round trips', and as much again for the kernel's bookkeeping.
	return int(min(2*float64(spec.Rate)/8*max(1, 2*spec.RTT.Seconds()), math.MaxInt32))
}

func (l *Limits) addressIsFull() error {
	return measure.Busy.Errorf("it is running its limit of %d lines for this address", l.MaxLinesPerAddress)
}

// refuse returns why a request could never run here, however idle the server. Each stream has
// the given cost. That of probes is zero unless its test has a line for them too.
func (l *Limits) refuse(spec *measure.Spec, cost, probes Cost) error {
	controlled := spec.Workload == measure.Connections || spec.Controlled
	spec = spec.Load()
	rate := stats.Rate(spec.Rate) * stats.Rate(spec.Streams)
	tooFast, tooMuch := measure.RateSetting.Over(int64(min(l.MaxRate, 1<<62))), measure.BytesSetting.Over(l.MaxBytes)
	most, frames := l.Budget.oneClients(), float64(rate)/8/float64(spec.PayloadSize)
	each, extra, what := 1, 0, fmt.Sprint(spec.Streams, " streams") // lines for each stream, and beside them
	if spec.Workload == measure.Probes {
		what = "a line for probes"
	} else if spec.Streams == 1 {
		what = "1 stream"
	}
	if spec.Controlled && spec.Directions == measure.Upload|measure.Download {
		each, what = 2, what+" each way"
	}
	if probes != (Cost{}) {
		extra, what = 1, what+" and a line for probes"
	} else if controlled {
		extra, what = 1, what+" and a line to control them"
	}
	total := probes.plus(spec.Streams, cost)
	buffers := max(total.Buffers, askedBuffer(spec)) // a shared socket costs no line anything, and still has a limit
	switch length, streams := spec.Warmup+spec.Duration, (l.linesPerTest()-extra)/each; {
	case length > l.MaxDuration:
		return measure.DurationSetting.Over(int64(l.MaxDuration)).Errorf("a test of %v is over %w of %v", length, measure.ErrTimeLimit, l.MaxDuration)
	case spec.Streams > streams:
		return measure.StreamsSetting.Over(int64(streams)).Errorf("%s are over the server's limit of %d lines", what, l.linesPerTest())
	case buffers > most.Buffers:
		return measure.BufferSetting.Over(0).Errorf("socket buffers of %d bytes for %s take %d, over the server's limit of %d bytes for one client",
			spec.SocketBuffer, what, buffers, most.Buffers)
	case total.Memory > most.Memory:
		return measure.StreamsSetting.Over(0).Errorf("%s would take %d bytes of memory, over the server's limit of %d for one client", what, total.Memory, most.Memory)
	case total.Reports > most.Reports && spec.Workload == measure.Probes:
		return measure.Refused.Errorf("%d reports and probes a second are over the server's limit of %d for one client", total.Reports, most.Reports)
	case total.Reports > most.Reports:
		return measure.IntervalSetting.Over(0).Errorf("%s would make %d reports a second, over the server's limit of %d for one client: use a longer interval than %v",
			what, total.Reports, most.Reports, spec.Interval)
	case spec.Workload == measure.Probes:
	case l.MaxRate > 0 && rate == 0:
		return tooFast.Errorf("an unlimited rate is over %w of %v", measure.ErrRateLimit, l.MaxRate)
	case l.MaxRate > 0 && rate > l.MaxRate:
		return tooFast.Errorf("%v over all streams is over %w of %v", rate, measure.ErrRateLimit, l.MaxRate)
	case l.MaxRate > 0 && spec.Burst > 1 && float64(spec.Burst*spec.PayloadSize)*float64(spec.Streams) > float64(l.MaxRate)/8*measure.FirstAllowance.Seconds():
		return measure.Refused.Errorf("bursts of %d frames are too large for %w of %v", spec.Burst, measure.ErrRateLimit, l.MaxRate)
	case l.MaxRate > 0 && frames > max(float64(l.MaxRate)/8/minFrameCost, minFrameRate):
		return measure.RateSetting.Over(0).Errorf("%.0f frames a second are too many for %w of %v: use a larger payload", frames, measure.ErrRateLimit, l.MaxRate)
	case l.MaxBytes > 0 && spec.Bytes == measure.Endless:
		return tooMuch.Errorf("a test with no end is over the server's limit of %d bytes", l.MaxBytes)
	case l.MaxBytes > 0 && spec.DeclaredBytes() > float64(l.MaxBytes):
		return tooMuch.Errorf("%.0f bytes are over the server's limit of %d", spec.DeclaredBytes(), l.MaxBytes)
	}
	return nil
}

// A Client is whom a line is counted against: by IP address, or else by name. All the
// lines that have neither count as one client's.
type Client struct {
	IP   netip.Addr
	Name string
}

// ClientAt returns the Client at an IP address or a name, with or without a port.
func ClientAt(peer string) Client {
	if host, port, err := net.SplitHostPort(peer); err == nil && strings.Trim(port, "0123456789") == "" {
		peer = host
	}
	ip, err := netip.ParseAddr(strings.Trim(peer, "[]"))
	if err != nil {
		return Client{Name: peer}
	}
	return Client{IP: ip.Unmap().WithZone("")}
}

func (c Client) String() string {
	if c.IP.IsValid() {
		return c.IP.String()
	}
	return c.Name
}

var errUntrusted = measure.Refused.Errorf("a plain client cannot prove its address, so its UDP download could flood someone else; " +
	"to allow it, list its network in Server.Trusted (--trust on the command line)")

func (c Client) within(networks []netip.Prefix) bool {
	return slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(c.IP) })
}
