package flow

import (
	"testing"
	"time"

	"github.com/speedtest/speedtest/stats"
)

func TestAStallIsTheLongestGapBetweenArrivals(t *testing.T) {
	var s stalls
	// The time before the first is no stall, and a line that reports late takes none back.
	for _, second := range []int{60, 61, 64, 65, 62, 67} {
		s.arrive(time.Duration(second) * time.Second)
	}
	if got, want := s.get(time.Minute), (stats.Stall{Start: time.Second, Length: 3 * time.Second}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
