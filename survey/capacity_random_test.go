package survey_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

var seededLinks = flag.Int("links", 0, "search so many seeded links of up to 1 Gbit/s, in place of a few of up to 100 Mbit/s")

// A seededPath has a link in each direction, of which one is searched.
type seededPath struct {
	netsim.Config
	direction speedtest.Direction
	link      netsim.Link
}

func (p seededPath) String() string {
	l := p.link
	return fmt.Sprintf("%s of %v, %v ± %v, queue %v, loss %.1f%%, MTU %d", p.direction, l.Rate, l.Delay, l.Jitter, l.Queue, 100*l.Loss, l.MTU)
}

func (p seededPath) rtt() time.Duration { return p.Up.Delay + p.Down.Delay }

// eachSeededPath runs f on paths of 1 Mbit/s and up, with round trips of 1 to 300 ms and queues
// of 10 ms to 1 s. Each direction has its own rate and silent MTU. A third lose up to 5%
// each way, and a quarter have jitter.
func eachSeededPath(t *testing.T, few int, f func(*testing.T, seededPath, *netsim.Path, transport.Dialer)) {
	links, fastest := few, 100e6
	if *seededLinks > 0 {
		links, fastest = *seededLinks, 1e9
	}
	for seed := range uint64(links) {
		random := rand.New(rand.NewPCG(seed, 0))
		between := func(low, high float64) float64 { return low * math.Pow(high/low, random.Float64()) }
		delay, loss := time.Duration(between(0.5e6, 150e6)).Round(time.Microsecond), 0.0
		if seed%3 == 2 {
			loss = min(between(0.002, 0.15), 0.05)
		}
		var jitter time.Duration
		if random.IntN(4) == 0 {
			jitter = min(delay/10, 5*time.Millisecond)
		}
		link := func() netsim.Link {
			l := netsim.Link{
				Rate: speedtest.Rate(between(1e6, fastest)), Delay: delay, Jitter: jitter, Loss: loss,
				Queue: time.Duration(between(10e6, 1e9)).Round(time.Millisecond), MTU: 1200 + random.IntN(273), MTUPolicy: netsim.MTUSilent,
			}
			if random.IntN(8) == 0 {
				l.MTU += random.IntN(8000)
			}
			return l
		}
		p := seededPath{Config: netsim.Config{Up: link(), Down: link(), Seed: seed}, direction: speedtest.Upload}
		if p.link = p.Up; seed%2 == 1 {
			p.direction, p.link = speedtest.Download, p.Down
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onDatagramPath(t, p.Config, new(speedtest.Server), func(t *testing.T, path *netsim.Path, dialer transport.Dialer) { f(t, p, path, dialer) })
		})
	}
}

// A spread collects figures by name, and logs their percentiles.
type spread map[string][]float64

func (s spread) add(name string, figure float64) { s[name] = append(s[name], figure) }

func (s spread) log(t *testing.T) {
	var lines []string
	for name, figures := range s {
		slices.Sort(figures)
		at := func(percent int) float64 { return figures[(len(figures)-1)*percent/100] }
		lines = append(lines, fmt.Sprintf("%s, %d links: least %.2f, p5 %.2f, median %.2f, p95 %.2f, most %.2f", name, len(figures), at(0), at(5), at(50), at(95), at(100)))
	}
	slices.Sort(lines)
	t.Log("\n" + strings.Join(lines, "\n"))
}

func (p seededPath) kind() string {
	if p.link.Loss > 0 {
		return "lossy"
	}
	return "clean"
}

// payloadRate is what a simulated link carries in default datagrams.
func payloadRate(link speedtest.Rate) speedtest.Rate { return link * 1152 / 1200 }

func describeTrials(res *survey.CapacityResult) string {
	text := fmt.Sprintf("%v, limited by %q, in %v", res.Rate, res.Limit, res.Elapsed)
	for _, trial := range res.Trials {
		text += fmt.Sprintf("\n%10.0f -> %10.0f, loss %.4f, overloaded %v, %v", trial.Offered, trial.Delivered, trial.Loss, trial.Overloaded, trial.Elapsed)
	}
	return text
}

func TestCapacityOfSeededLinks(t *testing.T) {
	figures := spread{}
	defer figures.log(t)
	eachSeededPath(t, 12, func(t *testing.T, p seededPath, _ *netsim.Path, dialer transport.Dialer) {
		res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: p.direction}, dialer)
		percent := 100 * float64(res.Rate/payloadRate(p.link.Rate)-1)
		quick := p.rtt() <= 50*time.Millisecond
		if err != nil || math.Abs(percent) > 2 || res.Limit != survey.LimitPath || quick && p.link.Loss == 0 && res.Elapsed > 4*time.Second {
			t.Errorf("%v: off by %.2f%%, error %v: %s", p, percent, err, describeTrials(res))
		}
		figures.add("error in %, "+p.kind()+" "+string(p.direction), percent)
		figures.add(fmt.Sprintf("seconds, %s, within 50 ms %v", p.kind(), quick), res.Elapsed.Seconds())
	})
}

func TestLargestDatagramOfSeededLinks(t *testing.T) {
	figures := spread{}
	defer figures.log(t)
	eachSeededPath(t, 30, func(t *testing.T, p seededPath, path *netsim.Path, dialer transport.Dialer) {
		res, err := survey.LargestDatagram(t.Context(), survey.DatagramConfig{Direction: p.direction}, dialer)
		if err != nil || res.Size != p.link.MTU || res.Larger != survey.FateLost || res.MTU != res.Size+28 || res.MayBeFragmented {
			t.Errorf("%v: %+v, %v", p, res, err)
		}
		figures.add(fmt.Sprintf("seconds, %s, within 50 ms %v, jumbo %v", p.kind(), p.rtt() <= 50*time.Millisecond, res.Size > 1472), res.Elapsed.Seconds())
		figures.add("trials", float64(res.Trials))
		figures.add("kB", float64(res.Bytes)/1000)
		up, down := path.Counts()
		figures.add("queue drops", float64(up.QueueDrops+down.QueueDrops))
	})
}
