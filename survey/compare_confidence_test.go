package survey_test

import (
	"flag"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

var (
	compareSeeds    = flag.Int("compare-seeds", 4, "how many noisy links each test of Compare's confidence tries")
	compareLoopback = flag.Int("compare-loopback", 0, "how many times to compare real loopback with itself")
)

// compareOnNoisyLinks compares two links, of which the candidate has a share of the other's
// rate and more delay each way. Their rates wander together by about 10% over seconds, and
// fall by a quarter in a minute. Each also has noise of its own, jitter and loss.
func compareOnNoisyLinks(t *testing.T, seed uint64, share float64, delay time.Duration) (c *survey.Comparison) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(seed, 1))
		base := netsim.Link{
			Rate:  speedtest.Rate(1+3*random.Float64()) * speedtest.MbitPerSecond,
			Delay: time.Duration(2+random.IntN(14)) * time.Millisecond, Jitter: time.Millisecond, Loss: 0.001,
		}
		links := []*comparedLink{newComparedLink(t, base, 2*seed+1, false), newComparedLink(t, base, 2*seed+2, false)}
		done := make(chan struct{})
		var wandering sync.WaitGroup
		defer wandering.Wait()
		defer close(done)
		wandering.Go(func() {
			for start, wander := time.Now(), 0.0; ; {
				wander = 0.995*wander + 0.01*random.NormFloat64()
				for i, l := range links {
					link := base
					link.Rate *= speedtest.Rate(math.Exp(wander + 0.05*random.NormFloat64() - 0.3*time.Since(start).Minutes()))
					if i == 1 {
						link.Rate, link.Delay = link.Rate*speedtest.Rate(share), link.Delay+delay
					}
					if err := l.path.SetLinks(link, link); err != nil {
						t.Error(err)
					}
				}
				select {
				case <-time.After(200 * time.Millisecond):
				case <-done:
					return
				}
			}
		})
		var err error
		if c, err = survey.Compare(t.Context(), survey.CompareConfig{Seed: seed + 1}, links[0], links[1]); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	})
	return c
}

// wantRare fails if a count is one that the stated risk would give in under 1 of 1,000 tests.
func wantRare(t *testing.T, what string, count, of int) {
	t.Helper()
	const risk = 0.05
	t.Logf("%s in %d of %d", what, count, of)
	fewer, chance := 0.0, math.Pow(1-risk, float64(of))
	for k := range count {
		fewer, chance = fewer+chance, chance*float64(of-k)/float64(k+1)*risk/(1-risk)
	}
	if fewer > 0.999 {
		t.Errorf("%s in %d of %d, which is more than the confidence allows", what, count, of)
	}
}

func claimsADifference(c *survey.Comparison) bool {
	for _, change := range c.Changes {
		if change.Differs {
			return true
		}
	}
	return false
}

func TestCompareOfALinkWithItselfSeldomClaimsADifference(t *testing.T) {
	claims := 0
	for seed := range uint64(*compareSeeds) {
		if claimsADifference(compareOnNoisyLinks(t, seed, 1, 0)) {
			claims++
		}
	}
	wantRare(t, "a difference was claimed", claims, *compareSeeds)
}

func TestCompareFindsAndCoversAKnownChange(t *testing.T) {
	missed, overlooked := 0, 0
	for seed := range uint64(*compareSeeds) {
		c := compareOnNoisyLinks(t, 1<<32+seed, 0.9, time.Millisecond)
		rate, _ := c.Change(survey.MetricUploadRate)
		rtt, _ := c.Change(survey.MetricIdleRTT)
		// A probe of 92 bytes also takes longer to cross the slower link, each way.
		added := 2000 + 2*92*8e6/rate.Baseline*(1/0.9-1)
		if rate.Interval.Low > -0.1 || rate.Interval.High < -0.1 || rtt.Interval.Low > added || rtt.Interval.High < added {
			missed++
		}
		if !rate.Differs || rate.Estimate > 0 {
			overlooked++
		}
	}
	wantRare(t, "an interval missed the true change", missed, *compareSeeds)
	wantRare(t, "a rate 10% lower was not found", overlooked, *compareSeeds)
}

func TestCompareOfLoopbackWithItselfSeldomClaimsADifference(t *testing.T) {
	if *compareLoopback == 0 {
		t.Skip("each comparison takes about 4 s of real time: give -compare-loopback 100")
	}
	claims, dialer := 0, transport.TCP(linetest.Listen(t))
	for i := range *compareLoopback {
		test := speedtest.Config{Duration: 120 * time.Millisecond}
		if i%2 == 1 {
			test.Workload = speedtest.RequestResponse
		}
		c, err := survey.Compare(t.Context(), survey.CompareConfig{Test: test}, dialer, dialer)
		if err != nil {
			t.Fatal(err)
		}
		if claimsADifference(c) {
			claims++
		}
	}
	wantRare(t, "a difference was claimed", claims, *compareLoopback)
}
