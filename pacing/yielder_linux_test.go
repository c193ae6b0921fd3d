package pacing

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// withThreads sets GOMAXPROCS, and forgets what earlier tests saw of the scheduler.
func withThreads(t *testing.T, n int) {
	before := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
	scheduler.restUntil.Store(0)
	time.Sleep(2 * busyLife)
}

func TestAReaderRunsBetweenTheTurnsOfBusySenders(t *testing.T) {
	for _, senders := range []int{1, 20} {
		withThreads(t, 1)
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		var unread, turns, late atomic.Int64
		var behind atomic.Bool
		var reading, sending sync.WaitGroup
		reading.Go(func() {
			for b := make([]byte, 4096); ; {
				n, err := r.Read(b)
				if unread.Add(int64(-n)); err != nil {
					return
				}
			}
		})
		for range senders {
			sending.Go(func() {
				y := NewYielder()
				defer y.Close()
				for turns.Load() < 1000 {
					// The host may stall the reader's thread for many turns, which counts once.
					if unread.Load() < 3 {
						behind.Store(false)
						turns.Add(1)
						unread.Add(1)
						_, _ = w.Write([]byte{0})
					} else if !behind.Swap(true) {
						late.Add(1)
					}
					scheduler.restUntil.Store(0) // a stall of the host would start a rest
					y.Yield()
				}
			})
		}
		sending.Wait()
		_ = w.Close()
		reading.Wait()
		if _ = r.Close(); late.Load() > 200 {
			t.Errorf("with %d senders, the reader fell behind %d times in 1,000 turns", senders, late.Load())
		}
	}
}

func TestNothingParksWhileAThreadIsIdle(t *testing.T) {
	withThreads(t, 64)
	y := NewYielder()
	defer y.Close()
	if y.Yield() {
		t.Error("it parked")
	}
}

func TestAGoroutineThatNeverParksDoesNotStarveYielders(t *testing.T) {
	withThreads(t, 1)
	var stop atomic.Bool
	var spinning sync.WaitGroup
	defer spinning.Wait()
	defer stop.Store(true)
	spinning.Go(func() {
		for !stop.Load() {
			runtime.Gosched()
		}
	})
	y := NewYielder()
	defer y.Close()
	parked := 0
	for range 100 {
		if y.Yield() {
			parked++
		}
	}
	if parked > 50 {
		t.Errorf("%d turns of 100 waited for the runtime's monitor", parked)
	}
}

func TestYieldersShareOneDescriptorAndAllocateNothing(t *testing.T) {
	withThreads(t, 1)
	files := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(entries)
	}
	before, all := files(), make([]*Yielder, 1000)
	for i := range all {
		all[i] = NewYielder()
	}
	during, allocations := files(), testing.AllocsPerRun(1000, func() { all[0].Yield() })
	for _, y := range all {
		y.Close()
	}
	if after := files(); during != before+1 || after != before || allocations != 0 {
		t.Errorf("%d descriptors, then %d, then %d; %v allocations", before, during, after, allocations)
	}
}

func BenchmarkYield(b *testing.B) {
	y := NewYielder()
	defer y.Close()
	for b.Loop() {
		y.Yield()
	}
}
