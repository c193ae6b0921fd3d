package speedtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/stats"
)

// A Finding names a likely cause of a poor figure, or a reason to doubt a good one.
type Finding struct {
	// Code is stable, for programs. It is one of the Finding constants.
	Code string `json:"code"`
	// Direction is empty if the finding concerns the whole test.
	Direction Direction `json:"direction,omitempty"`
	// Message is a sentence for people.
	Message string `json:"message"`
}

// The codes of a [Finding]. docs/figures.md gives the evidence for each.
const (
	FindingLocalDrops      = "local_drops"
	FindingSenderShort     = "sender_short"
	FindingReceiveWindow   = "receive_window"
	FindingSendBuffer      = "send_buffer"
	FindingOverMTU         = "over_mtu"
	FindingFastPathOff     = "fast_path_off"
	FindingCPUBound        = "cpu_bound"
	FindingStalled         = "stalled"
	FindingOtherTests      = "other_tests"
	FindingBufferbloat     = "bufferbloat"
	FindingProbesHeld      = "probes_held"
	FindingQueueNotFilled  = "queue_not_filled"
	FindingPlainPeer       = "plain_peer"
	FindingIPerf3Peer      = "iperf3_peer"
	FindingOutage          = "outage"
	FindingLoadPaused      = "load_paused"
	FindingClientMoved     = "client_moved"
	FindingServerBuffers   = "server_buffers"
	FindingNotIdle         = "not_idle"
	FindingFailedExchanges = "failed_exchanges"
)

// The evidence that a finding needs.
const (
	// shortShare is the part of its target below which a sender fell short. The
	// pacer keeps within half a percent.
	shortShare = 0.98
	// limitedShare is the part of its busy time for which a limit held a sender.
	limitedShare = 0.5
	// busyShare is the part of a core from which a goroutine has no time to spare.
	busyShare = 0.9
	// overloadLoss shows that a sender offered more than could be carried.
	overloadLoss = 0.05
	// longStall is beyond the waits that a busy scheduler or a CPU quota imposes.
	longStall = 250 * time.Millisecond
	// An outage is a stall of minOutage or more, which is beyond TCP's first timeout, and
	// outageGaps times the mean time between one stream's frames.
	minOutage  = 500 * time.Millisecond
	outageGaps = 10
	// segment is about how much of an unpaced stream arrives at once.
	segment = 1400
	// othersShare is the part of a test's traffic from which others' could move its rate.
	othersShare = 0.01
	// localHop is a round trip below which a first hop may not have left the site.
	localHop = time.Millisecond
)

func (r *Result) addFinding(code string, direction Direction, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{Code: code, Direction: direction, Message: fmt.Sprintf(format, args...)})
}

// explain adds the findings that the lines of a measured result give evidence for.
func (r *Result) explain(records []measure.Line) {
	flatOut := r.Settings.Rate == 0 && r.Settings.PerSecond == 0 || r.exchangesFellShort()
	for direction, flow := range r.Flows {
		f := flowEvidence{r, flow, records, direction}
		f.outage()
		f.drops()
		f.size()
		f.windows()
		flatOut = f.shortfall() || flatOut
	}
	client, server := endEvidence{name: "client", sends: r.Upload, receives: r.Download}, endEvidence{name: "server", sends: r.Download, receives: r.Upload}
	for i := range records {
		atClient, atServer := records[i].Ends()
		client.add(atClient)
		server.add(atServer)
	}
	for _, end := range []*endEvidence{&client, &server} {
		if end.fallback != "" {
			r.addFinding(FindingFastPathOff, "", "The %s had to give up a fast path, so it used more CPU: %s.", end.name, inert.Text(end.fallback))
		}
		// The kernel's arrival times are true however late they are read.
		if end.stalled >= longStall && (end.sends != nil || !end.stamped) {
			r.addFinding(FindingStalled, "", "The %s's process was stopped, or short of CPU, for %v, so the intervals around that time are not the path's.",
				end.name, end.stalled.Round(100*time.Millisecond))
		}
	}
	if flatOut {
		r.explainCPU(&client, &server)
		r.explainBudget(&server)
	}
	r.explainOthers(server.otherTraffic, len(records))
	r.explainMoves()
}

