package linetest

import (
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

func carriesMany(r *streamRig) {
	const inTurn, atOnce = 500, 100
	for i := range inTurn {
		did := fmt.Sprintf("%d connections were opened and closed in turn, and then one more", i)
		const cause = "a connection's place in a pool or under a limit is not freed when it ends"
		first, second := r.connectAs(did, cause)
		if i%2 == 1 {
			first, second = second, first
		}
		r.step(fmt.Sprintf("the %s closed connection %d, and the %s waited for the end", first.name, i+1, second.name),
			swallowsEOF, func() error { return hangUp(first, second) })
	}
	const cause = "a pool of workers or a limit on connections is too small"
	var conversations []func() error
	for i := range atOnce {
		client, target := r.connectAs(fmt.Sprintf("%d connections were held open, and one more was opened", i), cause)
		conversations = append(conversations, func() error { return converse(client, target) })
	}
	r.step(fmt.Sprintf("%d open connections each carried a message both ways", atOnce), cause, conversations...)
}

// leavesNothing counts only goroutines with the rig's label, and only sockets at the
// other end of the rig's own. So whatever else the process does goes unseen.
func leavesNothing(r *streamRig) {
	// A pool may keep a few goroutines. A leak keeps one for each connection.
	const held, connections, tolerated = 10, 20, 10
	unused, _ := r.goroutines()
	for range held {
		r.connect() // starts whatever the proxy starts on first use
	}
	base, _ := r.goroutines()
	sawGoroutines, sawSockets := base > unused, false

	for _, ending := range []string{"the client closed", "the target closed", "the client reset", "the target reset"} {
		did := fmt.Sprintf("%d connections were opened in turn, and %s each", connections, ending)
		var sockets []socketPair
		for range connections {
			first, second := r.connect()
			sockets = append(sockets, socketPairs(first.raw, second.raw)...)
			if strings.Contains(ending, "target") {
				first, second = second, first
			}
			if strings.Contains(ending, "reset") {
				first.resetOnClose()
			}
			r.step(did, "the proxy does not close the other side when one ends", func() error { return hangUp(first, second) })
		}
		sawSockets = sawSockets || len(sockets) > 0

		// Sockets come first: a profile makes garbage, and a collection closes a forgotten one.
		if !r.eventually(func() bool { return !slices.ContainsFunc(sockets, socketPair.leaked) }) {
			sockets = slices.DeleteFunc(sockets, func(s socketPair) bool { return !s.leaked() })
			r.fail(did, fmt.Errorf("%d of the proxy's sockets were still open %v later", len(sockets), defaultPatience),
				"a path through the proxy lacks a Close: CloseWrite does not free a socket")
		}
		var count int
		var stack string
		if !r.eventually(func() bool { count, stack = r.goroutines(); return count-base <= tolerated }) {
			r.fail(did, fmt.Errorf("%d more goroutines were still there %v later, most of them at\n%s", count-base, defaultPatience, stack),
				"a goroutine waits on a channel, a timer or a Read that nothing ends")
		}
		base = max(base, count)
	}
	switch {
	case !sawGoroutines && !sawSockets:
		r.unchecked("no goroutine or socket of the proxy was seen: it must be started by start, in this process")
	case !sawGoroutines:
		r.unchecked("goroutines, since none that came from start served the connections; no socket was left")
	case !sawSockets:
		r.unchecked("sockets, which are seen only on Linux and in this process; no goroutine was left")
	}
}

// eventually reports whether ok comes true within the usual patience.
func (r *rig) eventually(ok func() bool) bool {
	for waited, wait := time.Duration(0), tick; !ok(); waited, wait = waited+wait, min(2*wait, stallTime) {
		if waited >= defaultPatience {
			return false
		}
		for range wait / tick {
			r.pause(tick)
		}
	}
	return true
}

// goroutines counts those with the rig's label, and returns their commonest stack.
func (r *rig) goroutines() (count int, commonest string) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	// After a heading come records, the commonest first: "count @ addresses", a line
	// of labels, and the stack.
	_, records, _ := strings.Cut(profile.String(), "\n")
	label := fmt.Sprintf("%q:%q", labelKey, r.label)
	for record := range strings.SplitSeq(records, "\n\n") {
		lines := strings.SplitN(record, "\n", 3)
		if len(lines) < 3 || !strings.Contains(lines[1], label) {
			continue
		}
		if count == 0 {
			commonest = lines[2]
		}
		var n int
		_, _ = fmt.Sscan(lines[0], &n)
		count += n
	}
	return count, commonest
}
