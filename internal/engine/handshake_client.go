package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
)

// maxHelloRetry is the longest wait before a lossy handshake's frame is repeated.
const maxHelloRetry = 250 * time.Millisecond

// A Greeting is the outcome of a client's handshake.
type Greeting struct {
	// Params has [frame.Extended] cleared if the server is plain, and RTT set.
	Params
	// FirstReply is when the server's first frame came, or zero if none did.
	FirstReply time.Time
}

// greeter is a client's handshake. One goroutine reads and another writes,
// because a line may have no buffer.
type greeter struct {
	Greeting
	link  *Link
	group *Group
	key   []byte

	challenges chan challenge
	firstReply atomic.Pointer[time.Time]
	helloAt    atomic.Uint64 // the timestamp of the newest HELLO
	answerAt   atomic.Uint64 // and of the first ANSWER to the current challenge
	measured   bool
}

type challenge struct {
	cookie []byte
	rtt    time.Duration
}

// Greet asks the server for a test. After an error, the link must be closed.
func (l *Link) Greet(ctx context.Context, p Params, key []byte, group *Group) (Greeting, error) {
	g := &greeter{Greeting: Greeting{Params: p}, link: l, group: group, key: key, challenges: make(chan challenge, 1)}
	read, written, answered := make(chan error, 1), make(chan error, 1), make(chan struct{})
	l.running.Go(func() {
		defer close(answered)
		read <- g.readReplies()
	})
	l.running.Go(func() { written <- g.writeRequests(p, answered) })

	var writeErr error
	var reasonDue <-chan time.Time
	failed := func(err error) (Greeting, error) {
		greeting := Greeting{Params: p}
		if at := g.firstReply.Load(); at != nil {
			greeting.FirstReply = *at
		}
		return greeting, err
	}
	for read != nil || written != nil {
		select {
		case err := <-read:
			if read = nil; err != nil {
				return failed(err)
			}
		case writeErr = <-written:
			if written = nil; writeErr != nil {
				reasonDue = time.After(reasonGrace)
			}
		case <-reasonDue:
			read = nil
		case <-ctx.Done():
			return failed(Ended(ctx))
		}
	}
	if writeErr != nil {
		return failed(fmt.Errorf("handshake: %w", writeErr))
	}
	g.FirstReply = *g.firstReply.Load()
	return g.Greeting, nil
}

// writeRequests sends the HELLO, and then an ANSWER to each challenge.
func (g *greeter) writeRequests(p Params, answered <-chan struct{}) error {
	var retry <-chan time.Time
	var cookie []byte
	for {
		stamp := g.group.stamp(time.Now())
		var request []byte
		if cookie == nil {
			g.helloAt.Store(stamp)
			request = helloFrame(&p, stamp)
		} else {
			g.answerAt.CompareAndSwap(0, stamp)
			h := p.header(frame.Answer, p.Flags&directionFlags|extension.Salted)
			h.Time = stamp
			request = extension.AppendSealed(nil, h, extension.NewAnswer(&h, cookie, p.hello(), p.Options, g.key))
		}
		if err := g.link.write(request, len(request)); err != nil {
			return err
		}
		if p.lossy() {
			retry = time.After(min(p.Interval, maxHelloRetry))
		}
		select {
		case <-answered:
			return nil
		case <-retry:
		case c := <-g.challenges:
			cookie, p.RTT = c.cookie, c.rtt
		}
	}
}

func helloFrame(p *Params, stamp uint64) []byte {
	hello := p.hello()
	h := p.header(frame.Hello, p.Flags&directionFlags)
	h.Sequence, h.Time = uint64(p.Streams), stamp
	if p.Has(frame.Extended) {
		h.Aux1 = extension.Magic
	} else {
		h.Aux1, h.Aux2 = uint64(hello.DurationMillis), p.Rate
	}
	return h.Frame(frame.EncodeBody(hello))
}

