package spt1_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/spt1"
)

const (
	ms         = time.Millisecond
	frameGap   = 20 * ms                         // between data frames, or probes
	maxDelay   = 150 * ms                        // one way; above frameGap, so datagrams overtake
	promptly   = 15 * time.Second                // before any timeout, but after a server's linger
	eventually = promptly + 3*control.MaxSilence // after the server's timeout, and then the client's
)

// longText makes a status too long for the smallest datagram, unless it is trimmed.
var longText = strings.Repeat("x", 200)

// A simulator runs both ends of one line, on its own clock and with no goroutines.
type simulator struct {
	*testing.T
	random         *rand.Rand
	now            time.Time
	queue          []task // in order of time
	client, server *end

	spec     measure.Spec         // what the client asks for
	bound    time.Duration        // the time that the ends have to close
	loss     float64              // the chance that a datagram is dropped
	maxBurst int                  // the most that are dropped in a row, or 0 for no limit
	shared   bool                 // the server's machine comes from Screen.Greet
	refusal  error                // the server's answer to a valid request
	tamper   func(*control.Event) // changes what the server's machine is told
}

type task struct {
	at time.Time
	do func()
}

// An end does for one machine what the engine does.
type end struct {
	*simulator
	role        measure.Role
	peer        *end
	screen      spt1.Screen // at a client, it only holds the key
	machine     *spt1.Machine
	clock       measure.Clock
	traffic     control.Traffic
	state       control.Actions // the machine's latest answer
	writing     bool
	dropped     int             // datagrams in a row
	lastArrival time.Time       // of what it wrote to a stream
	seen        map[uint64]bool // the data or probes that have arrived
	reported    measure.Report  // the last that was written
	marks       []measure.Mark  // given by the server, or taken by the client
}

func newSimulator(t *testing.T, seed uint64) *simulator {
	s := &simulator{T: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0), bound: promptly}
	s.client = &end{simulator: s, role: measure.Client, clock: measure.NewClock(s.now), seen: map[uint64]bool{}}
	s.server = &end{simulator: s, role: measure.Server, clock: measure.NewClock(s.now.Add(-time.Hour)), seen: map[uint64]bool{}}
	s.client.peer, s.server.peer = s.server, s.client
	return s
}

func pick[T any](s *simulator, choices ...T) T { return choices[s.random.IntN(len(choices))] }
func (s *simulator) upTo(d time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(d)))
}

func (s *simulator) after(d time.Duration, do func()) {
	at := s.now.Add(d)
	s.queue = slices.Insert(s.queue, sort.Search(len(s.queue), func(i int) bool { return s.queue[i].at.After(at) }), task{at, do})
}

// run fails the test unless both ends close within s.bound.
func (s *simulator) run() {
	if s.client.machine = spt1.NewClient(s.spec, s.client.screen.Key, s.client.clock); !s.shared {
		s.server.machine = spt1.NewServer(s.server.screen.Key, s.spec.MaxDatagram, s.now)
	}
	for _, e := range []*end{s.client, s.server} {
		e.tell(control.Tick, nil)
		s.after(10*time.Second, func() { // the handshake's timeout is the caller's to keep
			if e.state.Phase == control.Greeting {
				e.tell(control.Cancel, measure.TimedOut.Errorf("no handshake"))
			}
		})
	}
	for events, start := 0, s.now; s.client.open() || s.server.open(); events++ {
		if len(s.queue) == 0 || s.queue[0].at.Sub(start) > s.bound || events > 100_000 {
			s.Fatalf("not closed in %v or %d events: the client is in phase %d, the server in %d", s.bound, events, s.client.state.Phase, s.server.state.Phase)
		}
		next := s.queue[0]
		s.now, s.queue = next.at, s.queue[1:]
		next.do()
	}
}

func (e *end) open() bool                        { return e.machine != nil && e.state.Phase != control.Closed }
func (e *end) tell(kind control.Kind, err error) { e.handle(control.Event{Kind: kind, Err: err}) }

