package spt1_test

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/flow"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
)

// The bits of a fuzzer's setup.
const (
	onDatagrams = 1 << iota
	lossy
	plainPeer
	atServer
	uploads
	downloads
	ofProbes
	verified

	// These are for a server's handshake.
	onSharedSocket, keyed, signed, elsewhere, stale = lossy, plainPeer, atServer, uploads, downloads
)

const fuzzDatagram = 1400

// A rig gives events to one machine, and checks what holds whatever its peer sends.
type rig struct {
	testing.TB
	machine     *spt1.Machine
	maxDatagram int
	now         time.Time
	traffic     control.Traffic
	report      measure.Report
	state       control.Actions
	written     [][]byte
}

func newRig(t testing.TB, setup uint8) *rig {
	return &rig{TB: t, maxDatagram: int(setup&onDatagrams) * fuzzDatagram, now: time.Unix(1e9, 0)}
}

func (r *rig) handle(event control.Event) control.Actions {
	a := r.machine.Handle(r.now, &event, &r.traffic)
	if a.Phase < r.state.Phase || r.state.Phase >= control.Closing && a.Err != r.state.Err || !a.Wake.After(r.now) { //nolint:errorlint // the very same
		r.Fatalf("%+v followed %+v", a, r.state)
	}
	for _, b := range a.Frames {
		var h frame.Header
		if body, err := h.DecodeDatagram(b); err != nil || len(b) != frame.HeaderSize+len(body) || r.maxDatagram > 0 && len(b) > r.maxDatagram {
			r.Fatalf("it wrote %x: %v", b, err)
		}
	}
	if r.state, r.written = a, append(r.written, a.Frames...); a.Write && event.Kind != control.Writable {
		r.handle(control.Event{Kind: control.Writable, Report: &r.report})
		r.state = r.machine.Handle(r.now, &control.Event{Kind: control.Written}, &r.traffic)
	}
	return a
}

// receive takes b as the engine would: one datagram, or the first frame of a stream.
func (r *rig) receive(b []byte) control.Actions {
	switch size := r.machine.Delimit(b); {
	case r.maxDatagram > 0:
		b = b[:min(len(b), r.maxDatagram)]
	case size > frame.MaxControlSize:
		r.Fatalf("it would buffer %d bytes for %x", size, b)
	case size <= len(b):
		b = b[:size]
	default:
		return r.state
	}
	return r.handle(control.Event{Kind: control.Receive, Frame: b, Arrived: r.now})
}

func (r *rig) last() []byte {
	if len(r.written) == 0 {
		return nil
	}
	return r.written[len(r.written)-1]
}

func (r *rig) accept() {
	r.traffic.HeardAt, r.traffic.DataAt = r.now, r.now
	r.handle(control.Event{Kind: control.Accept, Terms: &control.Terms{Clock: measure.NewClock(r.now), Caps: measure.Caps{Duration: time.Minute}}})
}

// closes checks that the machine gives up on a silent peer.
func (r *rig) closes() {
	for ticks := 0; r.state.Phase != control.Closed; ticks++ {
		if r.now = r.now.Add(time.Minute); ticks > 4 {
			r.Fatalf("it stays at %+v", r.state)
		}
		r.handle(control.Event{Kind: control.Tick})
	}
}

func specOf(setup uint8, maxDatagram int) measure.Spec {
	s := measure.Spec{Streams: 2, Stream: 1, PayloadSize: 100, Rate: 80_000, Directions: max(measure.Direction(setup/uploads%4), measure.Upload), Verify: setup&verified != 0}
	s.Duration, s.Interval, s.MaxDatagram, s.Lossy = time.Second, 100*ms, maxDatagram, setup&(lossy|onDatagrams) != 0
	if s.Plain = setup&plainPeer != 0; !s.Plain {
		s.TestID = 7
	}
	if !s.Plain && setup&ofProbes != 0 {
		s.Workload, s.Directions = measure.Probes, measure.Upload
	}
	return s
}

