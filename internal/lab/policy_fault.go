package lab

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab/testbed"
)

const (
	// outageSlack covers the 50 ms that a sender makes up, at each edge of an
	// outage, and as much again for the relay.
	outageSlack = 200 * ms
	// followTime is how long a server may go on sending to a client's old port.
	followTime = time.Second
)

func judgeLostRoute(w lostRoute, got *Disturbed) (checks Checks) {
	flow := along(w.transfer, got.Test.Upload, got.Test.Download)
	if !judgeSurvival(&checks, got, flow) {
		return checks
	}
	// A sender that is off the CPU sends less into the outage, or seems to prolong it.
	stalled := flow.Sender.Forgiven
	checks.prefer(stalled <= outageSlack, "sender-stall", "the sender fell behind by %s, which widens the bounds; at most %s", millis(stalled), millis(outageSlack))
	low, high := got.Outage-outageSlack-stalled, got.Outage+outageSlack+stalled

	lost, stall := w.timeToSend(got, flow.Receiver.Lost), longestStall(flow)
	checks.require(lost >= low && lost <= high, "outage-loss",
		"the %d lost datagrams are %s of sending; the outage gives %s to %s", flow.Receiver.Lost, millis(lost), millis(low), millis(high))
	checks.require(stall >= low && stall <= high, "outage-stall",
		"the longest stall is %s; the outage gives %s to %s", millis(stall), millis(low), millis(high))
	judgeFinding(&checks, got, speedtest.FindingOutage)
	return checks
}

func judgeRebinding(w rebinding, got *Disturbed) (checks Checks) {
	up, down := got.Test.Upload, got.Test.Download
	if !judgeSurvival(&checks, got, up, down) {
		return checks
	}
	moves := 0
	for _, stream := range got.Test.Streams {
		moves += stream.Moves
	}
	checks.require(moves == 1, "moves", "the result has %d moves; the NAT made 1", moves)
	checks.require(up.Receiver.Lost == 0 && down.Receiver.Lost <= got.NATDrops, "move-loss",
		"%d lost up and %d down; the NAT dropped none up and %d down", up.Receiver.Lost, down.Receiver.Lost, got.NATDrops)
	astray := w.timeToSend(got, got.NATDrops)
	checks.require(astray <= followTime, "move-time", "the old port got %s of the download; at most %s", millis(astray), millis(followTime))
	judgeFinding(&checks, got, speedtest.FindingClientMoved)
	return checks
}

func judgeBlackHole(got *Disturbed, link testbed.Count) (checks Checks) {
	checks.require(link.Delivered > 0 && link.Dropped() > 0, "black-hole",
		"the link delivered %d packets and dropped %d; it must do some of each", link.Delivered, link.Dropped())
	checks.require(got.ExitCode == 1 && !got.Test.Success && strings.Contains(got.Test.Error, "MTU"), "diagnosis",
		"speedtest exited with %d and the error %q; it must fail with 1, and name the MTU", got.ExitCode, got.Test.Error)
	checks.require(got.Took <= diagnosisTime, "diagnosis-time", "it took %s; at most %v", seconds(got.Took), diagnosisTime)
	judgeFinding(&checks, got, speedtest.FindingOverMTU)
	return checks
}

// judgeSurvival reports whether the test succeeded, with figures for the flows.
func judgeSurvival(checks *Checks, got *Disturbed, flows ...*speedtest.Flow) bool {
	problem := got.Test.Error
	if got.ExitCode != 0 || !got.Test.Success || slices.Contains(flows, nil) {
		problem = cmp.Or(problem, "no figures, or a failure with no reason")
	}
	if !checks.require(problem == "", "run", "speedtest: %s", cmp.Or(problem, "finished with figures")) {
		return false
	}
	for _, flow := range flows {
		judgePackets(checks, flow.Sender.Packets, flow.Receiver.Packets, flow.Receiver.Lost)
	}
	return true
}

func judgeFinding(checks *Checks, got *Disturbed, code string) {
	checks.require(slices.Contains(got.findings(), code), "finding", "the findings are %v; they must include %s", got.findings(), code)
}

// timeToSend is how long so many of the test's datagrams take at the offered rate.
func (w transfer) timeToSend(got *Disturbed, datagrams int64) time.Duration {
	return scale(time.Second, float64(datagrams)*float64(8*got.Test.Settings.PayloadSize)/float64(w.offered))
}
