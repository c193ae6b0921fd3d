package speedtest

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/engine"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/stats"
)

// A lineRecord is all that one end knows of one line.
type lineRecord struct {
	id       int
	atServer bool
	params   *engine.Params  // nil if the line was never greeted
	account  *engine.Account // nil if it never opened
	err      error

	dial, firstReply *time.Duration
}

// A leg is one direction of one line. Either account is nil if it is unknown.
type leg struct {
	sent                         *extension.Sending
	received                     *extension.Receiving
	senderSource, receiverSource stats.Source
	path                         *stats.Path
	// whole is set if both accounts cover the whole transfer.
	whole bool
}

// ends returns the client's status and the server's, and whose count each is.
func (r *lineRecord) ends() (client, server *extension.Status, clientSource, serverSource stats.Source) {
	if r.account == nil {
		return new(extension.Status), new(extension.Status), "", ""
	}
	peer := stats.PlainPeer
	if r.params.Has(frame.Extended) {
		peer = stats.Peer
	}
	if r.atServer {
		return &r.account.Peer, &r.account.Local, peer, stats.Local
	}
	return &r.account.Local, &r.account.Peer, stats.Local, peer
}

func (r *lineRecord) leg(direction Direction) leg {
	sender, receiver, senderSource, receiverSource := r.ends()
	if direction == Download {
		sender, receiver, senderSource, receiverSource = receiver, sender, receiverSource, senderSource
	}
	return leg{
		sent: sender.Sending, received: receiver.Receiving, path: sender.Path,
		senderSource: senderSource, receiverSource: receiverSource,
		whole: sender.Reached&extension.Ended != 0 && receiver.Reached&(extension.SawEnd|extension.Reported) != 0,
	}
}

// measure fills in the figures of the lines, and their totals.
func (r *Result) measure(records []lineRecord) {
	r.Schema, r.Start = Schema, r.Start.Round(0)
	flows := func(records ...lineRecord) (upload, download *Flow) {
		if d := r.Settings.Direction; d == Upload || d == Bidirectional {
			upload = newFlow(Upload, r.Settings.Rate, records)
		}
		if d := r.Settings.Direction; d == Download || d == Bidirectional {
			download = newFlow(Download, r.Settings.Rate, records)
		}
		return upload, download
	}
	r.Upload, r.Download = flows(records...)
	for _, record := range records {
		stream := Stream{ID: record.id, Dial: record.dial, FirstReply: record.firstReply}
		if record.account != nil {
			stream.Upload, stream.Download = flows(record)
			if record.params.Has(frame.Extended) {
				r.TestID = testIDText(record.params.TestID)
			} else {
				r.PlainPeer = true
			}
			if !record.atServer || !r.PlainPeer {
				stream.RTT = new(record.params.RTT)
			}
		}
		r.Streams = append(r.Streams, stream)
		client, server, _, _ := record.ends()
		r.ClientCPU, r.ServerCPU = mostCores(r.ClientCPU, client.CPU), mostCores(r.ServerCPU, server.CPU)
		r.OneProcess = r.OneProcess || client.Process != 0 && client.Process == server.Process
	}
}

func testIDText(id uint64) string { return fmt.Sprintf("%016x", id) }

func mostCores(cores *float64, thousandths *int64) *float64 {
	if thousandths != nil && (cores == nil || float64(*thousandths)/1000 > *cores) {
		return new(float64(*thousandths) / 1000)
	}
	return cores
}

// A span is the time from the earliest start to the latest end of several.
type span struct {
	from, to time.Duration
	set      bool
}

// include reports whether the span now begins at from.
func (s *span) include(from, to time.Duration) bool {
	if !s.set {
		*s = span{from, to, true}
	}
	s.from, s.to = min(s.from, from), max(s.to, to)
	return s.from == from
}

func (s *span) length() time.Duration { return max(s.to-s.from, 0) }

