package transcript

import (
	"cmp"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

// A row is one line of the text, or one object of the JSON. Its keys are in iperf3's
// order, on which scripts that use grep depend.
type row struct {
	// Socket is 0 in a sum.
	Socket      int     `json:"socket,omitzero"`
	Start       float64 `json:"start"`
	End         float64 `json:"end"`
	Seconds     float64 `json:"seconds"`
	Bytes       int64   `json:"bytes"`
	Rate        float64 `json:"bits_per_second"`
	Retransmits *int64  `json:"retransmits,omitempty"`
	*tcpSample
	Reorder *int `json:"reorder,omitempty"`
	*tcpExtremes
	Jitter      *float64 `json:"jitter_ms,omitempty"`
	Lost        *int64   `json:"lost_packets,omitempty"`
	Packets     *int64   `json:"packets,omitempty"`
	LostPercent *float64 `json:"lost_percent,omitempty"`
	OutOfOrder  *int64   `json:"out_of_order,omitempty"`
	Omitted     *bool    `json:"omitted,omitempty"`
	// Sender says whether this end sends the stream, whichever end the row describes.
	Sender bool `json:"sender"`
}

// Windows are in bytes, and round trips in microseconds.
type (
	tcpSample struct {
		Window       int64 `json:"snd_cwnd"`
		PeerWindow   int64 `json:"snd_wnd"`
		RTT          int64 `json:"rtt"`
		RTTVariation int64 `json:"rttvar"`
		PathMTU      int   `json:"pmtu"`
	}
	tcpExtremes struct {
		MaxWindow     int64 `json:"max_snd_cwnd"`
		MaxPeerWindow int64 `json:"max_snd_wnd"`
		MaxRTT        int64 `json:"max_rtt"`
		MinRTT        int64 `json:"min_rtt"`
		MeanRTT       int64 `json:"mean_rtt"`
	}
)

// A tally sums up the states of a sender's socket.
type tally struct {
	tcpExtremes
	reordered     int
	samples, rtts int64
}

func (t *tally) add(state *sock.TCPState) {
	if state == nil {
		return
	}
	rtt := state.RTT.Microseconds()
	t.samples, t.rtts, t.reordered = t.samples+1, t.rtts+rtt, state.Reordered
	t.tcpExtremes = tcpExtremes{
		MaxWindow: max(t.MaxWindow, state.Window), MaxPeerWindow: max(t.MaxPeerWindow, state.PeerWindow),
		MaxRTT: max(t.MaxRTT, rtt), MinRTT: min(cmp.Or(t.MinRTT, rtt), rtt), MeanRTT: t.rtts / t.samples,
	}
}

// A group is the streams of one direction.
type group struct {
	streams []int // indexes of Setup.Streams
	sends   bool
	// second is set for the download of a test in both directions.
	second bool
}

// groupsOf puts the upload first.
func groupsOf(setup *iperf.Setup) (groups []group) {
	isClient := setup.Role != measure.Server
	for _, sends := range []bool{isClient, !isClient} {
		g := group{sends: sends, second: len(groups) > 0}
		for i, stream := range setup.Streams {
			if stream.Sends == sends {
				g.streams = append(g.streams, i)
			}
		}
		if len(g.streams) > 0 {
			groups = append(groups, g)
		}
	}
	return groups
}

// newRow describes what was sent, or else received, in the time c.Elapsed from start.
func (t *transcript) newRow(g group, c *iperf.Counts, start time.Duration, sent bool) *row {
	if c == nil {
		return nil
	}
	r := &row{Start: seconds(start), End: seconds(start + c.Elapsed), Seconds: seconds(c.Elapsed), Bytes: c.Bytes, Sender: g.sends}
	if c.Elapsed > 0 {
		r.Rate = float64(c.Bytes) * 8 / c.Elapsed.Seconds()
	}
	switch udp := bool(t.params.UDP); {
	case udp && sent:
		r.Packets = &c.Packets
	case udp:
		r.setLoss(c.Jitter, c.Lost, c.Packets)
	case sent:
		r.Retransmits = c.Retransmits
	}
	return r
}

func (r *row) setLoss(jitter time.Duration, lost, packets int64) {
	r.Jitter, r.Lost, r.Packets, r.LostPercent = new(float64(jitter)/float64(time.Millisecond)), &lost, &packets, new(0.0)
	if packets > 0 {
		*r.LostPercent = 100 * float64(lost) / float64(packets)
	}
}

func seconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1e6 }

