package speedtest

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/udp"
)

// judge decides whether a measured test succeeded, and returns why not. The failure
// is one that belongs to no stream, or nil. nameSource, if set, may say more of damage.
func (r *Result) judge(records []measure.Line, failure error, nameSource func(*CorruptionError) string) error {
	var first, abandoned error
	failed := 0
	for i := range records {
		err := failureOf(&records[i])
		if err == nil {
			continue
		}
		r.Streams[i].Error = err.Error()
		if r.Settings.Streams > 1 && !errors.Is(err, ErrCorrupt) {
			err = fmt.Errorf("stream %d: %w", records[i].Stream, err)
		}
		if errors.Is(err, errAbandoned) {
			abandoned = err
		} else if failed++; first == nil || errors.Is(err, ErrCorrupt) && !errors.Is(first, ErrCorrupt) {
			first = err
		}
	}
	if damage, ok := errors.AsType[*CorruptionError](first); ok && nameSource != nil {
		if source := nameSource(damage); source != "" {
			first = fmt.Errorf("%w; %s", first, source)
		}
	}
	// Those that were abandoned might have failed too.
	if failed > 1 && abandoned == nil {
		first = fmt.Errorf("%w (%d of %d streams failed)", first, failed, len(records))
	}
	err := cmp.Or(first, abandoned, r.undelivered(), failure)
	if r.Success = err == nil; !r.Success {
		r.Error = err.Error()
	}
	r.explain(records)
	return err
}

// failureOf returns why a line failed. Damage comes first, since it may be what
// broke the line.
func failureOf(l *measure.Line) error {
	damage := cmp.Or(damageOf(l, Upload), damageOf(l, Download))
	if damage != nil && l.Err != nil {
		return fmt.Errorf("%w; then %w", damage, l.Err)
	}
	return cmp.Or(damage, l.Err)
}

func damageOf(l *measure.Line, direction Direction) error {
	switch received := l.Leg(direction.set()).Received; {
	case received == nil:
	case received.Damage != nil:
		d := received.Damage
		return &CorruptionError{Direction: direction, Stream: l.Stream, Sequence: d.Sequence, Warmup: d.Warmup, Offset: d.Offset}
	case received.ValidationErrors > 0:
		return fmt.Errorf("%w: the server found %d damaged frames in the %s of stream %d, and does not say where",
			ErrCorrupt, received.ValidationErrors, direction, l.Stream)
	}
	return nil
}

// undelivered fails a direction in which nothing arrived.
func (r *Result) undelivered() error {
	for direction, flow := range r.Flows {
		switch {
		case flow.Receiver.Source == "" || flow.Receiver.Bytes > 0 || flow.Sender.Packets == 0 && r.Settings.Bytes > 0:
			// With fewer frames than streams, a server's line may have had none.
		case r.likelyTooLarge(flow):
			return fmt.Errorf("%w of the %s's %d datagrams of %d bytes; smaller frames crossed, so the size is the likely cause: try a smaller payload",
				ErrNoData, direction, flow.Sender.Packets, frame.HeaderSize+r.Settings.PayloadSize)
		default:
			return fmt.Errorf("%w of the %s's %d frames", ErrNoData, direction, flow.Sender.Packets)
		}
	}
	return nil
}

// likelyTooLarge reports whether a path that carried control frames lost all DATA,
// and more of it than chance would.
func (r *Result) likelyTooLarge(flow *Flow) bool {
	return r.Settings.Mode == UDP && frame.HeaderSize+r.Settings.PayloadSize > udp.MinPayload &&
		flow.Receiver.Bytes == 0 && flow.Receiver.Lost >= 3
}
