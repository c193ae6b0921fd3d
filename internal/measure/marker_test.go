package measure

import (
	"testing"
	"time"
)

func TestSilenceEndsAnIntervalOnlyOnceItHasLasted(t *testing.T) {
	const ms = time.Millisecond
	for name, backlog := range map[string]bool{"a silent path": false, "a stopped process": true} {
		origin := new(Origin)
		origin.Offer(ms)
		m := NewMarker(time.Second, origin)
		m.Advance(500*ms, 500*ms, Mark{Bytes: 5})
		// The process next runs well after the interval's end.
		next, want := m.Advance(1500*ms, 500*ms, Mark{Bytes: 5}), int64(5)
		if marks := m.Take(); marks != nil {
			t.Fatalf("%s: %+v came before the reader could catch up", name, marks)
		}
		if backlog {
			want = 10
			m.Record(1100*ms, Mark{Bytes: want}) // by the kernel's arrival time
			m.Advance(next, 1100*ms, Mark{Bytes: 11})
		} else {
			m.Advance(next, 500*ms, Mark{Bytes: 5})
		}
		if marks := m.Take(); len(marks) != 1 || marks[0].Bytes != want || next != 1600*ms {
			t.Errorf("%s: %+v at %v", name, marks, next)
		}
	}
}
