package control

import (
	"fmt"
	"time"

	"github.com/speedtest/speedtest/internal/measure"
)

const (
	// Slack is how long a test may overrun with no data arriving.
	Slack = 30 * time.Second
	// MaxSilence is how long a server waits on a client that sends keepalives. A client
	// waits twice that, so that the server's reason comes first.
	MaxSilence = 30 * time.Second
	// maxUnprovenIdle is how long an unproven line lasts without data.
	maxUnprovenIdle = 10 * time.Second
)

// A Watchdog has the timeouts of an accepted line, which are the same in any protocol.
type Watchdog struct {
	spec  *measure.Spec
	role  measure.Role
	terms Terms

	// Started is when the traffic began, or until then when the line was accepted.
	Started time.Time
	running bool
	// progressAt is when our data was last known to reach the peer.
	progressAt             time.Time
	peerHeard, peerCounted int64
	written                int64
}

// NewWatchdog returns the Watchdog of a line that has just been accepted.
func NewWatchdog(spec *measure.Spec, role measure.Role, terms Terms, now time.Time) Watchdog {
	return Watchdog{spec: spec, role: role, terms: terms, Started: now, progressAt: now}
}

// Start notes that the traffic begins.
func (w *Watchdog) Start(now time.Time) { w.Started, w.running = now, true }

// Limit returns the server's limit on the length of a test, or 0.
func (w *Watchdog) Limit() time.Duration { return w.terms.Caps.Duration }

// PeerReceived takes the peer's latest account of what this end has sent.
func (w *Watchdog) PeerReceived(r *measure.Receiving, now time.Time) {
	if r.Heard > w.peerHeard {
		w.progressAt = now
	}
	w.peerHeard, w.peerCounted = r.Heard, r.Bytes
}

// Overdue returns the timeout that has passed, if any.
func (w *Watchdog) Overdue(a *Alarm, t *Traffic) error {
	gone := func() error { return fmt.Errorf("the peer has gone %s: %w", w.Position(t), t.Refusal) }
	timedOut := func(why string, d time.Duration) error {
		if t.Refusal != nil {
			return gone()
		}
		return measure.TimedOut.Errorf("timed out %s: %s for %v", w.Position(t), why, d)
	}
	// A firewall can refuse too, so it counts only once waiting can gain nothing.
	timed := w.spec.Duration > 0 && !w.spec.LoadFollows
	if t.Refusal != nil && (timed && t.RefusedAt.Sub(w.Started) > w.spec.Warmup+w.spec.Duration || !w.spec.Plain && t.RefusedAt.Sub(t.HeardAt) > MaxSilence) {
		return gone()
	}
	if !w.terms.Deadline.IsZero() {
		if a.Due(w.terms.Deadline) {
			return PastDeadline(w.Position(t))
		}
		return nil
	}
	silence := MaxSilence
	if w.role == measure.Client {
		silence *= 2
	}
	switch limit := w.terms.Caps.Duration; {
	case !w.spec.Plain && a.Due(t.HeardAt.Add(silence)):
		return timedOut("nothing came from the peer", silence)
	case t.Unproven && a.Due(t.DataAt.Add(maxUnprovenIdle)):
		return timedOut("no DATA came", maxUnprovenIdle)
	case limit > 0 && a.Due(w.Started.Add(limit+w.drainAllowance())):
		return measure.Refused.Errorf("the test reached the server's limit of %v", limit)
	case w.spec.Workload == measure.Bulk && (w.role == measure.Server || w.running) && w.stalled(a, t):
		return timedOut("no data arrived", w.stallLimit())
	}
	return nil
}

// PastDeadline is the failure of a line that a caller's timeout ended.
func PastDeadline(position string) error {
	return measure.TimedOut.Errorf("timed out %s: the timeout that was set has passed", position)
}

// drainAllowance is how far past the server's limit a test may run. One that
// declared a duration within the limit needs time to drain.
func (w *Watchdog) drainAllowance() time.Duration {
	if w.spec.Duration == 0 && w.spec.Workload != measure.Probes {
		return 0
	}
	return min(max(w.terms.Caps.Duration, 2*time.Second), Slack)
}

// stalled reports whether the test is past its time, with no data arriving.
func (w *Watchdog) stalled(a *Alarm, t *Traffic) bool {
	// A plain peer does not say what arrives, but writes go only if some does.
	if w.spec.Plain && t.Written != w.written {
		w.written, w.progressAt = t.Written, w.terms.Clock.Time(t.Sent.To)
	}
	return a.Due(w.Started.Add(w.spec.Warmup+w.spec.Duration+Slack)) &&
		a.Due(t.DataAt.Add(w.stallLimit())) && a.Due(w.progressAt.Add(w.stallLimit()))
}

// stallLimit allows for the gap between the frames of a slow test that has no
// duration to cover it.
func (w *Watchdog) stallLimit() time.Duration {
	if w.spec.Rate == 0 || w.spec.Duration > 0 {
		return Slack
	}
	return Slack + time.Duration(uint64(w.spec.PayloadSize)*8/w.spec.Rate)*time.Second
}

// Position says how far the line got, for the message of a failure.
func (w *Watchdog) Position(t *Traffic) string {
	if !w.running {
		return "before the test began"
	}
	switch r, receiving := t.Received, w.spec.Carries(w.role.Inbound()) && !t.Received.SawEnd; {
	case receiving && r.MidFrame:
		return fmt.Sprintf("at offset %d of frame %d, with %d bytes received", r.Offset, r.Frame, r.Bytes)
	case receiving:
		return fmt.Sprintf("before frame %d or the END, with %d bytes received", r.Frame, r.Bytes)
	case w.spec.Carries(w.role.Outbound()):
		return fmt.Sprintf("before the receiver's report, with %d bytes sent, and %d known to have arrived", t.Sent.Bytes, w.peerCounted)
	}
	if w.spec.Workload == measure.RequestResponse && !t.SentAll {
		return "during the exchanges"
	}
	return "before the last report"
}
