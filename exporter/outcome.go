package exporter

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/irtt"
)

var (
	errTooLong = errors.New("the module's test does not fit in the scrape timeout")
	errNoTurn  = errors.New("other tests took up the scrape timeout")
)

// An outcomeKind is one value of the labels "outcome" and "reason".
type outcomeKind struct {
	name    string
	matches func(error) bool
}

// outcomeKinds is a fixed set, so that no peer's text becomes a label. The first
// that matches applies.
func outcomeKinds() []outcomeKind {
	is := func(target error) func(error) bool {
		return func(err error) bool { return errors.Is(err, target) }
	}
	return []outcomeKind{
		{"success", is(nil)},
		{"too_long", is(errTooLong)},
		{"no_turn", is(errNoTurn)},
		{"timeout", is(context.DeadlineExceeded)},
		{"canceled", is(context.Canceled)},
		{"timeout", is(speedtest.ErrTimeout)},
		{"busy", is(speedtest.ErrBusy)},
		{"refused", is(speedtest.ErrRefused)},
		{"refused", is(irtt.ErrRefused)},
		{"refused", func(err error) bool { return errors.As(err, new(*irtt.RestrictedError)) }},
		{"corrupt", is(speedtest.ErrCorrupt)},
		{"no_data", is(speedtest.ErrNoData)},
		{"no_data", is(irtt.ErrNoReply)},
		{"plain_peer", is(speedtest.ErrPlainPeer)},
		{"protocol", is(speedtest.ErrProtocol)},
		{"network", func(err error) bool { return errors.As(err, new(*net.OpError)) }},
		{"other", func(error) bool { return true }},
	}
}

func outcome(err error) string {
	kinds := outcomeKinds()
	return kinds[slices.IndexFunc(kinds, func(kind outcomeKind) bool { return kind.matches(err) })].name
}

// newOutcomeCounter starts each outcome at 0. PromQL's increase would miss the first
// failure of a series that began at 1.
func newOutcomeCounter(name, help string) *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"outcome"})
	for _, kind := range outcomeKinds() {
		counter.WithLabelValues(kind.name)
	}
	return counter
}