// explainBudget is for buffers that were held back. Small ones limit the window, and at high
// rates cost CPU.
func (r *Result) explainBudget(server *endEvidence) {
	limited := slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Code == FindingReceiveWindow || f.Code == FindingSendBuffer })
	remedy := "Raise"
	if server.otherTraffic > 0 && r.Settings.Streams <= admit.FewStreams {
		remedy = "Wait for the other tests on it to end, or raise"
	} else if r.Settings.Streams > 1 {
		remedy = "Use fewer streams, or raise"
	}
	if server.buffersHeld && (limited || r.ServerCPU != nil && *r.ServerCPU >= limitedShare) {
		r.addFinding(FindingServerBuffers, "", "The server kept its socket buffers small, to stay within its limit on them, and that may have lowered the rate. "+
			"%s its --max-socket-buffers.", remedy)
	}
}

func (r *Result) explainMoves() {
	moves := 0
	for _, stream := range r.Streams {
		moves = max(moves, stream.Moves)
	}
	if moves > 0 {
		r.addFinding(FindingClientMoved, "", "The client's port or address changed %s, as behind a NAT, and the server followed it. "+
			"What was sent to the old one meanwhile may be lost.", map[bool]string{true: "once", false: fmt.Sprint(moves, " times")}[moves == 1])
	}
}

// endEvidence is the worst that the lines of a test saw at one end.
type endEvidence struct {
	name            string
	sends, receives *Flow // nil if it does not

	fallback     string
	stalled      time.Duration
	stamped      bool
	buffersHeld  bool
	cpuLimit     int64
	otherTraffic int64
}

func (e *endEvidence) add(s *measure.Report) {
	e.fallback, e.stalled = cmp.Or(e.fallback, s.Fallback), max(e.stalled, s.Stalled)
	e.cpuLimit, e.otherTraffic = max(e.cpuLimit, s.CPULimit), max(e.otherTraffic, s.OtherTraffic)
	e.buffersHeld = e.buffersHeld || s.BuffersHeld
	e.stamped = e.stamped || s.Receiving != nil && s.Receiving.Stamped
}

// onlyOverloads reports whether all that the end did was to send more than arrived,
// in which case more CPU would have carried no more. Under a quota of less than a
// core it sends in bursts, and the path idles between them.
func (e *endEvidence) onlyOverloads() bool {
	if e.sends == nil || e.receives != nil || e.cpuLimit > 0 && e.cpuLimit < 1000 {
		return false
	}
	loss, _ := e.sends.Receiver.Loss()
	return loss >= overloadLoss
}

func (r *Result) explainCPU(client, server *endEvidence) {
	var busy []string
	check := func(whose string, used *float64, end *endEvidence) {
		usable, allowed := float64(r.Settings.Streams), ""
		if r.Settings.Direction == Bidirectional {
			usable *= 2
		}
		if r.OneProcess {
			usable *= 2
		}
		if limit := float64(end.cpuLimit) / 1000; limit > 0 && limit <= usable {
			usable, allowed = limit, fmt.Sprintf(" of the %g that it may use", limit)
		}
		if used != nil && *used >= busyShare*usable && !end.onlyOverloads() {
			busy = append(busy, fmt.Sprintf("%s kept %.2f cores busy%s", whose, *used, allowed))
		}
	}
	if r.OneProcess {
		check("the process that runs both ends", r.ClientCPU, &endEvidence{cpuLimit: client.cpuLimit})
	} else {
		check("the client's process", r.ClientCPU, client)
		check("the server's process", r.ServerCPU, server)
	}
	if busy != nil {
		r.addFinding(FindingCPUBound, "", "The processor, not the path, may be the limit: %s.", strings.Join(busy, ", and "))
	}
}

