package lab

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/survey"
)

const (
	// capacityShare is how far a UDP capacity may be from the link's.
	capacityShare = 0.02
	// bothShare is how far the rate through the deep queue may fall short when both directions
	// are loaded, since it then shares the link with acknowledgements. The other direction's
	// wait in that queue, so TCP sets its rate, and the link only bounds it.
	bothShare, heldUpShare = 0.10, 0.90
	// leastFill is how much of a queue several streams keep filled. Each backs off by
	// less than half, and not all at once.
	leastFill = 0.5
	// tcpOptions are the timestamps, which count towards a segment's size.
	tcpOptions = 12
)

var directions = [...]speedtest.Direction{speedtest.Upload, speedtest.Download}

func (s Scenario) link(direction speedtest.Direction) testbed.Link {
	if direction == speedtest.Download {
		return s.Down
	}
	return s.Up
}

// deepQueue returns the direction that has the longer queue.
func (s Scenario) deepQueue() speedtest.Direction {
	if s.Down.Queue > s.Up.Queue {
		return speedtest.Download
	}
	return speedtest.Upload
}

func loadOf(got *survey.Result, direction speedtest.Direction) *survey.Load {
	if direction == speedtest.Download {
		return got.Download
	}
	return got.Upload
}

func (p Policy) judgeSurvey(s Scenario, backend testbed.Backend, got *survey.Result) (checks Checks) {
	if !checks.require(got.Success, "run", "speedtest: %s", cmp.Or(got.Error, "finished with figures")) {
		return checks
	}
	complete := got.Idle != nil && got.Idle.RTT != nil
	for _, direction := range directions {
		load := loadOf(got, direction)
		complete = complete && load != nil && load.Latency != nil && load.Latency.Added != nil && got.Both.Flow(direction) != nil &&
			got.MaxDatagram.Search(direction) != nil && got.UDPCapacity.Search(direction) != nil
	}
	if !checks.require(complete, "steps", "every step must give its figures") {
		return checks
	}
	checks.require(got.Elapsed <= surveyTime, "survey-time", "it took %s; at most %s", seconds(got.Elapsed), seconds(surveyTime))
	p.judgeIdleRTT(&checks, s, "the survey", got.Idle.RTT.Min, got.Idle.RTT.P50, got.Idle.Sent)
	for _, direction := range directions {
		p.judgeSurveyedLoad(&checks, s, backend, got, direction)
		judgeSurveyedUDP(&checks, s.link(direction), backend, got, direction)
	}
	bloated := bloatedDirections(got)
	checks.require(bloated == string(s.deepQueue()), "verdict", "the verdict finds bufferbloat in: %s; the deep queue is in the %s", cmp.Or(bloated, "neither"), s.deepQueue())
	checks.require(slices.ContainsFunc(got.Verdict, func(f speedtest.Finding) bool { return f.Code == survey.VerdictSmallMTU }), "finding",
		"the verdict must have %s", survey.VerdictSmallMTU)
	return checks
}

func bloatedDirections(got *survey.Result) string {
	var bloated []string
	for _, f := range got.Verdict {
		if f.Code == speedtest.FindingBufferbloat {
			bloated = append(bloated, string(f.Direction))
		}
	}
	return strings.Join(bloated, ", ")
}

func (p Policy) judgeSurveyedLoad(checks *Checks, s Scenario, backend testbed.Backend, got *survey.Result, direction speedtest.Direction) {
	link := s.link(direction)
	judgeRate := func(rule string, load *survey.Load, short float64) {
		payload := cmp.Or(load.MSS, testbed.MTU-ipHeader-tcpHeader+tcpOptions) - tcpOptions
		expected := link.Rate * stats.Rate(payload) / stats.Rate(payload+tcpHeader+ipHeader+backend.Overhead())
		rate, low, high := load.Flow(direction).Rate, expected*stats.Rate(1-short), expected*(1+rateExcess)
		checks.require(rate >= low && rate <= high, rule, "the %s's rate is %v; the link gives %v to %v", direction, rate, low, high)
	}
	load := loadOf(got, direction)
	judgeRate("rate", load, p.RateShare)
	if direction == s.deepQueue() {
		judgeRate("both-rate", got.Both, bothShare)
	} else {
		judgeRate("both-rate", got.Both, heldUpShare)
	}

	added, low, high := *load.Latency.Added, scale(link.Queue, leastFill)-p.Link, scale(link.Queue, 1.02)+p.Link
	checks.require(added >= low && added <= high, "loaded-rtt", "the %s adds %s; its queue gives %s to %s", direction, millis(added), millis(low), millis(high))
}

func judgeSurveyedUDP(checks *Checks, link testbed.Link, backend testbed.Backend, got *survey.Result, direction speedtest.Direction) {
	largest, fits := got.MaxDatagram.Search(direction), cmp.Or(link.MTU, testbed.MTU)-ipHeader-udpHeader
	checks.require(largest.Size == fits, "largest-datagram", "the %s's largest datagram has %d bytes; %d fit", direction, largest.Size, fits)

	found := got.UDPCapacity.Search(direction)
	expected := link.Rate * (udp.SafePayload - frame.HeaderSize) / stats.Rate(udp.SafePayload+udpHeader+ipHeader+backend.Overhead())
	checks.require(math.Abs(float64(found.Rate/expected)-1) <= capacityShare && found.Limit == survey.LimitPath, "capacity",
		"the %s's capacity is %v, limited by %q; the link gives %v, within %.4g%%", direction, found.Rate, found.Limit, expected, 100*capacityShare)
	checks.require(found.Elapsed <= capacityTime, "capacity-time", "the %s's search took %s; at most %s", direction, seconds(found.Elapsed), seconds(capacityTime))
}