// readReplies returns when the server has accepted or refused.
func (g *greeter) readReplies() error {
	for challenged := false; ; g.link.reader.skip() {
		h, whole, err := g.link.reader.peek()
		switch {
		case errors.Is(err, io.EOF):
			return protocolError("the line closed during the handshake, as it does if the server expects TLS or is another service: %w", io.ErrUnexpectedEOF)
		case err != nil:
			return fmt.Errorf("handshake: %w", err)
		}
		now := time.Now()
		var done bool
		switch {
		case h.Flags&frame.Extended != 0 && h.Aux2 == g.TestID:
			challenged = true
			done, err = g.extendedReply(&h, whole, now)
		case !challenged || g.link.MaxDatagram == 0:
			done, err = g.plainReply(&h, now, challenged)
		default:
			continue
		}
		if errors.Is(err, errUnexpected) && g.link.MaxDatagram > 0 {
			continue
		}
		g.firstReply.CompareAndSwap(nil, &now)
		if errors.Is(err, errUnexpected) {
			return protocolError("the server answered the handshake with an invalid or misplaced %v", h.Type)
		}
		if done && h.Type == frame.Ack {
			g.link.idle.observe(&h, g.group.clock(now))
			g.link.reader.skip()
		}
		if done || err != nil {
			return err
		}
	}
}

func (g *greeter) extendedReply(h *frame.Header, whole []byte, now time.Time) (done bool, err error) {
	body, intact := extension.Open(whole)
	switch {
	case !intact || !g.owns(h):
	case h.Type == frame.Challenge && len(body) == extension.CookieSize:
		g.measureRTT(h.Aux1, now)
		g.peerSalts = h.Flags&extension.Salted != 0
		// Only a challenge to our ANSWER, whose cookie had expired, replaces the
		// first. Two good cookies could start two tests.
		if answerAt := g.answerAt.Load(); g.firstReply.Load() == nil || answerAt != 0 && h.Aux1 >= answerAt && h.Sequence != 0 {
			g.answerAt.Store(0)
			select {
			case g.challenges <- challenge{slices.Clone(body), g.RTT}:
			default:
			}
		}
		return false, nil
	case h.Type == frame.Ack:
		g.measureRTT(h.Aux1, now)
		return true, nil
	case h.Type == frame.Progress && g.lossy():
		return true, nil // the ACK was lost
	case h.Type == frame.Error:
		if status, err := extension.DecodeStatus(body); err == nil {
			g.acknowledgeRefusal()
			return true, remoteFailure(status.Code, status.Reason)
		}
	}
	return false, errUnexpected
}

// acknowledgeRefusal frees the server from repeating itself to a line that will
// close without a sign.
func (g *greeter) acknowledgeRefusal() {
	if g.link.udp == nil {
		return
	}
	stop := extension.AppendSealed(nil, g.header(frame.Error, 0), (&extension.Status{Code: extension.Stopped}).Encode())
	_, _ = g.link.line.Write(stop) // a kernel socket takes writes from any goroutine
}

func (g *greeter) plainReply(h *frame.Header, now time.Time, challenged bool) (done bool, err error) {
	plain := g.Params
	plain.Flags, plain.TestID = plain.Flags&^frame.Extended, 0
	switch {
	case h.Flags&frame.Extended != 0:
	case h.Type == frame.Error:
		return true, remoteFailure(extension.Refused, "it sent an ERROR, and a plain peer gives no reason")
	case challenged || !plain.owns(h):
	case h.Type == frame.Ack, h.Type == frame.Data && g.lossy() && g.Has(frame.Download):
		// DATA shows that the ACK was lost. Which HELLO either answers is unknown;
		// the newest gives the shortest round trip, which never flatters a rate.
		g.Params = plain
		g.measureRTT(g.helloAt.Load(), now)
		return true, nil
	}
	return false, errUnexpected
}

// measureRTT keeps the shortest round trip: the first may include a proxy's dial.
func (g *greeter) measureRTT(stamp uint64, now time.Time) {
	rtt := min(max(g.group.clock(now)-stampTime(stamp), 0), maxRTT)
	if !g.measured || rtt < g.RTT {
		g.RTT, g.measured = rtt, true
	}
}
