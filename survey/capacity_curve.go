package survey

import (
	"math"

	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/stats"
)

// An arrivalCurve is what a receiver had counted at the end of each interval of a paced trial.
type arrivalCurve []arrivalPoint

// An arrivalPoint counts datagrams, and seconds from the first arrival.
type arrivalPoint struct {
	at, arrived, lost float64
}

func arrived(p arrivalPoint) float64 { return p.arrived }

// passed also counts those that were lost. It falls behind the sender only if a queue grows,
// or the sender is late.
func passed(p arrivalPoint) float64 { return p.arrived + p.lost }

func (c arrivalCurve) add(interval stats.Interval) arrivalCurve {
	var p arrivalPoint
	if len(c) > 0 {
		p = c.last()
	}
	p.at, p.arrived = interval.End.Seconds(), p.arrived+float64(interval.Packets)
	if interval.Lost != nil {
		p.lost += float64(*interval.Lost)
	}
	return append(c, p)
}

func (c arrivalCurve) last() arrivalPoint { return c[len(c)-1] }

func (c arrivalCurve) seconds() float64 { return c.last().at - c[0].at }

// tail returns the shortest end of c that covers so many seconds, or else all of c.
func (c arrivalCurve) tail(seconds float64) arrivalCurve {
	i := max(len(c)-2, 0)
	for i > 0 && c[i:].seconds() < seconds {
		i--
	}
	return c[i:]
}

// halves share a point. c must have three or more.
func (c arrivalCurve) halves() (first, second arrivalCurve) { return c[:len(c)/2+1], c[len(c)/2:] }

// slope returns the rate of a count, given two points or more. A stall or a burst hardly moves
// it: it is fitted by least squares to the points near the median line (Theil and Sen's).
func (c arrivalCurve) slope(count func(arrivalPoint) float64) float64 {
	var slopes, offsets, distances []float64
	for i, from := range c {
		for _, to := range c[i+1:] {
			slopes = append(slopes, (count(to)-count(from))/(to.at-from.at))
		}
	}
	rough := versus.Median(slopes)
	for _, p := range c {
		offsets = append(offsets, count(p)-rough*p.at)
	}
	offset := versus.Median(offsets)
	for _, o := range offsets {
		distances = append(distances, math.Abs(o-offset))
	}
	near := max(4*versus.Median(distances), 1.5)
	var n, t, y, tt, ty float64
	for i, p := range c {
		if distances[i] <= near {
			n, t, y, tt, ty = n+1, t+p.at, y+offsets[i], tt+p.at*p.at, ty+p.at*offsets[i]
		}
	}
	return rough + (n*ty-t*y)/(n*tt-t*t)
}

// rate returns that of arrivals. A stall in the middle lowers the slope of the whole, and
// not those of its halves.
func (c arrivalCurve) rate() float64 {
	if len(c) < 5 {
		return c.slope(arrived)
	}
	first, second := c.halves()
	a, b := first.slope(arrived), second.slope(arrived)
	return max(c.slope(arrived), min(a, b))
}

// behindSince returns the end of c in which arrivals have stayed more than slack short of a rate.
func (c arrivalCurve) behindSince(rate, slack float64) arrivalCurve {
	i := len(c)
	for i > 0 && rate*c[i-1].at-c[i-1].arrived > slack {
		i--
	}
	return c[i:]
}

// absorbed returns how many datagrams a path took in beyond its rate, into a queue or
// against a token bucket, when it was offered more.
func (c arrivalCurve) absorbed(offered, rate float64) float64 {
	var counts []float64
	for _, p := range c {
		counts = append(counts, (offered-rate)*p.at-p.lost)
	}
	return versus.Median(counts)
}
