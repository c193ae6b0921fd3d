package linetest

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

func carriesOneWay(r *streamRig) {
	// Each opens its own connection, so that none is idle while it waits for the other.
	var opening sync.Mutex
	trickle := func(sender string) func() error {
		return func() error {
			opening.Lock()
			from, to, err := r.open()
			opening.Unlock()
			if err != nil {
				return fmt.Errorf("while connecting: %w", err)
			}
			if sender != from.name {
				from, to = to, from
			}
			began := time.Now()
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
	for range 2 { // a proxy that carries nothing, or one connection at a time, is not blamed on a timer
		r.connect()
	}
	r.step(fmt.Sprintf("one side of a connection kept sending for %v, and only then did the other answer", r.idle),
		"each direction has an idle timer of its own: traffic either way must put off both, and renew any deadline",
		trickle("client"), trickle("target"))
}

// addsNoDelay looks for Nagle's algorithm waiting on a delayed ACK, which slows most
// messages in one direction. A busy machine can do the same, so a slow round counts
// only if the same exchanges without the proxy were quick meanwhile.
func addsNoDelay(r *streamRig) {
	const (
		// Linux does not delay the first 16 ACKs of a connection.
		warmUp, exchanges, rounds = 10, 31, 8
		// Linux delays an ACK by 40 ms, less a tick of its clock. Others take longer.
		slow  = 30 * time.Millisecond
		quick = slow / 10
		did   = "the client and the target exchanged small messages, each in two writes"
	)
	client, target := r.connect()
	near, far := r.connectDirectly()
	measure := func(n int) (proxied, direct messageTimes) {
		proxied, direct = messageTimes{}, messageTimes{}
		for range n {
			r.step(did, "the proxy holds small writes back until more arrives",
				func() error { return proxied.exchange(client, target) },
				func() error { return direct.exchange(near, far) },
			)
		}
		return proxied, direct
	}
	measure(warmUp)
	for range rounds {
		proxied, direct := measure(exchanges)
		from := client.name
		if proxied.percentile(target.name, 50) > proxied.percentile(from, 50) {
			from = target.name
		}
		took := proxied.percentile(from, 50)
		if took < slow {
			return
		}
		if max(direct.percentile(near.name, 75), direct.percentile(far.name, 75)) < quick {
			r.fail(did, fmt.Errorf("the median message from the %s took %v, and %v without the proxy", from, took, direct.percentile(from, 50)),
				"Nagle's algorithm holds a write until a delayed ACK comes: set TCP_NODELAY on every socket")
		}
	}
	r.unchecked("the machine is too busy: messages were slow without the proxy too")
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

func (m messageTimes) percentile(from string, p int) time.Duration {
	return slices.Sorted(slices.Values(m[from]))[len(m[from])*p/100].Round(time.Microsecond)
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
