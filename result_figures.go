package speedtest

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/speedtest/speedtest/internal/inert"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/spt1"
	"github.com/speedtest/speedtest/stats"
)

// measure fills in the figures of the lines, and their totals.
func (r *Result) measure(records []measure.Line) {
	r.Schema, r.Protocol, r.Start = Schema, cmp.Or(r.Protocol, spt1.Name), r.Start.Round(0)
	flows := func(records ...measure.Line) (upload, download *Flow) {
		if r.Settings.Direction.set()&measure.Upload != 0 {
			upload = newFlow(measure.Upload, r.Settings.Rate, records)
		}
		if r.Settings.Direction.set()&measure.Download != 0 {
			download = newFlow(measure.Download, r.Settings.Rate, records)
		}
		return upload, download
	}
	r.Upload, r.Download = flows(records...)
	for direction, flow := range r.Flows {
		if flow.Receiver.Source == stats.Local || unheardFor(records) == 0 {
			flow.LongestStall = longestStall(direction.set(), records)
		}
	}
	for _, record := range records {
		client, server := record.Ends()
		stream := Stream{ID: record.Stream, Dial: record.Dial, FirstReply: record.FirstReply, Moves: int(min(server.Moves, math.MaxInt32))}
		if spec := record.Spec; spec != nil {
			stream.Upload, stream.Download = flows(record)
			r.TestID, r.PlainPeer = cmp.Or(r.TestID, testIDText(spec)), r.PlainPeer || spec.Plain
			if record.Role == measure.Client || !spec.Plain {
				stream.RTT = new(spec.RTT)
			}
		}
		r.Streams = append(r.Streams, stream)
		r.ClientCPU, r.ServerCPU = mostCores(r.ClientCPU, client.CPU), mostCores(r.ServerCPU, server.CPU)
		r.OneProcess = r.OneProcess || client.Process != 0 && client.Process == server.Process
	}
}

func newFeed(d Direction, streams int, period time.Duration, keeps bool, callback func(Direction, stats.Interval)) *measure.Feed {
	return measure.NewFeed(d.set(), streams, period, keeps, func(d measure.Direction, interval stats.Interval) {
		if callback != nil {
			callback(directionOf(d), interval)
		}
	})
}

// closeFeed delivers the last intervals, and gives the flows of a measured result those that were kept.
func (r *Result) closeFeed(feed *measure.Feed) {
	for direction, flow := range r.Flows {
		flow.Intervals = feed.Close(direction.set(), func(offered bool) time.Duration {
			switch {
			case offered && (flow.Timing == "" || flow.Timing == TimedByWindow):
				return flow.Sender.Elapsed
			case flow.Timing == "" && flow.Receiver.Bytes > 0:
				return minPartial
			}
			return flow.Elapsed
		})
	}
	feed.DeliverLast()
}

// unheardFor returns how long the peer had been silent, if every line failed in that silence.
func unheardFor(records []measure.Line) (silence time.Duration) {
	const keepalives = 3 * time.Second
	for i := range records {
		if records[i].Err == nil || records[i].Silence < keepalives {
			return 0
		}
		silence = min(cmp.Or(silence, records[i].Silence), records[i].Silence)
	}
	return silence
}

func longestStall(direction measure.Direction, records []measure.Line) (longest *stats.Stall) {
	for i := range records {
		if got := records[i].Leg(direction).Received; got != nil && got.Stall.Length > cmp.Or(longest, new(stats.Stall)).Length {
			longest = new(got.Stall)
		}
	}
	return longest
}

func testIDText(spec *measure.Spec) string {
	if spec.Plain {
		return ""
	}
	return fmt.Sprintf("%016x", spec.TestID)
}

func mostCores(cores *float64, thousandths *int64) *float64 {
	if thousandths != nil && (cores == nil || float64(*thousandths)/1000 > *cores) {
		return new(float64(*thousandths) / 1000)
	}
	return cores
}