// explainOthers compares other tests' payload with that of this one, of which the
// result covers so many lines.
func (r *Result) explainOthers(others int64, lines int) {
	var own float64
	for _, flow := range r.Flows {
		own += float64(max(flow.Receiver.Bytes, flow.Sender.Bytes)) * float64(r.Settings.Streams) / float64(lines)
	}
	if e := r.Exchanges; e != nil {
		own = float64(e.Count) * float64(r.Settings.PayloadSize+r.Settings.ReplySize)
	}
	if others > 0 && own > 0 && float64(others) >= othersShare*own {
		r.addFinding(FindingOtherTests, "", "Other tests ran on the server at the same time, with %.0f%% of its traffic. "+
			"If they share a link with this one, it got only a part of that link.", 100*float64(others)/(float64(others)+own))
	}
}

// exchangesFellShort reports whether paced exchanges were answered more slowly than they fell due.
func (r *Result) exchangesFellShort() bool {
	e, target := r.Exchanges, r.Settings.PerSecond*float64(r.Settings.Streams)
	if e == nil || e.RTT == nil || target == 0 {
		return false
	}
	// A backlog delays most of them, and one late reply at the end does not.
	scheduled := float64(e.Count+e.Failed) / target
	return scheduled < shortShare*e.Elapsed.Seconds() && (e.RTT.P90-e.RTT.Min).Seconds() >= (e.Elapsed.Seconds()-scheduled)/4
}

// explainExchanges is for a client, given its lines and the first known cause of a failure.
func (r *Result) explainExchanges(records []measure.Line, cause error) {
	e, drops, stalled := r.Exchanges, int64(0), time.Duration(0)
	for i := range records {
		drops, stalled = max(drops, records[i].Peer.ProbeDrops), max(stalled, records[i].Local.Stalled, records[i].Peer.Stalled)
	}
	if e.Count == 0 {
		return
	}
	if e.Failed > 0 && cause != nil {
		r.addFinding(FindingFailedExchanges, "", "%d exchanges failed. The first that gave a cause: %s.", e.Failed, inert.Text(cause.Error()))
	}
	if e.Failed > 0 && drops > 0 {
		r.addFinding(FindingLocalDrops, "", "The server's own socket or queue overflowed %d times, so some or all of the %d failed exchanges are not the path's doing.", drops, e.Failed)
	}
	if r.exchangesFellShort() {
		r.addFinding(FindingSenderShort, "", "The exchanges fell behind their schedule, so their latency includes the wait for earlier ones: "+
			"the path, or an end's CPU, does not carry so many.")
	}
	usual := outageGaps * (e.Elapsed - e.LongestStall.Length) / time.Duration(e.Count)
	if stall := e.LongestStall; stall.Length >= max(minOutage+2*e.RTT.Min, usual) && stalled+longStall < stall.Length {
		r.addFinding(FindingOutage, "", "No reply came for %.1f s, from %.1f s into the test.", stall.Length.Seconds(), stall.Start.Seconds())
	}
}

// explainPlainServer is for a client that offered the extension in vain.
func (r *Result) explainPlainServer() {
	if r.Upload != nil {
		r.addFinding(FindingPlainPeer, Upload, "The server speaks plain SPT1: the upload's counters are its own, and its intervals show what was sent.")
	}
	for direction := range r.Flows {
		if !r.Settings.Zeros && (direction == Download || r.Settings.Verify) {
			r.addFinding(FindingPlainPeer, direction, "The server speaks plain SPT1, whose payload compresses: through a path that compresses, the %s reads high.", direction)
		}
	}
}