// total adds streams up, and averages their jitter. It is nil unless all are known.
func total(streams []*iperf.Counts) *iperf.Counts {
	if slices.Contains(streams, nil) {
		return nil
	}
	sum := &iperf.Counts{Retransmits: new(int64)}
	for _, c := range streams {
		sum.Bytes, sum.Packets, sum.Lost = sum.Bytes+c.Bytes, sum.Packets+c.Packets, sum.Lost+c.Lost
		sum.Jitter += c.Jitter / time.Duration(len(streams))
		sum.Elapsed = max(sum.Elapsed, c.Elapsed)
		if c.Retransmits == nil || sum.Retransmits == nil {
			sum.Retransmits = nil
		} else {
			*sum.Retransmits += *c.Retransmits
		}
	}
	return sum
}

// A periodTable is one direction of an interval.
type periodTable struct {
	group
	rows []*row
	sum  *row
}

func (t *transcript) periodTables(period *iperf.Period) (tables []periodTable) {
	for _, g := range t.groups {
		table := periodTable{group: g}
		var all []*iperf.Counts
		for _, i := range g.streams {
			sample := period.Streams[i]
			r := t.newRow(g, &sample.Counts, period.Start, g.sends)
			r.Socket, r.Omitted = t.setup.Streams[i].Number, &period.Omitted
			if s := sample.TCP; s != nil && r.Retransmits != nil {
				r.tcpSample = &tcpSample{s.Window, s.PeerWindow, s.RTT.Microseconds(), s.RTTVariation.Microseconds(), s.PathMTU}
				r.Reorder = &s.Reordered
			}
			table.rows, all = append(table.rows, r), append(all, &sample.Counts)
		}
		table.sum = t.newRow(g, total(all), period.Start, g.sends)
		table.sum.Omitted = &period.Omitted
		tables = append(tables, table)
	}
	return tables
}

// A pair has the totals of both ends. Either is nil if it is unknown.
type pair struct {
	sent, received *row
	outOfOrder     int64
}

// A summaryTable is one direction of a whole test.
type summaryTable struct {
	group
	pairs []pair
	sum   pair
}

// summaryTables returns none if nothing was measured.
func (t *transcript) summaryTables(outcome *iperf.Outcome) (tables []summaryTable) {
	if len(outcome.Streams) == 0 {
		return nil
	}
	for _, g := range t.groups {
		table := summaryTable{group: g}
		var sent, received []*iperf.Counts
		for _, i := range g.streams {
			s := outcome.Streams[i]
			p := t.newPair(g, t.setup.Streams[i].Number, s.Sent, s.Received)
			if p.sent != nil && p.sent.Retransmits != nil {
				p.sent.tcpExtremes, p.sent.Reorder = &t.tallies[i].tcpExtremes, &t.tallies[i].reordered
			}
			table.pairs, sent, received = append(table.pairs, p), append(sent, s.Sent), append(received, s.Received)
		}
		table.sum = t.newPair(g, 0, total(sent), total(received))
		tables = append(tables, table)
	}
	return tables
}

func (t *transcript) newPair(g group, socket int, sent, received *iperf.Counts) pair {
	p := pair{sent: t.newRow(g, sent, 0, true), received: t.newRow(g, received, 0, false)}
	if sent != nil {
		if p.sent.Socket = socket; t.params.UDP {
			p.sent.setLoss(0, 0, sent.Packets) // iperf3 gives a sender the receiver's columns
		}
	}
	if received != nil {
		p.received.Socket, p.outOfOrder = socket, received.OutOfOrder
	}
	return p
}

// merged is iperf3's one row for both ends of a UDP stream: what was sent, with the
// receiver's jitter and loss.
func (p pair) merged() *row {
	if p.sent == nil && p.received == nil {
		return nil
	}
	r := *cmp.Or(p.sent, p.received)
	if p.received == nil {
		r.Jitter, r.Lost, r.LostPercent = nil, nil, nil
		return &r
	}
	r.setLoss(0, *p.received.Lost, cmp.Or(*r.Packets, *p.received.Packets))
	if r.Jitter = p.received.Jitter; r.Socket != 0 {
		r.OutOfOrder = &p.outOfOrder
	}
	return &r
}

// withBlanks puts zeros for the client's figures, as an iperf3 server does in the JSON that
// it sends before it has them.
func withBlanks(outcome *iperf.Outcome) *iperf.Outcome {
	filled := *outcome
	filled.PeerCPU, filled.Streams = cmp.Or(outcome.PeerCPU, new(iperf.CPU)), nil
	for _, s := range outcome.Streams {
		blank := &iperf.Counts{Elapsed: cmp.Or(s.Sent, s.Received, new(iperf.Counts)).Elapsed}
		filled.Streams = append(filled.Streams, iperf.StreamOutcome{Sent: cmp.Or(s.Sent, blank), Received: cmp.Or(s.Received, blank)})
	}
	return &filled
}