// connect returns both ends of a line that has been agreed, and accepted at the server.
func connect(t testing.TB, setup uint8) (client, server *rig) {
	client, server = newRig(t, setup), newRig(t, setup)
	client.machine = spt1.NewClient(specOf(setup, client.maxDatagram), nil, measure.NewClock(client.now))
	server.machine = spt1.NewServer(nil, server.maxDatagram, server.now)
	for client.handle(control.Event{Kind: control.Tick}); client.state.Phase == control.Greeting; client.receive(server.last()) {
		if server.receive(client.last()).Phase == control.Agreed {
			server.accept()
		}
	}
	return client, server
}

// A server answers a stranger with no more than it got, and agrees only to a valid request
// that has a fresh cookie of its own address, and the key.
func FuzzServerHandshake(f *testing.F) {
	for _, setup := range []uint8{0, plainPeer, onDatagrams | uploads | downloads, onDatagrams | ofProbes} {
		client, _ := connect(f, setup)
		options := client.last()[min(frame.HeaderSize+88, len(client.last())):]
		options = options[:max(len(options)-extension.ChecksumSize, 0)]
		for _, how := range []uint8{0, onSharedSocket, keyed, keyed | signed, onSharedSocket | elsewhere, stale} {
			f.Add(setup&onDatagrams|how, client.written[0], options)
		}
		f.Add(setup&onDatagrams, append(client.written[0][:frame.HeaderSize:frame.HeaderSize], frame.EncodeBody(frame.HelloBody{Rate: 1})...), options)
	}
	f.Fuzz(func(t *testing.T, setup uint8, hello, options []byte) {
		r, screen, address := newRig(t, setup), spt1.Screen{Key: []byte("key")[:3*min(setup&keyed, 1)]}, []byte("here")
		shared := setup&onDatagrams != 0 && setup&onSharedSocket != 0
		if !shared {
			r.machine = spt1.NewServer(screen.Key, r.maxDatagram, r.now)
		}
		greet := func(b []byte) (reply []byte) {
			if _, _, _, greets := spt1.Route(b); !shared {
				r.written = nil
				r.receive(b)
				reply = r.last()
			} else if reply, r.machine = screen.Greet(b, address, r.maxDatagram, r.now); r.machine != nil {
				r.handle(control.Event{Kind: control.Tick})
			} else if reply != nil && !greets {
				t.Fatalf("%x is routed as no greeting", b)
			}
			if len(reply) > len(b) {
				t.Fatalf("%x drew %x", b, reply)
			}
			return reply
		}
		var h frame.Header
		var answer []byte
		if challenge, intact := extension.Open(greet(hello)); intact {
			body, _ := h.DecodeDatagram(hello)
			if h.Type == frame.Answer {
				body = body[56:]
			}
			h.Type, answer = frame.Answer, slices.Concat(challenge, body[:frame.HelloSize], options)
			mac := hmac.New(sha256.New, []byte("key")[:3*min(setup&signed, 1)])
			mac.Write(slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(h.Flags)), binary.BigEndian.AppendUint64(nil, h.Aux2), answer))
			answer = extension.AppendSealed(nil, h, append(mac.Sum(nil), answer...))
			if r.now = r.now.Add(time.Duration(min(setup&stale, 1)) * 20 * time.Second); setup&elsewhere != 0 {
				address = []byte("there")
			}
			greet(answer)
		}
		if r.state.Phase != control.Agreed {
			return
		}
		a := r.machine.Agreement()
		if s := a.Spec; !s.Plain && (setup&stale != 0 || shared && setup&elsewhere != 0) {
			t.Fatalf("a bad cookie opened %+v", s)
		} else if _, again := screen.Greet(answer, address, r.maxDatagram, r.now); again != nil {
			t.Fatal("a cookie opened two lines")
		}
		if a.Refusal != nil {
			r.handle(control.Event{Kind: control.Fail, Err: a.Refusal})
		} else if r.accept(); setup&keyed != 0 && (a.Spec.Plain || setup&signed == 0) || !valid(&a.Spec, r.maxDatagram) {
			t.Fatalf("it agreed to %+v", a.Spec)
		}
		// A client may go on whether or not it was refused, with figures of its own.
		status := extension.Status{Reached: extension.Ended, Report: measure.Report{Sending: &measure.Sending{Bytes: 2, Packets: 1}, Receiving: new(measure.Receiving)}}
		for _, h.Type = range []frame.Type{frame.Probe, frame.Move, frame.End, frame.Error} {
			h.Sequence, h.Aux1 = h.Sequence+1, 0
			r.receive(extension.AppendSealed(nil, h, append(status.Encode(), make([]byte, 40)...)))
		}
		r.closes()
	})
}

