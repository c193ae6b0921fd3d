package linetest

import (
	"context"
	"fmt"
	"io"
	"net"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/versus"
	"github.com/speedtest/speedtest/transport"
)

// A verdict takes what a rule says of a proxy.
type verdict struct {
	testing.TB
	failure, skipped, logged string
}

func (v *verdict) Logf(format string, args ...any)   { v.logged += fmt.Sprintf(format, args...) }
func (v *verdict) Errorf(format string, args ...any) { v.failure += fmt.Sprintf(format, args...) }

func (v *verdict) Fatalf(format string, args ...any) {
	v.Errorf(format, args...)
	runtime.Goexit()
}

func (v *verdict) Skipf(format string, args ...any) {
	v.skipped = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func verdictOf(t *testing.T, name string, start starter) *verdict {
	rules := slices.Concat(proxyRules, datagramProxyRules)
	rule := rules[slices.IndexFunc(rules, func(r proxyRule) bool { return r.name == name })]
	var options ProxyOptions
	if name == "OneWay" {
		options.Idle = idleTimer + time.Second
	}
	v := &verdict{TB: t}
	var running sync.WaitGroup
	running.Go(func() {
		rule.apply(v, func(target string) transport.Dialer { return start(t, target) }, options)
	})
	running.Wait()
	return v
}

// atOnce returns a function that starts subtests side by side. They mostly wait, so
// the limit on parallel tests would only slow them. Call wait before the test returns.
func atOnce(t *testing.T) (run func(name string, f func(*testing.T)), wait func()) {
	var running sync.WaitGroup
	return func(name string, f func(*testing.T)) { running.Go(func() { t.Run(name, f) }) }, running.Wait
}

func (s starter) forTest(t *testing.T, target string) transport.Dialer { return s(t, target) }

func TestProxy(t *testing.T) {
	t.Parallel()
	run, wait := atOnce(t)
	defer wait()
	run("sound", passSoundRelays)
	run("broken", failBrokenRelays)
	run("options", obeyOptions)
}

func passSoundRelays(t *testing.T) {
	run, wait := atOnce(t)
	defer wait()
	for name, start := range soundRelays {
		run(name, func(t *testing.T) { Proxy(t, start.forTest, ProxyOptions{}) })
	}
	run("shared idle timer", func(t *testing.T) {
		if v := verdictOf(t, "OneWay", copying(sharedIdleTimer)); v.failure != "" {
			t.Error(v.failure)
		}
	})
	run("UDP", func(t *testing.T) { DatagramProxy(t, starter(udpRelay{}.start).forTest, ProxyOptions{}) })
}

func brokenRelays() []brokenRelay {
	relays := slices.Concat(otherBugs, datagramBugs)
	for _, from := range []string{"client", "target"} {
		for _, relay := range oneWayBugs(from) {
			relay.bug += " from the " + from
			// Other systems have other rules for delaying an ACK.
			if relay.rule != "SmallWrites" || runtime.GOOS == "linux" {
				relays = append(relays, relay)
			}
		}
	}
	if runtime.GOOS == "linux" {
		relays = append(relays, socketLeak)
	}
	if info, _ := debug.ReadBuildInfo(); info == nil || !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		relays = append(relays, sharingBugs()...)
	}
	return relays
}

func failBrokenRelays(t *testing.T) {
	run, wait := atOnce(t)
	defer wait()
	for _, relay := range brokenRelays() {
		run(relay.rule+" "+relay.bug, func(t *testing.T) {
			v := verdictOf(t, relay.rule, relay.start)
			t.Log(v.failure, v.skipped)
			wantText(t, v.failure, relay.want...)
		})
	}

	// These block until the test ends, whatever is closed or cancelled.
	for call, f := range map[string]fault{
		"Read":  func(h *hooked, hang func() (int, error)) { h.read = func([]byte) (int, error) { return hang() } },
		"Write": func(h *hooked, hang func() (int, error)) { h.write = func([]byte) (int, error) { return hang() } },
		"Close": func(h *hooked, hang func() (int, error)) {
			h.close = func() error { _, _ = hang(); return h.line.Close() }
		},
		"Dial": func(_ *hooked, hang func() (int, error)) { _, _ = hang() },
	} {
		for rule, start := range map[string]starter{"Connections": copying(plainCopy), "Sizes": udpRelay{}.start} {
			run(rule+" blocks in "+call, func(t *testing.T) {
				v := verdictOf(t, rule, faulty(start, f))
				wantText(t, v.failure, "5s")
			})
		}
	}
}