// explainIPerf3Server is for a client.
func (r *Result) explainIPerf3Server(doubts iperf.Doubts) {
	if r.Upload != nil && r.Upload.Receiver.Source != "" {
		r.addFinding(FindingIPerf3Peer, Upload, "The server speaks iperf3: the upload's counters are its own, and its intervals show what was sent.")
	}
	if r.Upload != nil && doubts.Uncounted > r.Upload.Receiver.Bytes/20 {
		r.addFinding(FindingIPerf3Peer, Upload, "The server seems to count only whole blocks, so up to %d bytes more may have arrived. A smaller payload size, or a longer test, reads truer.", doubts.Uncounted)
	}
	if doubts.LossCoversWarmup {
		r.addFinding(FindingIPerf3Peer, Upload, "This server does not say what was lost in the warm-up. The share lost is that of the whole run, and the count is scaled from it.")
	}
	if r.Download != nil && r.Download.Receiver.Bytes > 0 && !r.Settings.Zeros {
		r.addFinding(FindingIPerf3Peer, Download, "A stock iperf3 server sends one block again and again: through a path that compresses, the download reads high.")
	}
}

// headerSize is what a datagram holds beside its payload.
func (r *Result) headerSize() int {
	if r.Protocol == iperf.Name {
		return 0
	}
	return frame.HeaderSize
}

// flowEvidence makes the findings of one direction.
type flowEvidence struct {
	result    *Result
	flow      *Flow
	records   []measure.Line
	direction Direction
}

func (f *flowEvidence) add(code, format string, args ...any) {
	f.result.addFinding(code, f.direction, format, args...)
}

func (f *flowEvidence) outage() {
	stall, frames := f.flow.LongestStall, max(max(f.flow.Sender.Packets, f.flow.Receiver.Packets)/int64(len(f.records)), 1)
	if silence := unheardFor(f.records); silence > 0 && f.flow.Receiver.Source == stats.Peer {
		f.add(FindingOutage, "Nothing came from the other end for the last %.1f s, so what it received is known only until then.%s", silence.Seconds(), f.troubles())
	}
	var rtt time.Duration
	if spec := f.records[0].Spec; spec != nil && !f.result.Settings.CountsLoss() {
		if rtt = spec.RTT; spec.Rate == 0 { // a window of data may come once in each
			frames = max(frames, f.flow.Receiver.Bytes/segment/int64(len(f.records)))
		}
	}
	// The finding stalled names a stall that is an end's own.
	own := func(l measure.Line) bool {
		sender, receiver := l.Ends()
		if f.direction == Download {
			sender, receiver = receiver, sender
		}
		return sender.Stalled+longStall >= stall.Length || receiver.Stalled+longStall >= stall.Length && receiver.Receiving != nil && !receiver.Receiving.Stamped
	}
	if stall != nil && !slices.ContainsFunc(f.records, own) && stall.Length >= max(minOutage+2*rtt, outageGaps*(f.flow.Elapsed-stall.Length)/time.Duration(frames)) {
		f.add(FindingOutage, "Nothing arrived for %.1f s, from %.1f s into the test.%s%s", stall.Length.Seconds(), stall.Start.Seconds(), f.uncountedLoss(), f.troubles())
	}
	if paused := f.flow.Sender.Paused; paused >= longStall {
		f.add(FindingLoadPaused, "The sender could not reach the other end, or heard nothing from it, and sent only a trickle for %.1f s. "+
			"What it held back lowers the rate, and is not counted as lost.", paused.Seconds())
	}
}

// uncountedLoss is for datagrams whose sender never gave its final count.
func (f *flowEvidence) uncountedLoss() string {
	if !f.result.Settings.CountsLoss() || !slices.ContainsFunc(f.records, func(l measure.Line) bool { return !l.Leg(f.direction.set()).Whole }) {
		return ""
	}
	return " The loss leaves out whatever was sent after the last datagram to arrive."
}

// troubles quotes the errors that either end's lines outlasted.
func (f *flowEvidence) troubles() (text string) {
	var atClient, atServer string
	for i := range f.records {
		client, server := f.records[i].Ends()
		atClient, atServer = cmp.Or(atClient, client.Trouble), cmp.Or(atServer, server.Trouble)
	}
	if atClient != "" {
		text = fmt.Sprintf(" The client had the error %q.", atClient)
	}
	if atServer != "" {
		text += fmt.Sprintf(" The server had the error %q.", atServer)
	}
	return text
}

