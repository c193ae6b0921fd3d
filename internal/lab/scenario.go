package lab

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/stats"
)

// A Scenario is a link, and what to measure on it.
type Scenario struct {
	Name     string
	Up, Down testbed.Link
	work     work
}

const (
	ms   = time.Millisecond
	mbit = stats.MbitPerSecond
	// usualTime is how long most scenarios send.
	usualTime = 5 * time.Second
)

// Scenarios returns the built-in scenarios.
func Scenarios() []Scenario {
	type link = testbed.Link
	var (
		none     = link{}
		short    = link{Delay: 10 * ms}
		medium   = link{Delay: 20 * ms}
		long     = link{Delay: 40 * ms}
		jittery  = link{Delay: 50 * ms, Jitter: 5 * ms}
		lossy    = link{Loss: 0.05}
		farLossy = link{Delay: 10 * ms, Loss: 0.05}
		// The rates differ so that a test of the wrong direction fails.
		fast   = link{Delay: 10 * ms, Rate: 20 * mbit, Queue: 50 * ms}
		slow   = link{Delay: 10 * ms, Rate: 10 * mbit, Queue: 50 * ms}
		faster = link{Delay: 10 * ms, Rate: 50 * mbit, Queue: 50 * ms}
		// This queue outlasts TCP's timeout, so the message that ends an iperf3 test is sent twice.
		bloated = link{Delay: 10 * ms, Rate: 20 * mbit, Queue: 400 * ms}
		// With no queue, all of this link's drops are its 1%.
		slightlyLossy = link{Delay: 10 * ms, Loss: 0.01}
		firewalled    = link{Delay: 10 * ms, Rate: 20 * mbit, Queue: 50 * ms, DropsFragments: true}
		narrow        = link{Delay: 10 * ms, Rate: 20 * mbit, Queue: 50 * ms, MTU: 1300}
		// The surveyed links differ in every figure, and have the longest round trip at which capacityTime holds.
		deepUp      = link{Delay: 25 * ms, Rate: 10 * mbit, Queue: 300 * ms, MTU: 1400}
		shallowDown = link{Delay: 25 * ms, Rate: 30 * mbit, Queue: 20 * ms, MTU: 1437}
		shallowUp   = link{Delay: 25 * ms, Rate: 10 * mbit, Queue: 20 * ms}
		deepDown    = link{Delay: 25 * ms, Rate: 30 * mbit, Queue: 300 * ms, MTU: 1355}
	)
	usual := schedule{usualTime, 100 * ms}
	return []Scenario{
		{"baseline-no-netem", none, none, irttProbes{schedule: usual}},
		{"symmetric-20ms", medium, medium, irttProbes{schedule: usual}},
		{"symmetric-50ms-jitter", jittery, jittery, irttProbes{schedule: usual}},
		{"asymmetric-delay", long, short, irttProbes{schedule: usual}},
		{"packet-loss", lossy, lossy, irttProbes{schedule: schedule{10 * time.Second, 50 * ms}}},

		{"our-irtt-server", long, short, irttProbes{schedule: usual, ourServer: true}},
		{"native-probes", long, short, nativeProbes{usual}},
		{"native-probes-loss", farLossy, farLossy, nativeProbes{schedule{usualTime, 10 * ms}}},

		{"tcp-upload", fast, slow, transfer{duration: usualTime, latency: true}},
		{"tcp-download", fast, slow, transfer{duration: usualTime, latency: true, download: true}},
		{"udp-within-rate", fast, slow, transfer{duration: usualTime, offered: 10 * mbit, untuned: true}},
		{"udp-overload", fast, slow, transfer{duration: usualTime, offered: 15 * mbit, download: true, untuned: true}},
		{"udp-full-queue", fast, slow, transfer{duration: usualTime, offered: 24 * mbit, latency: true}},

		{"udp-overload-upload", faster, slow, transfer{duration: usualTime, offered: 100 * mbit, untuned: true}},
		{"udp-loss", slightlyLossy, slightlyLossy, transfer{duration: usualTime, offered: 20 * mbit, untuned: true}},
		{"tcp-compressed", fast, slow, transfer{duration: usualTime, compressed: true, untuned: true}},

		{"iperf3-tcp-upload", fast, slow, pairings{transfer{duration: 2 * usualTime, untuned: true}}},
		{"iperf3-tcp-download", fast, slow, pairings{transfer{duration: 2 * usualTime, untuned: true, download: true}}},
		{"iperf3-udp-upload", bloated, slow, pairings{transfer{duration: usualTime, offered: 30 * mbit, untuned: true}}},
		{"iperf3-udp-download", fast, slow, pairings{transfer{duration: usualTime, offered: 15 * mbit, untuned: true, download: true}}},

		{"route-lost-client", short, short, lostRoute{transfer{duration: usualTime, offered: faultRate}}},
		{"route-lost-server", short, short, lostRoute{transfer{duration: usualTime, offered: faultRate, download: true}}},
		{"nat-rebinding", short, short, rebinding{transfer{duration: usualTime, offered: faultRate}}},
		{"mtu-black-hole-upload", narrow, narrow, blackHole{transfer{duration: blackHoleTime, untuned: true}}},
		{"mtu-black-hole-download", narrow, narrow, blackHole{transfer{duration: blackHoleTime, untuned: true, download: true}}},

		{"survey-deep-upload", deepUp, shallowDown, fullSurvey{}},
		{"survey-deep-download", shallowUp, deepDown, fullSurvey{}},

		// This is last because a container with a read-only /proc/sys cannot set it
		// up. It overloads the link, so that the rate holds when the sender stalls.
		{"udp-no-fragments", firewalled, slow, transfer{duration: usualTime, offered: 40 * mbit, untuned: true}},
	}
}