func valid(s *measure.Spec, maxDatagram int) bool {
	return s.Stream >= 0 && s.Stream < s.Streams && s.Directions != 0 && s.PayloadSize > 0 && s.PayloadSize <= spt1.MaxPayload(s.Lossy) &&
		(maxDatagram == 0 || s.Lossy && frame.HeaderSize+s.PayloadSize <= maxDatagram) && s.Interval >= ms && s.DSCP < 64 && s.RTT <= 10*time.Second &&
		min(s.Duration, s.Warmup, s.RTT) >= 0 && s.Duration+s.Warmup >= 0 && (s.Duration > 0 || s.Bytes > 0 || s.Workload == measure.Probes)
}

// A script is a run of frames in a form that a fuzzer can alter. Each has 16 bytes and
// then its body: its type, the flags to flip, 10 ms steps since the last, the length of
// its body, and its sequence, time and aux1, each as 24 bits and how far to shift them.
// A type of 128 or more stands for a step in this end's own traffic.
type script []byte

func (s script) with(t frame.Type, flip frame.Flags, sequence, stamp, aux1 uint32, body []byte) script {
	s = append(slices.Clone(s), byte(t), byte(flip), 1, byte(len(body)))
	for _, n := range []uint32{sequence, stamp, aux1} {
		s = binary.BigEndian.AppendUint32(s, n<<8)
	}
	return append(s, body...)
}

// play seals each frame as the peer of a line would, and passes the time before it.
func (s script) play(r *rig, spec measure.Spec, each func(h frame.Header, whole []byte)) {
	for steps := 0; len(s) >= 16 && steps < 32 && r.state.Phase != control.Closed; steps++ {
		number := func(at int) uint64 { return uint64(binary.BigEndian.Uint32(s[at:])>>8) << (s[at+3] % 64) }
		h := frame.Header{Type: frame.Type(s[0]), Flags: frame.TCPMode, Stream: uint32(spec.Stream), Sequence: number(4), Time: number(8), Aux1: number(12), Aux2: spec.TestID}
		if spec.Lossy {
			h.Flags = frame.UDPMode
		}
		h.Flags, r.now = h.Flags^frame.Flags(s[1]), r.now.Add(time.Duration(s[2])*10*ms)
		body := s[16:min(16+int(s[3]), len(s))]
		if s = s[16+len(body):]; spec.Plain || h.Type == frame.Hello || h.Flags&frame.JSONSummary != 0 {
			each(h, h.Frame(body))
		} else {
			each(h, extension.AppendSealed(nil, h, body))
		}
	}
}

// Whatever a server replies, a client agrees to nothing but what it asked for.
func FuzzClientHandshake(f *testing.F) {
	challenged := script{}.with(frame.Challenge, 0, 0, 0, 1, make([]byte, extension.CookieSize))
	refusal := extension.Status{Code: measure.Refused, Reason: "too large", Objection: measure.PayloadSetting.Over(100)}
	for _, s := range []script{
		challenged.with(frame.Challenge, 0, 1, 0, 99_999, make([]byte, extension.CookieSize)).with(frame.Ack, 0, 0, 5, 1, nil),
		challenged.with(frame.Error, 0, 1, 5, 0, refusal.Encode()), challenged.with(frame.Progress, 0, 1, 5, 0, nil),
		script{}.with(frame.Ack, frame.JSONSummary, 0, 5, 0, nil), script{}.with(frame.Data, frame.JSONSummary, 0, 5, 0, []byte{0}),
	} {
		f.Add(uint8(0), []byte(s))
		f.Add(uint8(lossy|downloads), []byte(s))
	}
	f.Fuzz(func(t *testing.T, setup uint8, replies []byte) {
		r := newRig(t, setup)
		asked, began := specOf(setup, r.maxDatagram), r.now
		r.machine = spt1.NewClient(asked, []byte("key"), measure.NewClock(began))
		r.handle(control.Event{Kind: control.Tick})
		script(replies).play(r, asked, func(_ frame.Header, whole []byte) {
			if r.state.Phase == control.Greeting {
				r.receive(whole)
			}
		})
		if o := measure.ObjectionOf(r.state.Err); o.Limit < 0 || o != (measure.Objection{}) && o.Setting.Field() == "" ||
			o.Setting == measure.PayloadSetting && o.Limit >= int64(asked.PayloadSize) {
			t.Errorf("it believes %+v, and asked for %+v", o, asked)
		}
		if r.state.Phase != control.Agreed {
			return
		}
		got := r.machine.Agreement().Spec
		if asked.RTT, asked.MoveKey, asked.OverStream = got.RTT, got.MoveKey, asked.Lossy && r.maxDatagram == 0; got.Plain {
			asked.Plain, asked.TestID = true, 0
		}
		if got != asked || got.RTT < 0 || got.RTT > r.now.Sub(began)+ms {
			t.Errorf("it agreed to %+v, and asked for %+v", got, asked)
		}
	})
}