func (f *flowEvidence) drops() {
	if r := &f.flow.Receiver; r.Lost > 0 && r.LocalDrops != nil && *r.LocalDrops > 0 {
		f.add(FindingLocalDrops, "The receiver's own socket or queue overflowed %d times, so some or all of the %d lost datagrams are not the path's doing. "+
			"A larger socket buffer or a lower rate helps.", *r.LocalDrops, r.Lost)
	}
	if dropped := f.flow.Sender.LocalDrops; dropped > 0 {
		f.add(FindingLocalDrops, "The sender's own kernel had no room for %d datagrams, which count as lost.", dropped)
	}
}

func (f *flowEvidence) size() {
	header := f.result.headerSize()
	size, refused := header+f.result.Settings.PayloadSize, false
	limit := size
	lower := func(maxDatagram int) {
		if maxDatagram > header {
			limit = min(limit, maxDatagram)
		}
	}
	for i := range f.records {
		leg := f.records[i].Leg(f.direction.set())
		if leg.Sent != nil {
			lower(leg.Sent.MaxDatagram)
		}
		if leg.Received != nil {
			lower(leg.Received.MaxDatagram)
		}
		refused = refused || errors.As(f.records[i].Err, new(*line.SizeError)) && leg.Sent != nil && f.result.Settings.CountsLoss()
	}
	switch {
	case size > limit && f.flow.Receiver.Bytes > 0: // so packets of that size were seen to pass
		f.add(FindingOverMTU, "Datagrams of %d bytes exceed the %d that the path carries in one packet, and losing any fragment loses one. "+
			"A payload of %d fits.", size, limit, limit-header)
	case size > limit || refused || f.result.likelyTooLarge(f.flow):
		f.add(FindingOverMTU, "Small frames crossed the path and datagrams of %d bytes did not, so they are likely over its MTU.", size)
	}
}

func (f *flowEvidence) windows() {
	path := f.flow.Path
	if path == nil || path.Busy == nil || *path.Busy < f.flow.Elapsed/2 || *path.Busy <= 0 {
		return
	}
	if path.MinRTT >= localHop && path.RTT >= path.MinRTT*3/2 {
		return // the window keeps a queue on the path, so a larger one would carry no more
	}
	limited := func(d *time.Duration) (percent float64, mostly bool) {
		if d == nil {
			return 0, false
		}
		share := float64(*d) / float64(*path.Busy)
		return 100 * share, share >= limitedShare
	}
	// A forwarder closes its window whenever the rest of the path is the slower part.
	if percent, mostly := limited(path.ReceiveWindowLimited); mostly && firstHopIsThePath(&f.records[0], path) {
		f.add(FindingReceiveWindow, "The first hop's receive window held the sender back %.0f%% of the time: "+
			"the other side reads slowly, or its buffer is too small for this round trip.", percent)
	}
	if percent, mostly := limited(path.SendBufferLimited); mostly {
		f.add(FindingSendBuffer, "The sender's socket buffer held it back %.0f%% of the time: it is too small for this round trip.", percent)
	}
}

// shortfall reports whether a paced sender missed its target.
func (f *flowEvidence) shortfall() bool {
	sender, streams := &f.flow.Sender, int64(len(f.records))
	target := f.result.Settings.Rate * Rate(streams)
	// A few frames do not divide evenly among streams, and one late write skews them.
	if sender.Packets < 100*streams && sender.Forgiven == 0 || sender.Rate == 0 || sender.Rate >= shortShare*target || sender.Paused >= longStall {
		return false
	}
	f.add(FindingSenderShort, "The sender offered %v, short of its target of %v: the line held it back, or it lacked CPU.", sender.Rate, target)
	return true
}

// firstHopIsThePath reports whether a sender's connection reaches the other end, as
// their ports show, or else covers most of the way there.
func firstHopIsThePath(l *measure.Line, hop *stats.Path) bool {
	client, server := l.Ends()
	return client.Ports != 0 && client.Ports == server.Ports || l.Spec != nil && hop.MinRTT >= max(localHop, l.Spec.RTT/2)
}
