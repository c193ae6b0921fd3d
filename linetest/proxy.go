package linetest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/transport"
)

// ProxyOptions adjusts [Proxy] and [DatagramProxy]. The zero value runs every rule.
type ProxyOptions struct {
	// Skip names the rules that the proxy breaks on purpose. An unknown name
	// fails the test.
	Skip []string
	// Idle is how long the rules OneWay and Idle keep silent. The default is 1 s.
	// OneWay finds only an idle timer that is shorter than this.
	Idle time.Duration
}

// Proxy checks how a proxy for streams behaves, with a subtest for each rule:
//
//	HalfClose     It passes a half-close on, and lets the other direction finish.
//	Close         It delivers the tail before a close, and ends the other side after
//	              a reset or when the target is down.
//	ServerFirst   It lets the server speak first.
//	Bytes         It keeps bytes intact on many connections, also while a reader stalls.
//	BackPressure  It stops taking data when the far end stops reading.
//	Independent   It keeps other connections moving while one is stalled.
//	OneWay        It carries a transfer while the other direction is silent.
//	SmallWrites   It adds no 40 ms to small exchanges.
//	Connections   It carries 500 connections in turn, and 100 at once.
//	Leaks         It leaves no goroutine or socket behind.
//
// The rules run one at a time, and each calls start. It must start a new proxy that
// forwards to target, a loopback TCP address, and return once the proxy listens. It
// should stop the proxy with t.Cleanup.
//
// A rule fails when nothing has moved for 5 s, so lines need no deadlines. A rule
// that cannot be checked is skipped with the reason: HalfClose needs lines with a
// CloseWrite method, and Leaks a proxy that start runs in this process. Leaks may miss
// a forgotten socket if parallel tests make garbage, since a collection closes it.
func Proxy(t *testing.T, start func(t *testing.T, target string) transport.Dialer, options ProxyOptions) {
	t.Helper()
	runProxyRules(t, callerOfCaller(), proxyRules, start, options)
}

// DatagramProxy is [Proxy] for a proxy whose target is a UDP address. Its rules are:
//
//	Boundaries  It neither joins nor splits datagrams.
//	Sizes       It carries every size up to the line's limit whole.
//	Replies     It gives each reply to the client that asked.
//	Burst       It carries 64 small datagrams that are sent back to back.
//	Idle        It keeps a session through a silence.
//
// The limit is 1,200 bytes, unless [transport.Datagrams] declares another. Datagrams
// may be repeated and reordered, and in every rule but Burst some may be lost.
func DatagramProxy(t *testing.T, start func(t *testing.T, target string) transport.Dialer, options ProxyOptions) {
	t.Helper()
	runProxyRules(t, callerOfCaller(), datagramProxyRules, start, options)
}

// A proxyRule is one thing that a sound proxy does.
type proxyRule struct {
	name string
	run  func(*rig)
}

var (
	proxyRules = []proxyRule{
		{"HalfClose", overTCP(passesHalfClose)},
		{"Close", overTCP(passesClose)},
		{"ServerFirst", serverSpeaksFirst},
		{"Bytes", overTCP(keepsBytes)},
		{"BackPressure", overTCP(pushesBack)},
		{"Independent", overTCP(keepsOthersMoving)},
		{"OneWay", overTCP(carriesOneWay)},
		{"SmallWrites", overTCP(addsNoDelay)},
		{"Connections", overTCP(carriesMany)},
		{"Leaks", overTCP(leavesNothing)},
	}
	datagramProxyRules = []proxyRule{
		{"Boundaries", overUDP(keepsBoundaries)},
		{"Sizes", overUDP(carriesEverySize)},
		{"Replies", overUDP(routesReplies)},
		{"Burst", overUDP(carriesBurst)},
		{"Idle", overUDP(keepsIdleSession)},
	}
)

func runProxyRules(t *testing.T, caller string, rules []proxyRule, start func(*testing.T, string) transport.Dialer, options ProxyOptions) {
	t.Helper()
	if err := options.validate(rules); err != nil {
		t.Fatalf("linetest: %v", err)
	}
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			t.Helper()
			if slices.Contains(options.Skip, rule.name) {
				t.Skip("linetest: not checked: ProxyOptions.Skip names this rule")
			}
			rule.apply(callerTB{t, caller}, func(target string) transport.Dialer { return start(t, target) }, options)
		})
	}
}

func (o ProxyOptions) validate(rules []proxyRule) error {
	var names []string
	for _, rule := range rules {
		names = append(names, rule.name)
	}
	for _, name := range o.Skip {
		if !slices.Contains(names, name) {
			return fmt.Errorf("ProxyOptions.Skip: no rule is named %q; the rules are %s", name, strings.Join(names, ", "))
		}
	}
	if o.Idle < 0 {
		return fmt.Errorf("ProxyOptions.Idle is %v, and must not be negative", o.Idle)
	}
	return nil
}

// apply runs the rule, and closes its lines before the proxy is stopped.
func (p proxyRule) apply(tb testing.TB, start func(target string) transport.Dialer, options ProxyOptions) {
	r := newRig(tb, start, cmp.Or(options.Idle, time.Second))
	defer r.close()
	p.run(r)
}