// handle gives the machine an event, and does what it says.
func (e *end) handle(event control.Event) control.Actions {
	if !e.open() {
		return control.Actions{}
	}
	if e.tamper != nil && e.role == measure.Server {
		e.tamper(&event)
	}
	before, a := e.state, e.machine.Handle(e.now, &event, &e.traffic)
	if a.Phase < before.Phase {
		e.Fatalf("role %d went back from phase %d to %d", e.role, before.Phase, a.Phase)
	}
	if e.state, e.marks = a, append(e.marks, a.Marks...); !a.Wake.Equal(before.Wake) {
		e.after(a.Wake.Sub(e.now), func() {
			if e.state.Wake.Equal(a.Wake) {
				e.tell(control.Tick, nil)
			}
		})
	}
	if a.Write && !e.writing {
		e.writing = true
		e.after(e.upTo(ms), e.write)
	}
	if t := &e.traffic; a.PeerEnded != nil {
		t.Received.SawEnd, t.Counted = true, a.PeerEnded.Packets == t.Received.Packets
		e.after(0, func() { e.tell(control.Tick, nil) })
		e.after(flow.MinStragglerWait, func() { t.Counted = true; e.tell(control.Tick, nil) })
	}
	switch refusal := cmp.Or(e.machine.Agreement().Refusal, e.refusal); {
	case a.Phase == before.Phase:
	case a.Phase == control.Agreed && e.role == measure.Server && refusal != nil:
		e.tell(control.Fail, refusal)
	case a.Phase == control.Agreed:
		e.traffic = control.Traffic{HeardAt: e.now, DataAt: e.now, SentAll: e.spec.Directions&e.role.Outbound() == 0, Counted: !e.spec.Carries(e.role.Inbound())}
		e.handle(control.Event{Kind: control.Accept, Terms: &control.Terms{Clock: e.clock}})
	case a.Phase == control.Ready && e.role == measure.Client:
		e.after(e.upTo(300*ms), func() { e.tell(control.Start, nil) })
	case a.Phase == control.Running && !e.traffic.SentAll:
		e.after(frameGap, func() { e.sendData(0) }) // behind a plain server's ACK
	case a.Phase == control.Closed && e.spec.MaxDatagram == 0:
		e.send(nil)
	}
	return a
}

// write takes a moment, so the frames are lost if the machine closes without waiting.
func (e *end) write() {
	report := measure.Report{Fallback: longText}
	if e.spec.Carries(e.role.Outbound()) {
		report.Sending = new(e.traffic.Sent)
	}
	if got := new(measure.Receiving); e.spec.Carries(e.role.Inbound()) {
		report.Receiving, got.Bytes, got.Packets = got, e.traffic.Received.Bytes, e.traffic.Received.Packets
		if e.traffic.Received.SawEnd {
			got.Lost = e.peer.traffic.Sent.Packets - got.Packets
		}
	}
	frames := e.handle(control.Event{Kind: control.Writable, Report: &report}).Frames
	e.after(e.upTo(5*ms), func() {
		for i := 0; i < len(frames) && e.open(); i++ {
			e.reported = report
			e.send(frames[i])
		}
		e.writing = false
		e.tell(control.Written, nil)
	})
}

// sendData sends a data frame or a probe every frameGap, for the test's duration.
func (e *end) sendData(sequence uint64) {
	elapsed, probes, sent := time.Duration(sequence)*frameGap, e.spec.Workload == measure.Probes, &e.traffic.Sent
	switch size := e.spec.PayloadSize; {
	case e.state.Phase != control.Running:
		return
	case elapsed < e.spec.Duration && probes:
		e.send(e.machine.Prober(measure.Idle)(sequence))
	case elapsed < e.spec.Duration:
		b := make([]byte, frame.HeaderSize+size)
		e.machine.Agreement().Framing.PutRun(b, len(b), &flow.Frame{Sequence: sequence, Length: size})
		e.send(b)
		sent.Packets, sent.Bytes = sent.Packets+1, sent.Bytes+int64(size)
	case !probes || elapsed > e.spec.Duration+maxDelay: // a prober waits for its last probes to arrive
		e.traffic.SentAll = true
		e.tell(control.Tick, nil)
		return
	}
	e.after(frameGap, func() { e.sendData(sequence + 1) })
}

// send drops, repeats and reorders datagrams. A stream keeps its order, and nil closes it.
func (e *end) send(b []byte) {
	switch limit, deliver := e.spec.MaxDatagram, func() { e.peer.read(b) }; {
	case limit == 0:
		e.lastArrival = e.now.Add(max(e.upTo(maxDelay), e.lastArrival.Sub(e.now)))
		e.after(e.lastArrival.Sub(e.now), deliver)
	case len(b) > limit:
		e.Fatalf("role %d wrote %d bytes on a line that carries %d", e.role, len(b), limit)
	case e.random.Float64() < e.loss && (e.maxBurst == 0 || e.dropped < e.maxBurst):
		e.dropped++
	default:
		e.dropped = 0
		for again := true; again; again = e.random.IntN(8) == 0 {
			e.after(e.upTo(maxDelay), deliver)
		}
	}
}

