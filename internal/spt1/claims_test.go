package spt1_test

import (
	"testing"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// afterASecond returns a client that has sent ten frames of 100 bytes, and got eight.
func afterASecond(t *testing.T, setup uint8) *rig {
	r, _ := connect(t, setup|uploads|downloads|verified)
	r.accept()
	r.handle(control.Event{Kind: control.Start})
	r.now = r.now.Add(time.Second)
	r.traffic.Sent, r.traffic.SentAll = measure.Sending{Packets: 10, Bytes: 1000}, true
	r.traffic.Received, r.report.Sending = measure.Progress{Packets: 8, Bytes: 800, Frame: 9}, &r.traffic.Sent
	return r
}

// tell gives such a client a true status, after change.
func (r *rig) tell(serial uint64, change func(*extension.Status)) control.Actions {
	s := extension.Status{Reached: extension.Started | extension.Ended | extension.SawEnd, Marks: []measure.Mark{{Index: int64(serial), Bytes: 900, Packets: 9}}}
	s.Sending = &measure.Sending{Packets: 10, Bytes: 1000, Span: measure.Span{From: ms, To: time.Second}}
	s.Receiving = &measure.Receiving{Received: stats.Received{Packets: 9, Bytes: 900, Lost: 1, Valid: 9}, Heard: 900}
	change(&s)
	return r.receive(extension.AppendSealed(nil, frame.Header{Type: frame.Progress, Flags: frame.UDPMode, Stream: 1, Sequence: serial, Time: 1e6, Aux2: 7}, s.Encode()))
}

func TestEachImpossibleCountIsAProtocolError(t *testing.T) {
	type status = extension.Status
	for name, c := range map[string]struct {
		follows bool // a true status
		lie     func(*status)
	}{
		"the truth":                   {true, func(s *status) { s.Reached |= extension.Reported }},
		"sent more than the rate":     {false, func(s *status) { s.Sending.Packets, s.Sending.Bytes = 101, 10_100 }},
		"sent too large a frame":      {false, func(s *status) { s.Reached, s.Sending.Bytes = extension.Started, 1001 }},
		"sent fewer than arrived":     {false, func(s *status) { s.Sending.Packets, s.Sending.Bytes = 7, 700 }},
		"sent fewer than it numbered": {false, func(s *status) { s.Sending.Packets, s.Sending.Bytes = 8, 800 }},
		"sent more after its end":     {true, func(s *status) { s.Sending.Packets++ }},
		"sent it does not say what":   {true, func(s *status) { s.Reached, s.Sending = extension.Started, nil }},
		"reported before it ended":    {false, func(s *status) { s.Reached = extension.Reported }},
		"got too large a frame":       {false, func(s *status) { s.Receiving.Bytes++ }},
		"lost more than was sent":     {false, func(s *status) { s.Receiving.Lost++ }},
		"left a frame unaccounted":    {false, func(s *status) { s.Reached, s.Receiving.Lost = s.Reached|extension.Reported, 0 }},
		"checked more than it got":    {false, func(s *status) { s.Receiving.ValidationErrors++ }},
		"reordered more than it got":  {false, func(s *status) { s.Receiving.OutOfOrder = 10 }},
		"repeats without end":         {false, func(s *status) { s.Receiving.Duplicates = 1 << 60 }},
		"probes without end":          {false, func(s *status) { s.Probes[measure.Loaded] = 1 << 60 }},
		"heard less than before":      {true, func(s *status) { s.Receiving.Heard-- }},
		"damage past a frame":         {false, func(s *status) { s.Receiving.Damage = &measure.Damage{Offset: 100} }},
		"damage past the test":        {false, func(s *status) { s.Receiving.Damage = &measure.Damage{Sequence: 11} }},
		"a mark ahead of its report":  {false, func(s *status) { s.Marks[0].Packets++ }},
	} {
		r := afterASecond(t, onDatagrams)
		if c.follows {
			r.tell(1, func(*status) {})
		}
		if err := r.tell(2, c.lie).Err; name == "the truth" && err != nil || name != "the truth" && measure.CodeOf(err) != measure.ProtocolError {
			t.Errorf("%s: %v", name, err)
		}
	}
	r := afterASecond(t, onDatagrams)
	r.tell(2, func(s *status) { s.Reached = extension.Started })
	if err := r.tell(1, func(*status) {}).Err; measure.CodeOf(err) != measure.ProtocolError {
		t.Errorf("an end before its latest status: %v", err)
	}
}

func TestAnUnpacedPeersClaimIsBounded(t *testing.T) {
	for _, c := range []struct {
		limit, frames int64 // the limit is on both streams' bytes
		lie           bool
	}{{2000, 10, false}, {2000, 11, true}, {0, 1 << 30, false}, {0, 1 << 40, true}} {
		r := afterASecond(t, onDatagrams)
		r.machine.Agreement().Spec.Rate, r.machine.Agreement().Spec.Bytes = 0, c.limit
		if err := r.tell(1, func(s *extension.Status) { s.Sending.Packets, s.Sending.Bytes = c.frames, 100*c.frames }).Err; (err != nil) != c.lie {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestKeepalivesDoNotHoldAProbeLineThatHasEnded(t *testing.T) {
	r, _ := connect(t, ofProbes)
	r.accept()
	r.traffic.SentAll, r.traffic.Counted = true, true
	began := r.now
	for r.handle(control.Event{Kind: control.Start}); r.state.Err == nil && r.now.Sub(began) < time.Hour; r.handle(control.Event{Kind: control.Tick}) {
		r.now = r.now.Add(time.Second)
		r.traffic.HeardAt = r.now
	}
	if waited := r.now.Sub(began); measure.CodeOf(r.state.Err) != measure.TimedOut || waited != 90*time.Second {
		t.Errorf("after %v: %v", waited, r.state.Err)
	}
}

func TestAPeerWhoseClockRanOnIsNoLiar(t *testing.T) {
	r := afterASecond(t, onDatagrams)
	err := r.tell(1, func(s *extension.Status) {
		s.Sending.From, s.Stalled, s.Receiving.Jitter, s.Marks[0].Jitter = -time.Hour, time.Hour, new(time.Hour), new(time.Hour)
	}).Err
	if peer, _ := r.machine.Peer(); err != nil || peer.Sending.To-peer.Sending.From > 4*time.Second || peer.Stalled != 0 || peer.Receiving.Jitter != nil {
		t.Errorf("%+v, %v", peer, err)
	}
}

func TestWaterWallsOwnCountsAreBelieved(t *testing.T) {
	for name, c := range map[string]struct {
		report frame.ReportBody
		setup  uint8
		lie    bool
	}{
		"every frame twice, and reordered": {frame.ReportBody{Packets: 20, Bytes: 2000, Valid: 20, Lost: 9, Duplicates: 19, OutOfOrder: 20}, onDatagrams, false},
		"a damaged sequence number":        {frame.ReportBody{Packets: 10, Bytes: 1000, Valid: 9, ValidationErrors: 1, Lost: 1 << 63, Duplicates: 4, OutOfOrder: 5}, 0, false},
		"more frames, and no repeats":      {frame.ReportBody{Packets: 11, Bytes: 1000}, onDatagrams, true},
	} {
		r := afterASecond(t, plainPeer|c.setup)
		mode := map[uint8]frame.Flags{0: frame.TCPMode, onDatagrams: frame.UDPMode}[c.setup]
		err := r.receive(frame.Header{Type: frame.Report, Flags: mode | frame.Upload | frame.ReceiverReport, Stream: 1}.Frame(frame.EncodeBody(c.report))).Err
		if peer, _ := r.machine.Peer(); (err != nil) != c.lie || err == nil && peer.Receiving.Lost > 10 {
			t.Errorf("%s: %+v, %v", name, peer.Receiving, err)
		}
	}
}
