package speedtest

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
)

// judge decides whether a measured test succeeded, and returns why not. The
// failure is one that belongs to no stream, or nil.
func (r *Result) judge(records []lineRecord, failure error) error {
	var first, abandoned error
	var firstLine *lineRecord
	failed := 0
	for i := range records {
		err := records[i].failure()
		if err == nil {
			continue
		}
		r.Streams[i].Error = err.Error()
		if r.Settings.Streams > 1 && !errors.Is(err, ErrCorrupt) {
			err = fmt.Errorf("stream %d: %w", records[i].id, err)
		}
		if errors.Is(err, errAbandoned) {
			abandoned = err
			continue
		}
		if failed++; first == nil || errors.Is(err, ErrCorrupt) && !errors.Is(first, ErrCorrupt) {
			first, firstLine = err, &records[i]
		}
	}
	if first != nil {
		first = r.nameSource(first, firstLine)
	}
	if failed > 1 {
		first = fmt.Errorf("%w (%d of %d streams failed)", first, failed, len(records))
	}
	err := cmp.Or(first, abandoned, r.undelivered(), failure)
	if r.Success = err == nil; !r.Success {
		r.Error = err.Error()
	}
	r.explain(records)
	return err
}

// failure returns why a line failed. Damage comes first, since it may be what
// broke the line.
func (r *lineRecord) failure() error {
	err := r.err
	damage := cmp.Or(r.damage(Upload), r.damage(Download))
	if damage != nil && err != nil {
		return fmt.Errorf("%w; then %w", damage, err)
	}
	return cmp.Or(damage, err)
}

func (r *lineRecord) damage(direction Direction) error {
	switch received := r.leg(direction).received; {
	case received == nil:
	case received.Damage != nil:
		d := received.Damage
		return &CorruptionError{Direction: direction, Stream: r.id, Sequence: d.Sequence, Warmup: d.Warmup, Offset: d.Offset}
	case received.ValidationErrors > 0:
		return fmt.Errorf("%w: the server found %d damaged frames in the %s of stream %d, and does not say where",
			ErrCorrupt, received.ValidationErrors, direction, r.id)
	}
	return nil
}

// nameSource adds to a client's corruption error whose bytes came instead, if they
// can be found.
func (r *Result) nameSource(err error, line *lineRecord) error {
	damage, ok := errors.AsType[*CorruptionError](err)
	if !ok || line.atServer {
		return err
	}
	// Other lines may have been well ahead of the last that was heard of them.
	frames := 2*uint64(damage.Sequence) + 16<<20/uint64(r.Settings.PayloadSize) + 1
	source, found := engine.FindSource(*line.params, line.leg(damage.Direction).received.Damage.Found, frames)
	direction := Upload
	if source.Direction == frame.Download {
		direction = Download
	}
	switch {
	case !found:
		return err
	case direction == damage.Direction && source.Stream == damage.Stream:
		return fmt.Errorf("%w; the wrong bytes are from elsewhere in the same stream, so some were repeated, dropped or reordered", err)
	}
	return fmt.Errorf("%w; the wrong bytes are those of the %s of stream %d, so the two may share a buffer", err, direction, source.Stream)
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
	return r.Settings.Mode == UDP && frame.HeaderSize+r.Settings.PayloadSize > engine.SafeDatagram &&
		flow.Receiver.Bytes == 0 && flow.Receiver.Lost >= 3
}