func (e *end) read(b []byte) {
	var h frame.Header
	event, t := control.Event{Kind: control.Receive, Frame: b, Arrived: e.now}, &e.traffic
	switch t.HeardAt = e.now; {
	case h.Decode(b) != nil:
		e.tell(control.ReadFailed, io.EOF)
	case e.machine == nil:
		if b, e.machine = e.screen.Greet(b, []byte("client"), e.spec.MaxDatagram, e.now); b != nil {
			e.send(b)
		}
		e.tell(control.Tick, nil)
	case h.Type != frame.Data || e.state.Phase == control.Greeting:
		if h.Type == frame.Probe {
			e.seen[h.Sequence] = true
		}
		if a := e.handle(event); a.Reread {
			e.read(b)
		} else if a.Invalid != nil && e.spec.MaxDatagram == 0 {
			e.tell(control.Fail, measure.ProtocolError.Errorf("%w", a.Invalid))
		}
	case !t.Counted && !e.seen[h.Sequence]:
		if !t.HasData && e.machine.Agreement().GivesMarks {
			e.after(e.spec.Interval, e.mark)
		}
		e.seen[h.Sequence], t.HasData, t.DataAt = true, true, e.now
		t.Received.Packets, t.Received.Bytes = t.Received.Packets+1, t.Received.Bytes+int64(h.Length)
		e.tell(control.Tick, nil)
	}
}

// mark ends an interval, and does so again until the count is final.
func (e *end) mark() {
	if got := e.traffic.Received; !e.traffic.Counted && e.open() {
		mark := measure.Mark{Index: int64(len(e.marks) + 1), Bytes: got.Bytes, Packets: got.Packets}
		e.marks = append(e.marks, mark)
		e.handle(control.Event{Kind: control.Marks, Marks: []measure.Mark{mark}})
		e.after(e.spec.Interval, e.mark)
	}
}

func TestTwoMachinesEndAndAgree(t *testing.T) {
	for seed := range uint64(600) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := newSimulator(t, seed)
			s.chooseLine()
			trouble, outage := pick(s, "none", "none", "none", "none", "busy", "wrong key", "cancel", "failure"), s.loss > 0 && pick(s, false, false, true)
			t.Logf("trouble: %s, loss %v, outage %t, shared %t, %+v", trouble, s.loss, outage, s.shared, s.spec)
			if outage {
				s.bound = eventually
				s.after(s.upTo(pick(s, 500*ms, 2500*ms)), func() { s.loss, s.maxBurst = pick(s, 0.7, 1), 0 })
			}
			switch trouble {
			case "busy":
				s.refusal = measure.Busy.Errorf("%s", longText)
			case "wrong key":
				s.server.screen.Key = []byte("another key")
			case "cancel", "failure":
				s.after(s.upTo(s.spec.Duration+time.Second), func() {
					e := pick(s, s.client, s.server)
					if s.spec.Plain || s.loss > 0 || e.state.Phase != control.Running {
						s.bound = eventually // the peer may never be told
					}
					e.tell(map[string]control.Kind{"cancel": control.Cancel, "failure": control.Fail}[trouble], errors.New(longText))
				})
			}
			s.run()
			// A plain refusal has no code, and is sent once, so it may be lost.
			got, want, refused := s.client.state.Err, s.server.state.Err, trouble == "busy" || trouble == "wrong key"
			misled := refused && (got == nil || !outage && !s.spec.Plain && measure.CodeOf(got) != measure.CodeOf(want))
			if misled || trouble == "none" && !outage && cmp.Or(got, want) != nil {
				t.Fatalf("the client ended with %v, and the server with %v", got, want)
			}
			for _, e := range []*end{s.client, s.server} {
				if e.machine != nil && e.state.Err == nil { // whatever the trouble, a success must be true
					e.checkAgreement()
				}
			}
		})
	}
}

func (s *simulator) chooseLine() {
	s.spec = measure.Spec{Stream: 1, Streams: 2, PayloadSize: 100, Rate: 40_000, Verify: pick(s, false, true), Plain: pick(s, false, false, true)}
	s.spec.Directions = pick(s, measure.Upload, measure.Download, measure.Upload|measure.Download)
	s.spec.Duration, s.spec.Interval = pick(s, 400*ms, 1500*ms), pick(s, 10*ms, 100*ms, time.Second)
	s.spec.MaxDatagram, s.spec.Lossy = pick(s, 0, spt1.MinDatagram, 1400), pick(s, false, false, true)
	if s.spec.MaxDatagram > 0 {
		s.spec.Lossy, s.loss, s.shared = true, pick(s, 0, 0.1, 0.3), pick(s, false, true)
	}
	if s.spec.Plain {
		s.maxBurst = 2 // a plain server sends its report three times, and never again
		return
	}
	key := pick(s, nil, []byte("key"))
	if s.spec.TestID, s.client.screen.Key, s.server.screen.Key = 7, key, key; pick(s, false, false, true) {
		s.spec.Workload, s.spec.Directions = measure.Probes, measure.Upload
	}
}

