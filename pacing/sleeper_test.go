package pacing

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var sleepers = map[string]bool{"runtime": false, "precise": true}

func eachSleeper(t *testing.T, f func(*testing.T, *Sleeper)) {
	for name, precise := range sleepers {
		t.Run(name, func(t *testing.T) {
			s := NewSleeper(precise)
			defer s.Close()
			f(t, s)
		})
	}
}

func TestSleeperInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := NewSleeper(false), time.Now()
		defer s.Close()
		time.AfterFunc(time.Hour, s.Wake)
		if due := start.Add(48 * time.Hour); s.Sleep(due) || time.Since(start) != time.Hour || !s.Sleep(due) || !time.Now().Equal(due) {
			t.Errorf("awake after %v", time.Since(start))
		}
	})
}

func TestEarlierWakesEndOneSleep(t *testing.T) {
	eachSleeper(t, func(t *testing.T, s *Sleeper) {
		for range 20 {
			s.Wake()
			s.Wake()
			if s.Sleep(time.Now().Add(time.Minute)) {
				t.Fatal("slept through a Wake")
			}
			if due := time.Now().Add(300 * time.Microsecond); !s.Sleep(due) || time.Now().Before(due) {
				t.Fatal("woke early")
			}
		}
	})
}

func TestRacingWakeIsNeverLost(t *testing.T) {
	eachSleeper(t, func(t *testing.T, s *Sleeper) {
		var wakers sync.WaitGroup
		defer wakers.Wait()
		for i := range 5000 {
			wakers.Go(s.Wake)
			if due := time.Now().Add(10 * time.Second); s.Sleep(due) || time.Now().After(due) {
				t.Fatalf("Wake %d was lost", i)
			}
		}
	})
}

// A new Sleeper is likely to get the descriptor of the one just closed.
// The next Sleeper's timer gets the closed one's descriptor, so a late Wake must not use it.
func TestWakeAfterCloseTouchesNothing(t *testing.T) {
	for _, precise := range sleepers {
		const pause = 20 * time.Millisecond
		old := NewSleeper(precise)
		old.Close()
		s, began := NewSleeper(precise), time.Now()
		s.alarm.set(pause)
		old.Wake()
		if s.alarm.wait(); time.Since(began) < pause {
			t.Errorf("precise %v: the alarm rang after %v", precise, time.Since(began))
		}
		s.Close()
	}
}

func TestSleepAllocatesNothing(t *testing.T) {
	eachSleeper(t, func(t *testing.T, s *Sleeper) {
		if n := testing.AllocsPerRun(50, func() { s.Sleep(time.Now().Add(50 * time.Microsecond)) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
	})
}

func BenchmarkSleepLateness(b *testing.B) {
	for name, precise := range sleepers {
		b.Run(name, func(b *testing.B) {
			s := NewSleeper(precise)
			defer s.Close()
			var late []time.Duration
			for b.Loop() {
				due := time.Now().Add(500 * time.Microsecond)
				s.Sleep(due)
				late = append(late, time.Since(due))
			}
			slices.Sort(late)
			b.ReportMetric(float64(late[len(late)/2])/1e3, "median-µs-late")
			b.ReportMetric(float64(late[len(late)*99/100])/1e3, "p99-µs-late")
		})
	}
}
