package meter

// A witness is what the server's windows have said of one probe.
type witness uint8

const (
	unwitnessed     witness = iota
	witnessedAbsent         // a window left it out
	witnessedArrived
)

// lossEvidence is what the server has said that tells upstream loss from
// downstream loss. Each direction gets only the losses that the evidence
// forces on it. The one assumption is that a path which has never been seen to
// reorder or duplicate requests has not done so.
type lossEvidence struct {
	total    int64 // distinct probes that reached the server, if hasTotal
	hasTotal bool

	hasWindow bool
	lostBy    [witnessedArrived + 1]int64
	// scrambled is set once a window has left out a probe that did arrive. From
	// then on only the bits that are set mean anything.
	scrambled bool

	// The server numbers its replies, so each number up to topCount that never
	// came is a reply lost on the way back.
	topCount, countsSeen int64
	topSequence          uint64 // of the reply that had topCount
	reorderDepth         uint64 // the furthest that a request has been displaced
	duplicated           bool   // the server answered a probe twice
	surplus              bool   // between two replies it answered more than was sent
	recounted            bool   // a new session has begun the numbers again
}

// SetServerReceived gives the number of distinct probes that reached the server
// in the whole run, which places every loss.
func (m *LatencyMeter) SetServerReceived(n int64) { m.evidence.total, m.evidence.hasTotal = n, true }

func (m *LatencyMeter) weighCount(probe *probeRecord, reply ProbeReply) {
	e := &m.evidence
	if e.recounted = e.recounted || reply.First > 0; e.recounted || reply.Count <= 0 || reply.Count == probe.count {
		return
	}
	e.duplicated = e.duplicated || probe.count != 0
	if reply.Count > probe.count { // a lower one might be a copy of one already seen
		probe.count = reply.Count
		e.countsSeen++
	}
	ahead := int64(reply.Sequence - e.topSequence)
	if e.topCount > 0 && (ahead < 0) != (reply.Count < e.topCount) {
		e.reorderDepth = max(e.reorderDepth, uint64(max(ahead, -ahead)))
	}
	if reply.Count > e.topCount {
		e.surplus = e.surplus || reply.Count-max(e.topCount, 1) > ahead
		e.topCount, e.topSequence = reply.Count, reply.Sequence
	}
}

func (m *LatencyMeter) weighWindow(reply ProbeReply) {
	if reply.Window&1 == 0 {
		return
	}
	e := &m.evidence
	e.hasWindow = true
	for k := range min(reply.Sequence-reply.First, 63) + 1 {
		probe := m.record(reply.Sequence - k)
		if probe == nil {
			return
		}
		says := witnessedAbsent + witness(reply.Window>>k&1)
		if probe.witness != unwitnessed && probe.witness != says {
			e.scrambled = true
		}
		if says > probe.witness {
			if probe.lost {
				e.lostBy[probe.witness]--
				e.lostBy[says]++
			}
			probe.witness = says
		}
	}
}

// splitLoss returns the least that each direction can have lost, or false if
// the server has said nothing that can be true.
func (m *LatencyMeter) splitLoss() (up, down int64, ok bool) {
	e, inFlight := &m.evidence, m.InFlight()
	if sent := int64(m.next); e.hasTotal && m.received <= e.total && e.total <= sent {
		return max(sent-e.total-inFlight, 0), max(e.total-m.received-inFlight, 0), true
	}
	down = e.lostBy[witnessedArrived]
	if !e.scrambled {
		up = e.lostBy[witnessedAbsent]
	}
	missingReplies := e.topCount - e.countsSeen
	if e.topCount == 0 || missingReplies < 0 || e.recounted {
		return up, down, e.hasWindow
	}
	up = min(max(up, m.lostBeforeTopCount()-missingReplies), m.lost-down)
	// The missing reply to a duplicated request is no lost probe.
	duplicated := e.duplicated || e.surplus && e.reorderDepth == 0 || missingReplies-inFlight > m.lost-up
	if !duplicated {
		down = max(down, missingReplies-inFlight)
	}
	return up, down, true
}

// lostBeforeTopCount counts the lost probes that the server's highest count
// would include, had they arrived. That leaves out those sent after the newest
// answered probe and, on a path that reorders, those sent shortly before it.
func (m *LatencyMeter) lostBeforeTopCount() int64 {
	n := m.lost - int64(max(m.settled, m.front)-m.front)
	margin := min(2*m.evidence.reorderDepth+1, m.front)
	for sequence := m.front - margin; sequence+1 < m.front; sequence++ {
		if probe := m.record(sequence); probe == nil || probe.lost {
			n--
		}
	}
	return n
}
