package lab

import (
	"cmp"
	"math"

	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/stats"
)

// rateExcess is how far a rate may exceed the link's. It covers the token
// bucket's first burst and the timing of the first and last arrivals.
const rateExcess = 0.01

const (
	ipHeader, udpHeader, tcpHeader = 20, 8, 32 // TCP with timestamps
	// largestDatagram is the most that crosses the link without fragments.
	largestDatagram = testbed.MTU - ipHeader - udpHeader
)

// expectedRate is the payload rate that the link delivers once headers and
// random loss are paid for. The program's payload size and own header matter only
// in a datagram. One that is unknown, or would fragment, counts as the largest
// that fits, so that a bad size does not lower the bar.
func (w transfer) expectedRate(s Scenario, backend testbed.Backend, payload, ownHeader int) stats.Rate {
	link := along(w, s.Up, s.Down)
	capacity := func(payload, packet int) stats.Rate {
		return link.Rate * stats.Rate(payload) / stats.Rate(packet+backend.Overhead())
	}
	if w.offered == 0 {
		return capacity(testbed.MTU-ipHeader-tcpHeader, testbed.MTU)
	}
	if payload <= 0 || payload+ownHeader > largestDatagram {
		payload = largestDatagram - ownHeader
	}
	surviving := w.offered * stats.Rate(1-link.Loss) // loss comes before the queue
	return min(surviving, cmp.Or(capacity(payload, payload+ownHeader+udpHeader+ipHeader), stats.Unlimited))
}

func (p Policy) judgeTransfer(s Scenario, w transfer, got *Transfer, link testbed.Counts) (checks Checks) {
	if !checks.require(got.Error == "", "run", "speedtest: %s", cmp.Or(got.Error, "finished with figures")) {
		return checks
	}
	share := p.RateShare
	if w.untuned {
		share = p.UntunedRateShare
	}
	low, high := got.Expected*stats.Rate(1-share), got.Expected*(1+rateExcess)
	checks.require(got.Rate >= low && got.Rate <= high, "rate", "the rate is %v; the link gives %v to %v", got.Rate, low, high)

	if w.offered > 0 {
		p.judgeDatagrams(&checks, w, got, along(w, link.Up, link.Down))
	}
	judgeLinkLoss(&checks, s, link)
	if w.latency {
		p.judgeLatencyUnderLoad(&checks, s, w, got)
	}
	if w.compressed {
		// Without this, a relay that only copied would pass any payload.
		zeros, least := got.Zeros, 2*got.Expected
		checks.require(zeros.Error == "" && zeros.Rate >= least, "compression",
			"with --zeros: %s; a relay that compresses gives at least %v", cmp.Or(zeros.Error, zeros.Rate.String()), least)
	}
	if iperf := got.Iperf; iperf != nil && iperf.Error != "" {
		checks.prefer(false, "iperf3", "iperf3 failed: %s", iperf.Error)
	} else if iperf != nil {
		theirs, ours := float64(iperf.Rate/iperf.Expected), float64(got.Rate/got.Expected)
		checks.prefer(math.Abs(theirs-1) <= share && math.Abs(theirs-ours) <= share, "iperf3",
			"iperf3 read %.1f%% of what the link gives it, and speedtest %.1f%%; at most %.4g points from that and from 100%%", 100*theirs, 100*ours, 100*share)
	}
	return checks
}

func (p Policy) judgeDatagrams(checks *Checks, w transfer, got *Transfer, link testbed.Count) {
	checks.require(got.Size <= largestDatagram, "datagram-size", "a datagram has %d bytes; %d fit in one packet", got.Size, largestDatagram)
	judgePackets(checks, got.Sent, got.Received, got.Lost)
	sent, lost := got.withProbes()
	judgeLossCount(checks, lost, link.Sent()-sent, link)
	if link.Lost > 0 {
		// The counts also agree when each lost fragment costs a datagram. The shares do not.
		dropped := float64(link.Dropped()) / float64(link.Sent())
		fewest, most := plausible(sent, dropped)
		checks.require(lost >= fewest && lost <= most, "loss-share",
			"%d of %d reported lost; the link dropped %.2f%% of its packets, which gives %d to %d", lost, sent, 100*dropped, fewest, most)
	}
	if w.offered == got.Expected {
		loss := float64(got.Lost) / float64(max(got.Sent, 1))
		checks.require(loss <= p.UnexpectedLoss, "unexpected-loss", "speedtest lost %.2f%%; at most %.4g%%", 100*loss, 100*p.UnexpectedLoss)
	}
}

func judgePackets(checks *Checks, sent, received, lost int64) {
	checks.require(sent == received+lost, "packets", "%d sent, %d received and %d lost must add up", sent, received, lost)
}

func (p Policy) judgeLatencyUnderLoad(checks *Checks, s Scenario, w transfer, got *Transfer) {
	idle, loaded := got.phases()
	if !checks.require(idle != nil, "latency", "the result must have RTTs, idle and under load") {
		return
	}
	p.judgeIdleRTT(checks, s, "speedtest", idle.RTT.Min, idle.RTT.P50, idle.Received)

	// Excess UDP keeps the queue full. Reno halves what it has in flight after a
	// loss, which leaves about a third of these scenarios' queues.
	queue, fill := along(w, s.Up, s.Down).Queue, 0.25
	if w.offered > 0 {
		fill = 0.9
	}
	low, high := s.rtt()+scale(queue, fill), scale(s.rtt()+queue, 1.01)+p.Link
	checks.require(loaded.RTT.P50 >= low && loaded.RTT.P50 <= high, "loaded-rtt",
		"the median RTT under load is %s; the queue gives %s to %s", millis(loaded.RTT.P50), millis(low), millis(high))
}
