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

// addsNoDelay looks for Nagle's algorithm waiting on a delayed ACK. That slows every
// exchange, and a busy machine only some, so a few quick ones clear the proxy.
func addsNoDelay(r *streamRig) {
	const (
		// Linux does not delay the first 16 ACKs of a connection.
		warmUp, tries, enough = 10, 40, 5
		// Linux delays an ACK by 40 ms, less a tick of its clock. Others take longer.
		slow = 30 * time.Millisecond
		did  = "the client and the target exchanged small messages, each in two writes"
	)
	client, target := r.connect()
	near, far := r.connectDirectly()
	var direct, proxied []time.Duration
	for i, quick := 0, 0; i < warmUp+tries; i++ {
		var base, took time.Duration
		r.step(did, "the proxy holds small writes back until more arrives", func() (err error) {
			if base, err = timeSplitExchange(near, far); err == nil {
				took, err = timeSplitExchange(client, target)
			}
			return err
		})
		if i < warmUp {
			continue
		}
		direct, proxied = append(direct, base), append(proxied, took)
		if took-base < slow {
			quick++
		}
		if quick == enough {
			return
		}
	}
	slices.Sort(direct)
	slices.Sort(proxied)
	if usual := direct[tries*3/4]; usual > slow/4 {
		r.unchecked(fmt.Sprintf("the machine is too busy: exchanges without the proxy took %v", usual))
	}
	r.fail(did, fmt.Errorf("the median exchange took %v, and %v without the proxy", proxied[tries/2].Round(time.Millisecond), direct[tries/2].Round(time.Microsecond)),
		"Nagle's algorithm holds a write until a delayed ACK comes: set TCP_NODELAY on every socket")
}

// timeSplitExchange sends each part when the last has arrived, so none are joined.
func timeSplitExchange(client, target *side) (time.Duration, error) {
	began := time.Now()
	for _, way := range [][2]*side{{client, target}, {client, target}, {target, client}, {target, client}} {
		if err := carry(way[0], way[1], 1); err != nil {
			return 0, err
		}
	}
	return time.Since(began), nil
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
