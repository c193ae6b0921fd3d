package cpu

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestTooShortAMeasurementIsUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := Start()
		if time.Sleep(MinSpan - 1); m.Cores() != nil || (Meter{}).Cores() != nil {
			t.Error("got a figure")
		}
	})
}

func TestWorkIsCounted(t *testing.T) {
	m := Start()
	for used, ok := m.Used(); used < MinSpan || time.Since(m.started) < MinSpan; used, ok = m.Used() {
		if !ok {
			t.Skip("this platform does not give a process's processor time")
		}
		if time.Since(m.started) > time.Minute {
			t.Fatalf("a minute's work took %v", used)
		}
	}
	if got := *m.Cores(); got <= 0 || got > float64(runtime.NumCPU())+1 {
		t.Errorf("%v cores were busy", got)
	}
}

func TestLongMeasurementDoesNotOverflow(t *testing.T) {
	const length = 20 * 24 * time.Hour
	m := Start()
	m.started, m.user = m.started.Add(-length), m.user-length*25/2
	if _, _, ok := processTime(); !ok {
		t.Skip("this platform does not give a process's processor time")
	}
	if got := *m.Cores(); got != 12.5 {
		t.Errorf("%v cores were busy, want 12.5", got)
	}
}