func (e *end) checkAgreement() {
	ours, theirs := e.machine.Agreement().Spec, e.peer.machine.Agreement().Spec
	if ours.RTT = theirs.RTT; ours.Plain { // the client goes on measuring the round trip
		ours.MaxDatagram = theirs.MaxDatagram // a plain HELLO has no room for it
	}
	if ours != theirs {
		e.Errorf("role %d agreed to %+v, and its peer to %+v", e.role, ours, theirs)
	}
	got, _ := e.machine.Peer()
	want := e.peer.reported
	if e.spec.Plain && e.role == measure.Server {
		want.Receiving = nil // a plain client makes no report
	} else if e.spec.Workload == measure.Probes {
		want.Probes[measure.Idle] = int64(len(e.peer.seen))
	}
	if totals(got) != totals(want) {
		e.Errorf("role %d has the totals %v, but its peer reported %v", e.role, totals(got), totals(want))
	}
	// A lossy line may skip marks, but not the last.
	if given, taken := e.server.marks, e.marks; len(given) > 0 {
		if e.spec.Lossy {
			given = slices.DeleteFunc(slices.Clone(given), func(m measure.Mark) bool { return m.Index < int64(len(given)) && !slices.Contains(taken, m) })
		}
		if !slices.Equal(taken, given) {
			e.Errorf("the client took the marks %v, of %v", taken, e.server.marks)
		}
	}
}

// totals leaves out a report's times, which each end puts on its own clock.
func totals(r measure.Report) [5]int64 {
	sent, got := cmp.Or(r.Sending, new(measure.Sending)), cmp.Or(r.Receiving, new(measure.Receiving))
	return [...]int64{sent.Bytes, sent.Packets, got.Bytes, got.Packets, r.Probes[measure.Idle]}
}

func TestClientRejectsImpossibleClaims(t *testing.T) {
	for _, test := range []struct {
		name, in       string // in says which of the server's totals are false
		bytes, packets int64  // what is added to them: at the end, or from halfway
	}{
		{"the truth", "report", 0, 0},
		{"a byte more", "report", 1, 0}, {"a byte fewer", "report", -1, 0},
		{"a frame more", "report", 0, 1}, {"a frame fewer", "report", 0, -1},
		{"a byte more", "download", 1, 0}, {"a frame fewer", "download", 0, -1},
		{"bytes ahead", "progress", 9000, 0}, {"bytes go backwards", "progress", -2500, 0},
		{"frames ahead", "mark", 0, 90}, {"frames go backwards", "mark", 0, -25},
	} {
		for _, plain := range []bool{false, true} {
			final := test.in == "report" || test.in == "download"
			if plain && !final {
				continue // a plain server gives its totals once, so they cannot go backwards
			}
			t.Run(fmt.Sprintf("%s/%s/plain=%t", test.in, test.name, plain), func(t *testing.T) {
				s := newSimulator(t, 0)
				s.spec = measure.Spec{Streams: 1, Directions: measure.Upload, PayloadSize: 100, Plain: plain}
				if s.spec.Duration, s.spec.Interval = time.Second, 100*ms; test.in == "download" {
					s.spec.Directions = measure.Download
				}
				falsify := func(bytes, packets *int64) {
					if final && s.server.traffic.Over() || !final && *packets >= 25 {
						*bytes, *packets = *bytes+test.bytes, *packets+test.packets
					}
				}
				s.tamper = func(event *control.Event) {
					switch r := event.Report; {
					case test.in == "mark" && event.Marks != nil:
						falsify(&event.Marks[0].Bytes, &event.Marks[0].Packets)
					case test.in == "download" && r != nil:
						falsify(&r.Sending.Bytes, &r.Sending.Packets)
					case test.in != "mark" && r != nil:
						falsify(&r.Receiving.Bytes, &r.Receiving.Packets)
					}
				}
				s.run()
				got, _ := errors.AsType[*measure.Failure](s.client.state.Err)
				rejected := got != nil && got.Code == measure.ProtocolError && !got.Remote && !errors.Is(got, io.ErrUnexpectedEOF) &&
					(final || !s.client.traffic.SentAll) // at once, and not only by the last report
				if honest := test.name == "the truth"; honest && s.client.state.Err != nil || !honest && !rejected {
					t.Errorf("the client ended with %v", s.client.state.Err)
				}
			})
		}
	}
}
