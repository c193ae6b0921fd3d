package linetest

import (
	"fmt"
	"time"
)

const (
	smallDatagram = 32
	// burstLength is a quarter of what a socket holds by default on Linux.
	burstLength = 64
)

func keepsBoundaries(r *datagramRig) {
	const cause = "datagrams cross a stream or a buffer with nothing to mark where each ends"
	client := r.connect(cause)
	for range 10 {
		r.step("small datagrams of different sizes were sent back to back, each way",
			cause, func() error {
				var requests []*datagram
				for i := range 8 {
					requests = append(requests, r.request(client, smallDatagram+7*i))
				}
				return r.roundTrip(requests...)
			})
	}
}

func carriesEverySize(r *datagramRig) {
	const cause = "a buffer is too small for a datagram and the proxy's own header; transport.Datagrams declares a lower limit"
	client := r.connect(cause)
	limit := min(maxDatagram(client.raw), largestDatagram)
	// The sizes are just over the powers of 2, which buffers tend to be.
	for size := 1; ; size = min(max(2*size-1, 2), limit) {
		r.step(fmt.Sprintf("a datagram of %d bytes was sent each way, on a line whose limit is %d", size, limit),
			cause, func() error { return r.roundTrip(r.request(client, size)) })
		if size >= limit {
			return
		}
	}
}

func routesReplies(r *datagramRig) {
	const cause = "the proxy remembers only the last client or the first, or tells clients apart by address without the port"
	var clients [8]*side
	for i := range clients {
		clients[i] = r.connect(cause)
	}
	r.step(fmt.Sprintf("%d clients each sent a datagram, and the target answered when it had them all", len(clients)),
		cause, func() error {
			var requests []*datagram
			for _, client := range clients {
				requests = append(requests, r.request(client, smallDatagram))
			}
			return r.roundTrip(requests...)
		})
}

func carriesBurst(r *datagramRig) {
	const cause = "a queue or a socket's receive buffer is too short, and drops what does not fit"
	const tries, wait = 5, time.Second
	client := r.connect(cause)
	burst := func(from string, next func() *datagram) {
		r.step(fmt.Sprintf("the %s sent %d small datagrams back to back, %d times", from, burstLength, tries),
			cause, func() error {
				best := 0
				for range tries {
					datagrams := make([]*datagram, burstLength)
					for i := range datagrams {
						datagrams[i] = next()
					}
					missing, err := r.offer(datagrams, wait)
					if err != nil || len(missing) == 0 {
						return err
					}
					best = max(best, burstLength-len(missing))
				}
				return fmt.Errorf("no more than %d of a burst arrived", best)
			})
	}
	var last *datagram
	burst("client", func() *datagram { last = r.request(client, smallDatagram); return last })
	burst("target", func() *datagram { return r.replyTo(last) })
}

func keepsIdleSession(r *datagramRig) {
	const cause = "the proxy forgets a session too soon, or after its first reply"
	client := r.connect(cause)
	before := r.sent[0]
	r.pause(r.idle)
	r.step(fmt.Sprintf("a session was silent for %v, and then the target and the client each sent a datagram", r.idle),
		cause, func() error {
			if err := r.deliver(r.replyTo(before)); err != nil {
				return err
			}
			after := r.request(client, smallDatagram)
			if err := r.deliver(after); err != nil || after.session == before.session {
				return err
			}
			return fmt.Errorf("the target saw the client move from %v to %v", before.session, after.session)
		})
}
