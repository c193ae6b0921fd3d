package survey

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// monitorInterval keeps the probes to 2% of a 1 Mbit/s link.
const monitorInterval = 50 * time.Millisecond

// A monitor probes the path on one line, through several steps, and keeps each probe.
type monitor struct {
	cancel context.CancelFunc
	news   chan struct{}
	ended  chan struct{}
	err    error // why it ended

	mu sync.Mutex
	// probes is indexed by sequence number. One that has had no reply is marked lost.
	probes []stats.Probe
}

func startMonitor(ctx context.Context, config speedtest.PingConfig, dialer transport.Dialer) *monitor {
	m := &monitor{news: make(chan struct{}, 1), ended: make(chan struct{})}
	ctx, m.cancel = context.WithCancel(ctx)
	config.Interval, config.OnProbe = monitorInterval, m.record
	go func() {
		defer close(m.ended)
		_, m.err = speedtest.Ping(ctx, config, dialer)
	}()
	return m
}

func (m *monitor) stop() {
	m.cancel()
	<-m.ended
}

func (m *monitor) record(p stats.Probe) {
	if p.Status == stats.ProbeDuplicate {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// The probes that this one overtook are not yet overdue, so their times come from the schedule.
	for next := uint64(len(m.probes)); next <= p.Sequence; next++ {
		m.probes = append(m.probes, stats.Probe{Status: stats.ProbeLost, Sent: p.Sent.Add(-time.Duration(p.Sequence-next) * monitorInterval)})
	}
	m.probes[p.Sequence] = p
	select {
	case m.news <- struct{}{}:
	default:
	}
}

// between returns the probes that were sent from one time until another.
func (m *monitor) between(from, until time.Time) []stats.Probe {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.probes), func(p stats.Probe) bool { return p.Sent.Before(from) || !p.Sent.Before(until) })
}

// await returns the first answered probe that is wanted. It reports false if there is none
// when patience runs out or the monitor ends.
func (m *monitor) await(patience time.Duration, wanted func(stats.Probe) bool) (stats.Probe, bool) {
	for late := time.After(patience); ; {
		for _, p := range m.between(time.Time{}, time.Now().Add(1)) {
			if p.Measured() && wanted(p) {
				return p, true
			}
		}
		select {
		case <-m.news:
		case <-late:
			return stats.Probe{}, false
		case <-m.ended:
			return stats.Probe{}, false
		}
	}
}
