package netsim_test

import (
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	ms   = time.Millisecond
	mbit = stats.MbitPerSecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// virtual runs a subtest in virtual time.
func virtual(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func newPath(t testing.TB, config netsim.Config) *netsim.Path {
	t.Helper()
	path, err := netsim.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func dial(t *testing.T, dialer transport.Dialer) net.Conn {
	t.Helper()
	line, err := dialer.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { line.Close() })
	return line.(net.Conn)
}

func write(t *testing.T, w io.Writer, b []byte) {
	t.Helper()
	if n, err := w.Write(b); n != len(b) || err != nil {
		t.Errorf("Write = %d, %v; want %d, nil", n, err, len(b))
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func wantNear[T ~int64 | ~float64](t *testing.T, what string, got, want, within T) {
	t.Helper()
	if got < want-within || got > want+within {
		t.Errorf("%s = %v, want %v ± %v", what, got, want, within)
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: error %v, want %v", what, got, want)
	}
}

func TestBadFieldsAreNamed(t *testing.T) {
	for field, link := range map[string]netsim.Link{
		"Delay": {Delay: -1}, "Jitter": {Delay: ms, Jitter: 2 * ms}, "Loss": {Loss: 5},
		"Duplicate": {Duplicate: -0.1}, "Reorder": {Reorder: math.NaN()}, "Corrupt": {Corrupt: 1.01},
		"ReorderDelay": {ReorderDelay: -1}, "Rate": {Rate: -1}, "Queue": {Queue: math.MaxInt64},
		"MTU": {MTU: 70000}, "MTUPolicy": {MTUPolicy: 3}, "SendBuffer": {SendBuffer: -1}, "Window": {Window: -1},
		"Outage": {Outage: 3},
	} {
		_, up := netsim.New(netsim.Config{Up: link})
		_, down := netsim.New(netsim.Config{Down: link})
		_, model := netsim.NewModel(link, 0, nil)
		for prefix, err := range map[string]error{"Up.": up, "Down.": down, "": model} {
			if err == nil || !strings.Contains(err.Error(), prefix+field+" is") {
				t.Errorf("%s%s: error %v", prefix, field, err)
			}
		}
	}
}

func TestModelFollowsTheCallersClock(t *testing.T) {
	var got []string
	model, err := netsim.NewModel(netsim.Link{Delay: 20 * ms, Rate: 8000}, 1, func(b []byte) bool {
		got = append(got, string(b))
		return len(got) == 1
	})
	if err != nil {
		t.Fatal(err)
	}
	start := time.Unix(1, 0)
	model.Send(start, []byte("abc")) // a byte takes a millisecond
	model.Send(start, []byte("de"))
	next, _ := model.Deliver(start)
	want(t, "first due", next.Sub(start), 23*ms)
	next, _ = model.Deliver(next)
	want(t, "second due", next.Sub(start), 25*ms)
	_, more := model.Deliver(next)
	want(t, "more", more, false)
	want(t, "offered", strings.Join(got, " "), "abc de")
	want(t, "delivered", model.Counts().Delivered, 1)
	want(t, "refused", model.Counts().ReceiverDrops, 1)
}