// The steps of a script that are no frames.
const (
	sendFrame frame.Type = 128 + iota
	endSending
	endCounting
)

// Whatever the peer of a running line sends, the figures that are kept of it can be true.
func FuzzRunningMachine(f *testing.F) {
	sending, got := &measure.Sending{Bytes: 100, Packets: 1}, &measure.Receiving{Received: stats.Received{Bytes: 100, Packets: 1, Jitter: new(ms), DelayVariation: &stats.Distribution{Max: ms}}}
	status := func(reached extension.Milestones) []byte {
		report := measure.Report{Sending: sending, Receiving: got, Path: &stats.Path{Busy: new(ms), SendBufferLimited: new(ms)}}
		return (&extension.Status{Reached: reached, Report: report, Marks: []measure.Mark{{Index: 1, Bytes: 100, Packets: 1}}}).Encode()
	}
	report := frame.EncodeBody(frame.ReportBody{Bytes: 100, Packets: 1})
	for _, setup := range []uint8{0, lossy, onDatagrams, atServer, atServer | onDatagrams} {
		inbound := frame.Download >> min(setup&atServer, 1)
		traffic := script{}.with(sendFrame, 0, 0, 0, 0, nil).with(frame.Data, inbound|frame.JSONSummary, 0, 9, 0, nil).with(endSending, 0, 0, 0, 0, nil)
		f.Add(setup|uploads|downloads, []byte(traffic.with(frame.End, 0, 1, 9, 0, status(3)).with(endCounting, 0, 0, 0, 0, nil).with(frame.Report, 0, 2, 9, 0, status(31))))
		f.Add(setup|uploads|downloads|plainPeer, []byte(traffic.with(frame.End, inbound, 1, 9, 100, nil).with(endCounting, 0, 0, 0, 0, nil).
			with(frame.Report, frame.Upload|frame.ReceiverReport, 1, 9, 0, report).with(frame.Report, frame.SenderReport, 1, 9, 0, report)))
		f.Add(setup|ofProbes, []byte(script{}.with(frame.Probe, 0, 70, 0, 1, make([]byte, 40)).with(frame.Echo, 0, 0, 0, 0, make([]byte, 40)).
			with(frame.Move, 0, 0, 0, 0, make([]byte, 16)).with(frame.Answer, 0, 0, 9, 0, nil).with(frame.Error, 0, 1, 9, 0, status(1))))
	}
	f.Fuzz(func(t *testing.T, setup uint8, steps []byte) {
		r, server := connect(t, setup)
		role := measure.Role(min(setup&atServer, 1))
		if role == measure.Server {
			r = server
		} else {
			r.accept()
			r.handle(control.Event{Kind: control.Start})
		}
		a, sent, arrived, began := r.machine.Agreement(), &r.traffic.Sent, &r.traffic.Received, r.now
		sends, receives := a.Spec.Carries(role.Outbound()), a.Spec.Carries(role.Inbound())
		r.traffic.Counted, r.report.Sending, r.report.Receiving = !receives, sent, new(measure.Receiving)
		var mark measure.Mark
		script(steps).play(r, a.Spec, func(h frame.Header, whole []byte) {
			var data flow.Frame
			switch _, _ = a.Framing.Parse(whole, &data); {
			case h.Type == sendFrame && sends && !r.traffic.SentAll:
				sent.Packets, sent.Bytes = sent.Packets+1, sent.Bytes+100
			case h.Type == endSending:
				r.traffic.SentAll = true
			case h.Type == endCounting && arrived.SawEnd:
				r.traffic.Counted = true
			case h.Type == frame.Data && receives && !r.traffic.Counted && r.state.Phase < control.Closing:
				arrived.Packets, arrived.Bytes, arrived.Frame, r.traffic.HasData = arrived.Packets+1, arrived.Bytes+100, arrived.Frame+1, true
			default:
				r.traffic.HeardAt = r.now
				actions := r.receive(whole)
				arrived.SawEnd = arrived.SawEnd || actions.PeerEnded != nil
				for _, next := range actions.Marks {
					if next.Index <= mark.Index || next.Bytes < mark.Bytes || next.Bytes > sent.Bytes || next.Packets+next.Lost > sent.Packets {
						t.Fatalf("the mark %+v followed %+v, with %+v sent", next, mark, sent)
					}
					mark = next
				}
			}
			r.handle(control.Event{Kind: control.Tick})
			r.checkPeer(2*(r.now.Sub(began)+time.Second)+11*ms, mark)
		})
		r.closes()
	})
}