// newFlow totals one direction of some lines. The rate is not a sum of rates,
// which would flatter streams that ran one after another.
func newFlow(direction Direction, target Rate, records []lineRecord) *Flow {
	var (
		flow              Flow
		sending, arriving span
		delivered         int64
		paths             []*stats.Path
		timing            Timing
		whole             = true
	)
	for i := range records {
		leg := records[i].leg(direction)
		paths, whole = append(paths, leg.path), whole && leg.whole
		if sent := leg.sent; sent != nil {
			addSent(&flow.Sender, sent, leg.senderSource)
			if sent.Packets > 0 {
				sending.include(sent.From, sent.To)
			}
		}
		if leg.received == nil {
			continue
		}
		addReceived(&flow.Receiver, &leg.received.Received, leg.receiverSource, direction == Upload)
		if leg.received.Bytes > 0 && arriving.include(leg.received.From, leg.received.To) {
			timing = leg.timing()
		}
		delivered += leg.delivered()
	}
	flow.Path = mergePaths(paths)
	flow.Sender.Elapsed = sending.length()
	flow.Sender.Rate = stats.RateOf(flow.Sender.Bytes, flow.Sender.Elapsed)
	flow.Elapsed = arriving.length()
	if whole {
		flow.Elapsed = max(flow.Elapsed, flow.Sender.Elapsed)
	} else if flow.Elapsed = partialTime(flow.Elapsed, delivered, target*Rate(len(records))); flow.Elapsed == 0 {
		return &flow
	}
	if flow.Rate = stats.RateOf(delivered, flow.Elapsed); flow.Rate > 0 {
		flow.Timing = timing
	}
	return &flow
}

// minPartial is the least of a test that was cut short that says something of the
// path. Less may be no more than the burst that a shaper lets through.
const minPartial = 100 * time.Millisecond

// partialTime returns the time over which the bytes of a test that was cut short
// arrived, or 0 if it is too little. The sender's account ends at another moment,
// so its schedule stands in for it.
func partialTime(arriving time.Duration, bytes int64, target Rate) time.Duration {
	if arriving < minPartial {
		return 0
	}
	if target == 0 {
		return arriving
	}
	return max(arriving, time.Duration(min(math.Ceil(float64(bytes)*8e9/float64(target)), math.MaxInt64/2)))
}

func (l *leg) timing() Timing {
	switch {
	case l.receiverSource == stats.PlainPeer:
		return TimedByRoundTrip
	case l.received.FromFirstWrite:
		return TimedFromFirstWrite
	}
	return TimedByArrivals
}

// delivered returns the bytes that count towards a rate. A plain server's include
// duplicates, though they cannot stand for more than was sent.
func (l *leg) delivered() int64 {
	if l.receiverSource == stats.PlainPeer && l.sent != nil {
		return min(l.received.Bytes, l.sent.Bytes)
	}
	return l.received.Bytes
}

func addSent(total *stats.Sent, s *extension.Sending, source stats.Source) {
	total.Source = source
	total.Bytes += s.Bytes
	total.Packets += s.Packets
	total.LocalDrops += s.LocalDrops
	total.Forgiven = max(total.Forgiven, s.Forgiven)
}

// addReceived adds a stream's counters. At a server the streams share a socket,
// and each has seen all of its drops.
func addReceived(total, r *stats.Received, source stats.Source, atServer bool) {
	total.Source = source
	total.Bytes += r.Bytes
	total.Packets += r.Packets
	total.Valid += r.Valid
	total.Lost += r.Lost
	total.Duplicates += r.Duplicates
	total.OutOfOrder += r.OutOfOrder
	total.ValidationErrors += r.ValidationErrors
	total.Stray += r.Stray
	if r.Jitter != nil && (total.Jitter == nil || *r.Jitter > *total.Jitter) {
		total.Jitter = r.Jitter
	}
	if r.DelayVariation != nil && (total.DelayVariation == nil || r.DelayVariation.P99 > total.DelayVariation.P99) {
		total.DelayVariation = r.DelayVariation
	}
	if atServer && total.LocalDrops != nil && r.LocalDrops != nil {
		total.LocalDrops = new(max(*total.LocalDrops, *r.LocalDrops))
	} else {
		total.LocalDrops = addKnown(total.LocalDrops, r.LocalDrops)
	}
}

func addKnown[T int64 | time.Duration](a, b *T) *T {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(*a + *b)
}

// mergePaths totals the paths that are not nil, or returns nil.
func mergePaths(paths []*stats.Path) *stats.Path {
	var total *stats.Path
	var n time.Duration
	for _, p := range paths {
		if p == nil {
			continue
		}
		if n++; total == nil {
			total = &stats.Path{Protocol: printable(p.Protocol), Congestion: printable(p.Congestion), MinRTT: p.MinRTT}
		}
		total.Retransmits += p.Retransmits
		total.Segments += p.Segments
		total.RTT += p.RTT
		total.MinRTT = min(total.MinRTT, p.MinRTT)
		if p.Protocol == "tcp" {
			total.Window += p.Window
		} else {
			total.Window = max(total.Window, p.Window) // streams may share one connection
		}
		total.Busy = addKnown(total.Busy, p.Busy)
		total.ReceiveWindowLimited = addKnown(total.ReceiveWindowLimited, p.ReceiveWindowLimited)
		total.SendBufferLimited = addKnown(total.SendBufferLimited, p.SendBufferLimited)
	}
	if total != nil {
		total.RTT /= n
	}
	return total
}
