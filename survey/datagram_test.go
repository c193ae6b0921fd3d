package survey_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

func silentAbove(mtu int) netsim.Link {
	link := tenMegabits
	link.MTU, link.MTUPolicy = mtu, netsim.MTUSilent
	return link
}

func checkSize(t *testing.T, direction speedtest.Direction, dialer transport.Dialer, want int, larger survey.Fate) *survey.DatagramResult {
	t.Helper()
	var tried []int
	config := survey.DatagramConfig{Direction: direction, OnTrial: func(size int, _ survey.Fate) { tried = append(tried, size) }}
	res, err := survey.LargestDatagram(t.Context(), config, dialer)
	if err != nil || res.Size != want || res.Larger != larger || len(tried) != res.Trials || !slices.Contains(tried, want) {
		t.Errorf("want %d and then %q, got %+v, %v, after %v", want, larger, res, err, tried)
	}
	return res
}

func TestLargestDatagramUnderEachKindOfLimit(t *testing.T) {
	for policy, larger := range map[netsim.MTUPolicy]survey.Fate{netsim.MTUSilent: survey.FateLost, netsim.MTURefused: survey.FateRefused, netsim.MTUDeclared: survey.FateRefused} {
		for _, mtu := range []int{300, 548, 1199, 1200, 1371, 1472, 1473, 8972, 33_333, 64_999} {
			eachDirection(t, fmt.Sprint(policy, " ", mtu), func(t *testing.T, direction speedtest.Direction) {
				link := silentAbove(mtu)
				link.MTUPolicy = policy
				onDatagramPath(t, along(direction, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
					res := checkSize(t, direction, dialer, mtu, larger)
					if mtu >= 1200 && mtu <= 1472 && res.Elapsed > 2200*time.Millisecond {
						t.Errorf("it took %v", res.Elapsed)
					}
				})
			})
		}
	}
}

func TestLargestDatagramWithNoLimit(t *testing.T) {
	onDatagramPath(t, along(speedtest.Upload, tenMegabits), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
		if res := checkSize(t, speedtest.Upload, dialer, 65_000, ""); res.MTU != 0 {
			t.Errorf("the MTU is unknown, and not %d", res.MTU)
		}
	})
}

func TestLargestDatagramUnderHeavyLoss(t *testing.T) {
	for seed := range uint64(10) {
		eachDirection(t, fmt.Sprint(seed), func(t *testing.T, direction speedtest.Direction) {
			link := silentAbove(1250 + 11*int(seed))
			link.Loss = 0.3
			config := along(direction, link)
			config.Seed = seed
			onDatagramPath(t, config, new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				checkSize(t, direction, dialer, link.MTU, survey.FateLost)
			})
		})
	}
}

func TestLargestDatagramIsGentleOnASlowLink(t *testing.T) {
	for _, rate := range []speedtest.Rate{64e3, 256e3, 1e6} {
		eachDirection(t, rate.String(), func(t *testing.T, direction speedtest.Direction) {
			var longest time.Duration
			link := silentAbove(1371)
			link.Rate, link.Queue = rate, time.Minute
			link.Observe = func(e netsim.Event) { longest = max(longest, e.At.Sub(e.Sent)-link.Delay) }
			onDatagramPath(t, along(direction, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				res := checkSize(t, direction, dialer, link.MTU, survey.FateLost)
				if queued := float64(rate) / 8 * longest.Seconds(); queued > 10*1500 || res.Bytes > 100_000 {
					t.Errorf("it queued %.0f bytes, and sent %d", queued, res.Bytes)
				}
			})
		})
	}
}

func TestLargestDatagramWithinAServersLimits(t *testing.T) {
	for name, limits := range map[string]speedtest.Limits{
		"one test": {MaxTests: 1}, "three lines": {MaxLines: 3}, "rate": {MaxRate: 300e3}, "bytes": {MaxBytes: 3000}, "time": {MaxDuration: 20 * time.Millisecond},
	} {
		eachDirection(t, name, func(t *testing.T, direction speedtest.Direction) {
			onDatagramPath(t, along(direction, silentAbove(1371)), &speedtest.Server{Limits: limits}, func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				checkSize(t, direction, dialer, 1371, survey.FateLost)
			})
		})
	}
}

func TestLargestDatagramWithAPlainServer(t *testing.T) {
	eachDirection(t, "plain", func(t *testing.T, direction speedtest.Direction) {
		onDatagramPath(t, withPlainServer(along(direction, silentAbove(1371))), trustingServer(), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
			checkSize(t, direction, dialer, 1371, survey.FateLost)
		})
	})
}

func TestLargestDatagramKeepsToItsCapOnBytes(t *testing.T) {
	eachDirection(t, "cap", func(t *testing.T, direction speedtest.Direction) {
		link, sent := tenMegabits, int64(0)
		link.Script = countPayload(&sent)
		onDatagramPath(t, along(direction, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
			res, err := survey.LargestDatagram(t.Context(), survey.DatagramConfig{Direction: direction, MaxBytes: 40_000}, dialer)
			if !errors.Is(err, survey.ErrMaxBytes) || res.Size != 0 || res.Bytes != sent || sent > 40_000 {
				t.Errorf("%d bytes were sent: %+v, %v", sent, res, err)
			}
		})
	})
}

func TestAStreamHasNoLargestDatagram(t *testing.T) {
	onStreamPath(t, along(speedtest.Upload, tenMegabits), func(t *testing.T, dialer transport.Dialer) {
		if res, err := survey.LargestDatagram(t.Context(), survey.DatagramConfig{}, dialer); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%+v, %v", res, err)
		}
	})
}
