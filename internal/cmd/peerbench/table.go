//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/speedtest/speedtest/stats"
)

// A table prints rows, and a heading whenever their kind changes.
type table struct{ heading string }

const (
	rateHeading     = "Work | Program | Delivered | Range | Ours ÷ this | Sender ms/GB | Receiver ms/GB | Ours ÷ this, receiver | Peak MiB"
	exchangeHeading = "Work | Program | Exchanges a second | Range | Ours ÷ this"
	probeHeading    = "Work | Program | Slots missed | Range | Client cores | Server cores"
)

// spread returns the least, the median and the greatest of a figure.
func spread(samples []sample, figure func(sample) float64) (low, median, high float64) {
	var values []float64
	for _, s := range samples {
		values = append(values, figure(s))
	}
	slices.Sort(values)
	n := len(values)
	return values[0], (values[(n-1)/2] + values[n/2]) / 2, values[n-1]
}

func median(samples []sample, figure func(sample) float64) float64 {
	_, m, _ := spread(samples, figure)
	return m
}

func rate(s sample) float64         { return float64(s.rate) }
func senderCost(s sample) float64   { return s.sender.cpu.Seconds() * 1e12 / float64(s.bytes) }
func receiverCost(s sample) float64 { return s.receiver.cpu.Seconds() * 1e12 / float64(s.bytes) }

func (t *table) print(r row, c contender, samples, ours []sample) {
	_, work, _ := strings.Cut(r.name, "/")
	if r.probes() {
		low, missed, high := spread(samples, func(s sample) float64 { return 100 * s.missed })
		t.line(probeHeading, "%s | %s | %.1f%% | %.1f to %.1f | %.2f | %.2f", work, c.name, missed, low, high,
			median(samples, func(s sample) float64 { return s.sender.cores }), median(samples, func(s sample) float64 { return s.receiver.cores }))
		return
	}
	if perSecond := func(s sample) float64 { return s.perSecond }; perSecond(ours[0]) > 0 {
		low, middle, high := spread(samples, perSecond)
		t.line(exchangeHeading, "%s | %s | %.0f | %+.0f%% %+.0f%% | %.2f", work, c.name, middle, 100*(low/middle-1), 100*(high/middle-1), median(ours, perSecond)/middle)
		return
	}
	low, delivered, high := spread(samples, rate)
	t.line(rateHeading, "%s | %s | %v | %+.0f%% %+.0f%% | %.2f | %.0f | %.0f | %.2f | %.0f", work, c.name, stats.Rate(delivered),
		100*(low/delivered-1), 100*(high/delivered-1), median(ours, rate)/delivered,
		median(samples, senderCost), median(samples, receiverCost), median(ours, receiverCost)/median(samples, receiverCost),
		median(samples, func(s sample) float64 { return max(s.sender.peakMiB, s.receiver.peakMiB) }))
}

func (t *table) line(heading, format string, args ...any) {
	if heading != t.heading {
		t.heading = heading
		fmt.Printf("\n| %s |\n|%s\n", heading, strings.Repeat("---|", strings.Count(heading, "|")+1))
	}
	fmt.Printf("| "+format+" |\n", args...)
}