// newFlow totals one direction of some lines. The rate is not a sum of rates,
// which would flatter streams that ran one after another.
func newFlow(direction measure.Direction, target Rate, records []measure.Line) *Flow {
	var (
		flow              Flow
		sending, arriving measure.Cover
		delivered, heard  int64
		paths             []*stats.Path
		timing            Timing
		rtt               time.Duration
		whole             = true
	)
	for i := range records {
		leg := records[i].Leg(direction)
		paths, whole = append(paths, leg.Path), whole && leg.Whole
		if sent := leg.Sent; sent != nil {
			addSent(&flow.Sender, sent, leg.SenderSource)
			if sent.Packets > 0 {
				sending.Include(sent.Span, records[i].Spec.RTT)
			}
		}
		if leg.Received == nil {
			continue
		}
		addReceived(&flow.Receiver, &leg.Received.Received, leg.ReceiverSource, direction == measure.Upload)
		if leg.Received.Bytes > 0 && arriving.Include(leg.Received.Span, records[i].Spec.RTT) {
			timing, rtt = timingOf(&leg, records[i].Spec), records[i].Spec.RTT
		}
		if delivered += deliveredBytes(&leg); records[i].Spec.Warmup > 0 && !records[i].Spec.Lossy {
			heard += leg.Received.Heard
		}
	}
	flow.Path = mergePaths(paths)
	flow.Sender.Elapsed = sending.Length()
	flow.Sender.Rate = stats.RateOf(flow.Sender.Bytes, flow.Sender.Elapsed)
	flow.Elapsed = arriving.Length()
	switch s := &flow.Sender; {
	case whole && timing == TimedByWindow: // the sender's time also covers bytes that were still on their way
	case whole && heard > delivered:
		// Behind a deep buffer, the sender spent some of its time waiting for the warm-up to cross.
		least := time.Duration(float64(s.Elapsed) * float64(delivered) / float64(heard))
		flow.Elapsed = max(flow.Elapsed, least, min(scheduledTime(delivered, target*Rate(len(records))), s.Elapsed))
	case whole:
		flow.Elapsed = max(flow.Elapsed, s.Elapsed)
	default:
		if flow.Elapsed = partialTime(flow.Elapsed, rtt, delivered, target*Rate(len(records))); flow.Elapsed == 0 {
			return &flow
		}
		if s.Source == stats.Local && s.Bytes > 0 {
			// Whatever the peer says, they came no faster than they were sent.
			flow.Elapsed = max(flow.Elapsed, time.Duration(min(float64(s.Elapsed-s.Paused)*float64(delivered)/float64(s.Bytes), math.MaxInt64/2)))
		}
	}
	if flow.Rate = stats.RateOf(delivered, flow.Elapsed); flow.Rate > 0 {
		flow.Timing = timing
	}
	return &flow
}

// answeredOn totals a server's exchanges.
func answeredOn(records []measure.Line) *stats.Exchanges {
	var e stats.Exchanges
	var answering measure.Cover
	for i := range records {
		a := &records[i].Local.Answers
		if e.Count, e.Failed = e.Count+a.Count, e.Failed+a.Dropped; a.Count > 0 {
			answering.Include(a.Span, 0)
		}
	}
	if span := answering.Length(); span > 0 && e.Count > 1 { // which has one gap fewer
		e.PerSecond = float64(e.Count-1) / span.Seconds()
		e.Elapsed = span + span/time.Duration(e.Count-1)
	}
	return &e
}

// minPartial is the least of a test that was cut short that says something of the
// path. Less may be no more than the burst that a shaper lets through.
const minPartial = 100 * time.Millisecond

// partialTime returns the time over which the bytes of a test that was cut short
// arrived, or 0 if it is too little. The sender's account ends at another moment,
// so its schedule stands in for it, and a part of the round trip allows for jitter
// that delayed the first arrival.
func partialTime(arriving, rtt time.Duration, bytes int64, target Rate) time.Duration {
	if arriving < minPartial {
		return 0
	}
	return max(arriving+rtt/4, scheduledTime(bytes, target))
}

// scheduledTime returns how long bytes take at a target rate, or 0 if there is none.
func scheduledTime(bytes int64, target Rate) time.Duration {
	if target == 0 {
		return 0
	}
	return time.Duration(min(math.Ceil(float64(bytes)*8e9/float64(target)), math.MaxInt64/2))
}

func timingOf(l *measure.Leg, spec *measure.Spec) Timing {
	switch {
	case spec.Controlled:
		return TimedByWindow
	case l.ReceiverSource == stats.PlainPeer:
		return TimedByRoundTrip
	case l.Received.FromFirstWrite:
		return TimedFromFirstWrite
	}
	return TimedByArrivals
}

// deliveredBytes returns the bytes that count towards a rate. A plain server's include
// duplicates, though they cannot stand for more than was sent.
func deliveredBytes(l *measure.Leg) int64 {
	if l.ReceiverSource == stats.PlainPeer && l.Sent != nil {
		return min(l.Received.Bytes, l.Sent.Bytes)
	}
	return l.Received.Bytes
}

func addSent(total *stats.Sent, s *measure.Sending, source stats.Source) {
	total.Source = source
	total.Bytes += s.Bytes
	total.Packets += s.Packets
	total.LocalDrops += s.LocalDrops
	total.Forgiven, total.Paused = max(total.Forgiven, s.Forgiven), max(total.Paused, s.Paused)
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
			total = &stats.Path{Protocol: inert.Text(p.Protocol), Congestion: inert.Text(p.Congestion), MinRTT: p.MinRTT}
		}
		total.Retransmits += p.Retransmits
		total.Segments += p.Segments
		total.RTT += p.RTT
		total.MinRTT = min(total.MinRTT, p.MinRTT)
		total.Window = measure.JoinWindows(p.Protocol, total.Window, p.Window)
		total.Busy = addKnown(total.Busy, p.Busy)
		total.ReceiveWindowLimited = addKnown(total.ReceiveWindowLimited, p.ReceiveWindowLimited)
		total.SendBufferLimited = addKnown(total.SendBufferLimited, p.SendBufferLimited)
	}
	if total != nil {
		total.RTT /= n
	}
	return total
}