func (r *rig) checkPeer(longest time.Duration, mark measure.Mark) {
	peer, _ := r.machine.Peer()
	spec, own, succeeded := r.machine.Agreement().Spec, r.traffic, r.state.Phase >= control.Closing && r.state.Err == nil
	spans := func(s measure.Span) bool {
		return s.To >= s.From && s.To-s.From <= longest && (s.To+s.Offset).Abs() <= longest
	}
	if s := peer.Sending; s != nil && (s.Packets > s.Bytes || s.Bytes > 100*s.Packets || !spans(s.Span) || max(s.Paused, s.Forgiven) > longest ||
		succeeded && (s.Packets < own.Received.Packets || s.Bytes < own.Received.Bytes)) {
		r.Fatalf("it believes that %+v were sent, and has %+v", s, own)
	}
	g := peer.Receiving
	if g != nil && (g.Valid+g.ValidationErrors > g.Packets || g.OutOfOrder > g.Packets || g.Lost > own.Sent.Packets || !spans(g.Span) || g.Jitter != nil && *g.Jitter > longest) {
		r.Fatalf("it believes that %+v arrived, and has %+v", g, own)
	}
	if g != nil && (!spec.Plain || !spec.Lossy) && (g.Bytes > own.Sent.Bytes || g.Bytes < mark.Bytes || succeeded && !spec.Plain && g.Packets+g.Lost != own.Sent.Packets) {
		r.Fatalf("it believes that %+v arrived after %+v, and has %+v", g, mark, own)
	}
}

// Only the client's own signature of the very nonce proves an address.
func FuzzMoveAnswer(f *testing.F) {
	nonce := []byte("sixteen bytes...")
	client, server := connect(f, onDatagrams)
	client.accept()
	client.receive(server.machine.MoveChallenge(nonce))
	proof, _ := extension.Open(client.last())
	// The key is new in each process, so the input says how to alter the true answer.
	f.Add([]byte{}, uint8(0), false)
	f.Add(append(make([]byte, 70), 1), uint8(0), true)
	f.Add([]byte{}, uint8(9), true)
	f.Add([]byte{1}, uint8(0), false)
	f.Fuzz(func(t *testing.T, flips []byte, cut uint8, reseal bool) {
		answer := append(slices.Clone(client.last()), make([]byte, max(len(flips)-len(client.last()), 0))...)
		for i, flip := range flips {
			answer[i] ^= flip
		}
		var h frame.Header
		if answer = answer[:max(len(answer)-int(cut), 0)]; reseal && h.Decode(answer) == nil {
			answer = extension.AppendSealed(nil, h, answer[frame.HeaderSize:max(len(answer)-extension.ChecksumSize, frame.HeaderSize)])
		}
		genuine := server.machine.MoveAnswer(answer, nonce)
		proves := genuine != nil && genuine()
		if proves && !bytes.HasPrefix(answer[frame.HeaderSize:], proof) || !proves && bytes.Equal(answer, client.last()) {
			t.Errorf("%x proves: %t", answer, proves)
		}
	})
}