// Named returns the built-in scenarios with the given names.
func Named(names []string) ([]Scenario, error) {
	all := Scenarios()
	var known []string
	for _, scenario := range all {
		known = append(known, scenario.Name)
	}
	var chosen []Scenario
	for n, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("no scenario is called %q; there are %s", name, strings.Join(known, ", "))
		}
		if !slices.Contains(names[:n], name) {
			chosen = append(chosen, all[i])
		}
	}
	return chosen, nil
}

// OnLink returns scenarios that measure a user's link: the two IRTT clients,
// and a UDP overload of each direction that has a rate.
func OnLink(up, down testbed.Link, duration, interval time.Duration) []Scenario {
	scenarios := []Scenario{{"custom", up, down, irttProbes{schedule: schedule{duration, interval}}}}
	overload := func(name string, link testbed.Link, download bool) {
		if link.Rate > 0 && link.Loss < 1 {
			offered := link.Rate * stats.Rate(1.5/(1-link.Loss))
			scenarios = append(scenarios, Scenario{name, up, down, transfer{duration: duration, offered: offered, download: download}})
		}
	}
	overload("custom-upload", up, false)
	overload("custom-download", down, true)
	return scenarios
}

// Commands returns a scenario that runs a user's shell commands on a link. The
// server may be empty. It passes if the client succeeds.
func Commands(up, down testbed.Link, server, client string) Scenario {
	return Scenario{"custom", up, down, commands{server, client}}
}

// String says what the scenario runs.
func (s Scenario) String() string { return s.work.String() }

// rtt is the mean round trip of a small packet on the idle link.
func (s Scenario) rtt() time.Duration { return s.Up.Delay + s.Down.Delay }

// jitter is the most by which that round trip varies, either way.
func (s Scenario) jitter() time.Duration { return s.Up.Jitter + s.Down.Jitter }

func (s Scenario) longestRTT() time.Duration { return s.rtt() + s.jitter() + s.Up.Queue + s.Down.Queue }

func (s Scenario) lossy() bool { return s.Up.Loss > 0 || s.Down.Loss > 0 }
