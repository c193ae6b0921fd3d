package linetest

import (
	"fmt"
	"net"
	"slices"
	"time"
)

func carriesOneWay(r *streamRig) {
	trickle := func(from, to *side) func() error {
		return func() error {
			began := time.Now()
			var err error
			for err == nil && time.Since(began) < r.idle && r.pause(tick) {
				err = carry(from, to, 100)
			}
			if err == nil {
				err = carry(to, from, 100)
			}
			if err != nil {
				return fmt.Errorf("when the %s had been silent for %v: %w", to.name, time.Since(began).Round(tick), err)
			}
			return nil
		}
	}
	upload := trickle(r.connect())
	client, target := r.connect()
	r.step(fmt.Sprintf("one side of a connection kept sending for %v, and only then did the other answer", r.idle),
		"each direction has an idle timer of its own: traffic either way must put off both",
		upload, trickle(target, client))
}

// addsNoDelay looks for Nagle's algorithm waiting on a delayed ACK. That slows most
// messages in one direction, and a busy machine only some, so it judges medians. The
// same exchanges run without the proxy, to show when the machine is to blame.
func addsNoDelay(r *streamRig) {
	const (
		// Linux does not delay the first 16 ACKs of a connection.
		warmUp, tries = 10, 31
		// Linux delays an ACK by 40 ms, less a tick of its clock. Others take longer.
		slow = 30 * time.Millisecond
		did  = "the client and the target exchanged small messages, each in two writes"
	)
	client, target := r.connect()
	near, far := r.connectDirectly()
	proxied, direct := messageTimes{}, messageTimes{}
	for range warmUp + tries {
		r.step(did, "the proxy holds small writes back until more arrives",
			func() error { return proxied.exchange(client, target) },
			func() error { return direct.exchange(near, far) },
		)
	}
	for _, from := range []string{client.name, target.name} {
		took, base := median(proxied[from][warmUp:]), median(direct[from][warmUp:])
		if took < slow {
			continue
		}
		// The proxy doubles the hops, and at each a goroutine may wait for a CPU.
		if took < 4*base {
			r.unchecked(fmt.Sprintf("the machine is too busy: messages took %v, and %v without the proxy", took, base))
		}
		r.fail(did, fmt.Errorf("the median message from the %s took %v, and %v without the proxy", from, took, base),
			"Nagle's algorithm holds a write until a delayed ACK comes: set TCP_NODELAY on every socket")
	}
}

// messageTimes holds how long messages took, by the name of their sender.
type messageTimes map[string][]time.Duration

// exchange sends a message each way. The second half of each is written once the
// first has arrived, so that the proxy cannot join them.
func (m messageTimes) exchange(from, to *side) error {
	for range 2 {
		began := time.Now()
		for range 2 {
			if err := carry(from, to, 1); err != nil {
				return err
			}
		}
		m[from.name] = append(m[from.name], time.Since(began))
		from, to = to, from
	}
	return nil
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2].Round(time.Microsecond)
}

// connectDirectly makes a loopback connection that does not cross the proxy.
func (r *rig) connectDirectly() (client, target *side) {
	accepted := make(chan *side, 1)
	ln := r.listen(func(s *side) { accepted <- s })
	defer ln.Close()
	conn, err := net.DialTimeout("tcp", ln.Addr().String(), defaultPatience)
	if err != nil {
		r.tb.Fatalf("linetest: %v", err)
	}
	client = r.adopt("client", conn, func() {})
	if target, err = within(stepLimit, func() (*side, error) { return <-accepted, nil }); err != nil {
		r.tb.Fatalf("linetest: accept: %v", err)
	}
	return client, target
}
