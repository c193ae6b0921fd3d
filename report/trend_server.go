package report

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// A server logs each line of a test by itself. This file puts them together again.

type partialKey struct{ log, testID string }

type partialTest struct {
	total speedtest.Result
	lines int
}

// isServers tells a server's result from a client's. A client of 0.1.0 names no host either,
// but it times its dial, and puts the network in front of the peer's address.
func isServers(res *speedtest.Result) bool {
	if res.Client != "" || len(res.Streams) == 0 || slices.ContainsFunc(res.Streams, func(s speedtest.Stream) bool { return s.Dial != nil }) {
		return false
	}
	_, err := netip.ParseAddrPort(res.Peer)
	return err == nil || res.Success || res.TestID != ""
}

// isOneLine reports whether a server's result covers only one of its test's streams.
func isOneLine(res *speedtest.Result) bool {
	return len(res.Streams) == 1 && res.Settings.Streams > 1 && res.Settings.Workload != speedtest.Connections
}

var finalPort = regexp.MustCompile(`:\d+$`)

func withoutPort(peer string) string { return finalPort.ReplaceAllString(peer, "") }

func (t *Trend) addLine(log string, line *speedtest.Result) {
	key := partialKey{log, line.TestID}
	test := t.partial[key]
	if test == nil && line.Start.Before(t.Since) {
		return
	}
	if test == nil {
		test = &partialTest{total: speedtest.Result{
			Success: true, Start: line.Start, Peer: line.Peer, Protocol: line.Protocol, TestID: line.TestID, Settings: line.Settings,
			Streams: make([]speedtest.Stream, 2), // so that it is a server's, and not of one line
		}}
		if t.partial == nil {
			t.partial = map[partialKey]*partialTest{}
		}
		t.partial[key] = test
	}
	total := &test.total
	total.Success, total.Error = total.Success && line.Success, cmp.Or(total.Error, line.Error)
	total.Upload, total.Download = sumFlows(total.Upload, line.Upload), sumFlows(total.Download, line.Download)
	total.Exchanges = sumExchanges(total.Exchanges, line.Exchanges)
	if test.lines++; test.lines >= total.Settings.Streams {
		delete(t.partial, key)
		t.add(testPoint(log, total))
	}
}

// sumFlows adds a line's flow to the total, which may be nil. The streams of a test start
// together, so its time is that of the longest. A sum of rates would read too high.
func sumFlows(total, line *speedtest.Flow) *speedtest.Flow {
	if line == nil {
		return total
	}
	sum := orZero(total)
	bits := float64(sum.Rate)*sum.Elapsed.Seconds() + float64(line.Rate)*line.Elapsed.Seconds()
	if sum.Elapsed, sum.Timing = max(sum.Elapsed, line.Elapsed), cmp.Or(sum.Timing, line.Timing); sum.Elapsed > 0 {
		sum.Rate = stats.Rate(bits / sum.Elapsed.Seconds())
	}
	sum.Receiver.Source = cmp.Or(sum.Receiver.Source, line.Receiver.Source)
	sum.Receiver.Packets += line.Receiver.Packets
	sum.Receiver.Lost += line.Receiver.Lost
	if jitter := line.Receiver.Jitter; jitter != nil {
		sum.Receiver.Jitter = new(max(*jitter, orZero(sum.Receiver.Jitter)))
	}
	if line.Path != nil {
		sum.Path = &stats.Path{Retransmits: orZero(sum.Path).Retransmits + line.Path.Retransmits}
	}
	return &sum
}

func sumExchanges(total, line *stats.Exchanges) *stats.Exchanges {
	if line == nil {
		return total
	}
	sum := orZero(total)
	sum.Count, sum.Failed, sum.Elapsed = sum.Count+line.Count, sum.Failed+line.Failed, max(sum.Elapsed, line.Elapsed)
	if sum.Elapsed > 0 {
		sum.PerSecond = float64(sum.Count) / sum.Elapsed.Seconds()
	}
	return &sum
}
