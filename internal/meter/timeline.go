package meter

import (
	"slices"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// A Mark is one stream's running totals at the end of an interval.
type Mark struct {
	// Index counts the intervals that have passed. A stream may skip some, but
	// not its last.
	Index                int64
	Bytes, Packets, Lost int64
	Jitter               *time.Duration
	// Closing is set on a mark that was still held when the stream ended.
	Closing bool
}

// MarkDelay is how long a stream should hold a mark before it passes it on, and
// so the longest sliver that joins the interval before it and is not one itself.
func MarkDelay(interval time.Duration) time.Duration {
	return min(interval/10, 100*time.Millisecond)
}

// A Timeline joins the marks of parallel streams, which share one origin, into
// intervals. Those add up to the streams' final totals.
type Timeline struct {
	interval time.Duration
	tracks   []track
	ready    int // the tracks before this one have a mark pending, or are finished
	end      time.Duration
	lost     int64 // the loss that intervals have shown so far
}

type track struct {
	shown    Mark // the totals that intervals have shown so far
	pending  []Mark
	final    Mark
	finished bool
}

// NewTimeline returns an empty Timeline.
func NewTimeline(streams int, interval time.Duration) *Timeline {
	return &Timeline{interval: interval, tracks: make([]track, streams)}
}

// Add takes a stream's next marks, in ascending order of index.
func (t *Timeline) Add(stream int, marks ...Mark) {
	t.tracks[stream].pending = append(t.tracks[stream].pending, marks...)
}

// Thin keeps at most so many of a stream's marks waiting. The newest replaces those before
// it, which only joins their intervals.
func (t *Timeline) Thin(stream, most int) {
	if pending := t.tracks[stream].pending; len(pending) > most {
		t.tracks[stream].pending = slices.Delete(pending, most-1, len(pending)-1)
	}
}

// Finish takes a stream's final totals.
func (t *Timeline) Finish(stream int, totals Mark) {
	t.tracks[stream].final, t.tracks[stream].finished = totals, true
}

// Next returns the next interval, if every stream has reached its end and it is
// known not to be the last.
func (t *Timeline) Next() (stats.Interval, bool) {
	index, closing := t.align()
	if index == 0 || closing {
		return stats.Interval{}, false
	}
	return t.cut(time.Duration(index) * t.interval), true
}

// Close returns the remaining intervals, the last of which ends at elapsed.
// Every stream must have finished.
func (t *Timeline) Close(elapsed time.Duration) []stats.Interval {
	var rest []stats.Interval
	for {
		index, _ := t.align()
		end := time.Duration(index) * t.interval
		if index == 0 || end >= elapsed-MarkDelay(t.interval) {
			break
		}
		rest = append(rest, t.cut(end))
	}
	for i := range t.tracks {
		t.tracks[i].pending = nil
	}
	if last := t.cut(max(elapsed, t.end)); last.Bytes > 0 || last.Packets > 0 || last.End-last.Start > MarkDelay(t.interval) {
		rest = append(rest, last)
	}
	return rest
}

// align drops marks until the first pending mark of every stream has the same
// index, and returns that, or 0 if it must wait or there are none.
func (t *Timeline) align() (index int64, closing bool) {
	for {
		for ; t.ready < len(t.tracks); t.ready++ {
			if track := &t.tracks[t.ready]; len(track.pending) == 0 && !track.finished {
				return 0, false
			}
		}
		for i := range t.tracks {
			if pending := t.tracks[i].pending; len(pending) > 0 {
				index = max(index, pending[0].Index)
			}
		}
		closing = true
		for i := range t.tracks {
			track := &t.tracks[i]
			if len(track.pending) == 0 {
				continue
			}
			closing = closing && track.pending[0].Closing
			if track.pending[0].Index < index {
				track.pending, t.ready = track.pending[1:], 0
			}
		}
		if t.ready > 0 {
			return index, closing
		}
	}
}

// cut makes the interval up to end from each stream's first pending mark.
func (t *Timeline) cut(end time.Duration) stats.Interval {
	interval := stats.Interval{Start: t.end, End: end, StreamBytes: make([]int64, len(t.tracks))}
	var lost int64
	for i := range t.tracks {
		track := &t.tracks[i]
		mark := track.final
		if len(track.pending) > 0 {
			mark, track.pending = track.pending[0], track.pending[1:]
		}
		interval.StreamBytes[i] = mark.Bytes - track.shown.Bytes
		interval.Bytes += interval.StreamBytes[i]
		interval.Packets += mark.Packets - track.shown.Packets
		lost += mark.Lost
		if mark.Bytes > track.shown.Bytes && mark.Jitter != nil && (interval.Jitter == nil || *mark.Jitter > *interval.Jitter) {
			interval.Jitter = mark.Jitter
		}
		track.shown = mark
	}
	interval.Rate = stats.RateOf(interval.Bytes, end-t.end)
	if interval.Bytes > 0 {
		interval.Lost, t.lost = new(lost-t.lost), lost
	}
	t.end, t.ready = end, 0
	return interval
}