// faulty gives a proxy's lines a fault, and takes their other methods away.
func faulty(start starter, f fault) starter {
	return func(tb testing.TB, target string) transport.Dialer {
		return versus.WrapLines(start(tb, target), func(line transport.Line) transport.Line {
			h := hook(line)
			f(h, func() (int, error) { <-tb.Context().Done(); return 0, io.ErrClosedPipe })
			if _, ok := line.(*net.UDPConn); ok {
				return transport.AsDatagrams(h, 1200)
			}
			return h
		})
	}
}

func TestProxySaysWhatItCannotCheck(t *testing.T) {
	bare := faulty(copying(plainCopy), func(*hooked, func() (int, error)) {})
	wantText(t, verdictOf(t, "HalfClose", bare).skipped, "not checked", "no CloseWrite")
	v := verdictOf(t, "Close", bare)
	if wantText(t, v.logged, "not checked: a reset by the client"); v.failure != "" {
		t.Error(v.failure)
	}

	// This relay's goroutines come from one that was there before the rule.
	targets, dialers := make(chan string), make(chan transport.Dialer)
	go func() { dialers <- copying(plainCopy)(t, <-targets) }()
	v = verdictOf(t, "Leaks", func(_ testing.TB, target string) transport.Dialer { targets <- target; return <-dialers })
	wantText(t, v.skipped, "not checked", "goroutine")
}

func TestLeaksIgnoresTheRestOfTheProcess(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("sockets are seen only on Linux")
	}
	// For each dial, another goroutine leaks a goroutine and a socket.
	dialled := make(chan struct{})
	defer close(dialled)
	go func() {
		for range dialled {
			go waitForever(t.Context())
			if ln, err := net.Listen("tcp", "127.0.0.1:0"); err == nil {
				context.AfterFunc(t.Context(), func() { ln.Close() })
			}
		}
	}()
	v := verdictOf(t, "Leaks", func(tb testing.TB, target string) transport.Dialer {
		return versus.WrapLines(copying(plainCopy)(tb, target), func(line transport.Line) transport.Line {
			dialled <- struct{}{}
			return line
		})
	})
	if v.failure != "" || v.skipped != "" {
		t.Error(v.failure, v.skipped)
	}
}

func TestProxyRefusesTheWrongKindOfLine(t *testing.T) {
	wantText(t, verdictOf(t, "Bytes", udpRelay{}.start).failure, "use DatagramProxy")
	wantText(t, verdictOf(t, "Sizes", func(tb testing.TB, _ string) transport.Dialer {
		return accepting(tb, func(client net.Conn) { client.Close() })
	}).failure, "the line is a stream")
}

func obeyOptions(t *testing.T) {
	wantText(t, fmt.Sprint(ProxyOptions{Skip: []string{"Halfclose"}}.validate(proxyRules)), `"Halfclose"`, "HalfClose, Close, ServerFirst")
	wantText(t, fmt.Sprint(ProxyOptions{Idle: -1}.validate(proxyRules)), "must not be negative")

	const idle = 1200 * time.Millisecond
	var started []string
	began := time.Now()
	DatagramProxy(t, func(t *testing.T, target string) transport.Dialer {
		started = append(started, path.Base(t.Name()))
		return udpRelay{}.start(t, target)
	}, ProxyOptions{Skip: []string{"Boundaries", "Replies", "Burst"}, Idle: idle})
	if took := time.Since(began); took < idle || !slices.Equal(started, []string{"Sizes", "Idle"}) {
		t.Errorf("the rules %v ran for %v, want Sizes and Idle for at least %v", started, took, idle)
	}
}
