package linetest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/lineconn"
)

// A datagramRig is a rig with a UDP target. Its steps have one function each.
type datagramRig struct {
	*rig
	target   *net.UDPConn
	random   *rand.ChaCha8
	arrivals chan arrival
	// sent has every datagram of the rule, since a copy may arrive at any time.
	sent []*datagram
}

// A datagram goes from a client to the target, or back if it is a reply.
type datagram struct {
	client *side
	reply  bool
	data   []byte
	// session is the proxy's address, as the target sees it.
	session netip.AddrPort
	arrived bool
}

// An arrival is the outcome of a Read. At the target, client is nil.
type arrival struct {
	client *side
	data   []byte
	from   netip.AddrPort
	err    error
}

func overUDP(rule func(*datagramRig)) func(*rig) {
	return func(base *rig) {
		target, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			base.tb.Fatalf("linetest: %v", err)
		}
		defer target.Close()
		// macOS sends no datagram that is larger than this buffer.
		_ = target.SetWriteBuffer(4 * largestDatagram)
		r := &datagramRig{rig: base, target: target, random: rand.NewChaCha8([32]byte{}), arrivals: make(chan arrival, burstLength)}
		go r.receive(func(b []byte) arrival {
			n, from, err := target.ReadFromUDPAddrPort(b)
			return arrival{nil, b[:max(n, 0)], from, err}
		})
		r.startProxy(target.LocalAddr().String())
		rule(r)
	}
}

func (r *datagramRig) receive(read func([]byte) arrival) {
	buf := make([]byte, 64<<10)
	for {
		a := read(buf)
		a.data = bytes.Clone(a.data)
		select {
		case r.arrivals <- a:
		case <-r.ctx.Done():
			return
		}
		if a.err != nil {
			return
		}
	}
}

// connect opens a line, and sends a datagram each way. Copies of that are sent while it
// is late, and may already show the rule's bug, whose cause is given.
func (r *datagramRig) connect(cause string) (client *side) {
	r.step("a new client sent a datagram, for the target to answer",
		"the proxy is not listening yet or forwards elsewhere; or "+cause,
		func() (err error) {
			if client, err = r.dial(); err != nil {
				return err
			}
			if !lineconn.IsDatagram(client.raw) {
				return errors.New("the line is a stream: use Proxy, or declare its datagrams with transport.Datagrams")
			}
			// Only a datagram that was due is progress, so this reads past the counter.
			reader := &end{line: client.raw}
			go r.receive(func(b []byte) arrival {
				data, err := reader.read(b)
				return arrival{client: client, data: data, err: err}
			})
			return r.roundTrip(r.request(client, smallDatagram))
		})
	return client
}

// request makes a datagram of random bytes, as long as the line allows.
func (r *datagramRig) request(client *side, size int) *datagram {
	d := &datagram{client: client, data: make([]byte, max(min(size, maxDatagram(client.raw)), 1))}
	_, _ = r.random.Read(d.data)
	r.sent = append(r.sent, d)
	return d
}

// replyTo makes a reply of the same size as a request that has arrived.
func (r *datagramRig) replyTo(request *datagram) *datagram {
	d := r.request(request.client, len(request.data))
	d.reply, d.session = true, request.session
	return d
}

// roundTrip delivers all the requests, and then a reply to each.
func (r *datagramRig) roundTrip(requests ...*datagram) error {
	if err := r.deliver(requests...); err != nil {
		return err
	}
	var replies []*datagram
	for _, request := range requests {
		replies = append(replies, r.replyTo(request))
	}
	return r.deliver(replies...)
}

// deliver sends datagrams until each has arrived.
func (r *datagramRig) deliver(datagrams ...*datagram) error {
	const wait = 10 * tick
	for range defaultPatience / wait {
		var err error
		if datagrams, err = r.offer(datagrams, wait); err != nil || len(datagrams) == 0 {
			return err
		}
	}
	d, to := datagrams[0], "target"
	if d.reply {
		to = "client"
	}
	return fmt.Errorf("a datagram of %d bytes did not reach the %s in %v of trying", len(d.data), to, defaultPatience)
}

// offer sends datagrams once, and returns those that have not arrived after wait.
func (r *datagramRig) offer(datagrams []*datagram, wait time.Duration) (missing []*datagram, err error) {
	for _, d := range datagrams {
		if d.reply {
			_, err = r.target.WriteToUDPAddrPort(d.data, d.session)
		} else {
			err = d.client.write(d.data, make([]byte, len(d.data)))
		}
		if err != nil {
			return nil, err
		}
	}
	ticks := time.NewTicker(tick)
	defer ticks.Stop()
	for missing = slices.Clone(datagrams); len(missing) > 0 && wait > 0; {
		select {
		case a := <-r.arrivals:
			if err := r.record(a); err != nil {
				return nil, err
			}
			missing = slices.DeleteFunc(missing, func(d *datagram) bool { return d.arrived })
		case <-ticks.C:
			wait -= tick
			r.events.Add(1) // this wait has its own limit
		case <-r.ctx.Done():
			return nil, r.ctx.Err()
		}
	}
	return missing, nil
}

// record marks a datagram as arrived, or says what is wrong with it.
func (r *datagramRig) record(a arrival) error {
	reply, at := a.client != nil, "the target"
	if reply {
		at = "a client"
	}
	if a.err != nil {
		return fmt.Errorf("at %s, a Read: %w", at, a.err)
	}
	fault := "that was never sent as one"
	for _, d := range r.sent {
		switch same := bytes.Equal(d.data, a.data); {
		case d.reply != reply:
		case same && reply && d.client != a.client:
			fault = "that was the reply to another client"
		case same:
			if d.arrived = true; !reply {
				d.session = a.from
			}
			return nil
		case len(a.data) > 0 && bytes.HasPrefix(d.data, a.data):
			fault = fmt.Sprintf("that was cut from one of %d", len(d.data))
		}
	}
	return fmt.Errorf("%s got a datagram of %d bytes %s", at, len(a.data), fault)
}
