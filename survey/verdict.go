package survey

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/sock"
)

// The codes of a verdict's sentences, beside those that it shares with [speedtest.Finding].
// docs/survey.md gives the evidence for each.
const (
	VerdictRate         = "rate"
	VerdictResponsive   = "responsive"
	VerdictUndrained    = "undrained"
	VerdictIdleLoss     = "idle_loss"
	VerdictBothSlower   = "both_slower"
	VerdictTCPSlow      = "tcp_slow"
	VerdictUDPSlow      = "udp_slow"
	VerdictSmallMTU     = "small_mtu"
	VerdictTCPBlackHole = "tcp_black_hole"
	VerdictCapped       = "capped"
	VerdictServerLimit  = "server_limit"
	VerdictNotMeasured  = "not_measured"
)

const (
	// farBelow is the share of one rate under which another needs explaining. Headers and
	// the sawtooth of TCP's window cost less.
	farBelow = 0.7
	// collapsed is the share of its rate under which a direction has suffered from the other's load.
	collapsed = 0.5
	// In fewer than fillingTrips, CUBIC may still be growing into the queue when a load ends.
	fillingTrips = 50
	ethernetMTU  = 1500
)

var eachDirection = [...]speedtest.Direction{speedtest.Download, speedtest.Upload}

// A judge puts a result into sentences.
type judge struct {
	*Result
	sentences []speedtest.Finding
}

func verdictOf(res *Result) []speedtest.Finding {
	j := &judge{Result: res}
	j.blackHole()
	j.rates()
	j.queues()
	j.sizes()
	for _, direction := range eachDirection {
		j.protocols(direction)
		j.duplex(direction)
	}
	j.doubts()
	j.gaps()
	return j.sentences
}

func (j *judge) say(code string, direction speedtest.Direction, format string, args ...any) {
	j.sentences = append(j.sentences, speedtest.Finding{Code: code, Direction: direction, Message: fmt.Sprintf(format, args...)})
}

// alone returns the load of one direction by itself, or nil.
func (r *Result) alone(direction speedtest.Direction) *Load {
	if direction == speedtest.Upload {
		return r.Upload
	}
	return r.Download
}

// heldBack reports whether something other than the path may have set the rate.
func (l *Load) heldBack() bool {
	return l.Limit != "" || slices.ContainsFunc(l.Findings, withCode(speedtest.FindingCPUBound, speedtest.FindingServerBuffers, speedtest.FindingStalled))
}

// beganBusy reports whether the idle probes met a queue, which leaves the added delay unknown.
func (r *Result) beganBusy() bool {
	for _, load := range r.Loads {
		if l := load.Latency; l != nil && l.RTT != nil && l.Added == nil {
			return true
		}
	}
	return false
}

func wayOf(direction speedtest.Direction) string {
	if direction == speedtest.Upload {
		return "to the server"
	}
	return "from the server"
}

// roughly has the precision that a sentence needs.
func roughly(d time.Duration) string {
	if d = max(d, 0).Round(time.Microsecond); d < time.Millisecond {
		return fmt.Sprint(d.Microseconds(), " µs")
	} else if d < 10*time.Millisecond {
		return fmt.Sprintf("%.2g ms", d.Seconds()*1e3)
	}
	return fmt.Sprint(d.Round(time.Millisecond).Milliseconds(), " ms")
}

// inWords joins a list as a sentence does.
func inWords(parts []string) string {
	if last := len(parts) - 1; last > 0 {
		return strings.Join(parts[:last], ", ") + " and " + parts[last]
	}
	return strings.Join(parts, "")
}

func (j *judge) rates() {
	var parts []string
	for _, direction := range eachDirection {
		if load := j.alone(direction); load != nil {
			if parts = append(parts, fmt.Sprint(direction, "s at ", load.Rate)); load.heldBack() {
				parts[len(parts)-1] += " or more"
			}
		}
	}
	if rtt := j.idleRTT(); parts != nil && rtt > 0 && !j.beganBusy() {
		parts = append(parts, "has a round trip of "+roughly(rtt)+" at rest")
	}
	if parts != nil {
		j.say(VerdictRate, "", "The path %s.", inWords(parts))
	}
	if idle := j.Idle; idle != nil && idle.Lost > 0 {
		j.say(VerdictIdleLoss, "", "The path loses packets even at rest: %d of %d probes did not return.", idle.Lost, idle.Sent)
	}
}

// queueOf returns the delay that a load added in one direction, if that is known. The
// acknowledgements of a download can fill the upload's queue, so one-way delays decide.
func queueOf(load *Load, direction speedtest.Direction) *time.Duration {
	switch l := load.Latency; {
	case l == nil, l.OverStream && load.Flow(direction) == nil, l.OverStream && len(load.Flows) > 1:
		// A probe on a stream also waits for acknowledgements, which take the other direction.
	case l.AddedUpstream != nil && direction == speedtest.Upload:
		return l.AddedUpstream
	case l.AddedDownstream != nil:
		return l.AddedDownstream
	case len(load.Flows) == 1 && load.Flow(direction) != nil:
		return l.Added
	}
	return nil
}

func (j *judge) queues() {
	if j.beganBusy() {
		j.say(speedtest.FindingNotIdle, "", "Other traffic kept a queue on the path when the survey began, so the round trip at rest and the delay that a load adds are unknown.")
		return
	}
	said := len(j.sentences)
	for _, direction := range eachDirection {
		j.queue(direction)
	}
	if len(j.sentences) > said {
		advice := " Calls and games will notice. Queue management at the bottleneck, such as fq_codel or CAKE, would help."
		if j.Idle.OverStream {
			advice = " The probes were on a stream, so some of that may be time spent sending lost ones again."
		}
		j.sentences[len(j.sentences)-1].Message += advice
	}
	var most time.Duration
	var loads, unanswered []string
	for name, load := range j.Loads {
		switch l := load.Latency; {
		case l == nil:
		case l.mostlyLost():
			unanswered = append(unanswered, name.Subject())
		case load.Limit != LimitServer:
			most, loads = max(most, *l.Added), append(loads, name.Subject())
		}
	}
	switch during := "under load"; {
	case loads == nil || len(j.sentences) > said:
	case most >= noticeableDelay:
		j.say(speedtest.FindingBufferbloat, "", "Under load the round trip rises by up to %s, which calls and games will notice.", roughly(most))
	default:
		if len(loads) < 3 {
			during = "during " + inWords(loads)
		}
		j.say(VerdictResponsive, "", "Latency holds up %s: the median round trip rises by %s at most.", during, roughly(max(most, time.Millisecond)))
	}
	if unanswered != nil {
		j.say(VerdictNotMeasured, "", "The survey could not measure latency during %s: most of the probes were lost.", inWords(unanswered))
	}
	j.unfilled()
}

// queue names a deep queue in one direction, and the first load that filled it, beginning with
// that direction's own.
func (j *judge) queue(direction speedtest.Direction) {
	for _, load := range []*Load{j.alone(direction), j.Download, j.Upload, j.Both} {
		if load == nil || *cmp.Or(queueOf(load, direction), new(time.Duration)) < noticeableDelay {
			continue
		}
		cause := "A load in both directions"
		if len(load.Flows) == 1 {
			cause = map[speedtest.Direction]string{speedtest.Upload: "An upload", speedtest.Download: "A download"}[load.Flows[0].Direction]
		}
		j.say(speedtest.FindingBufferbloat, direction, "%s fills a queue on the way %s, which adds %s to the round trip.",
			cause, wayOf(direction), roughly(min(*queueOf(load, direction), *load.Latency.Added)))
		return
	}
}

// unfilled owns up to loads that may not have filled the queue.
func (j *judge) unfilled() {
	byCause := map[string][]string{}
	var causes []string
	for _, direction := range eachDirection {
		load := j.alone(direction)
		if load == nil || load.Latency == nil || load.Limit != "" {
			continue
		}
		if cause := j.whyUnfilled(load.Flows[0]); cause != "" {
			if byCause[cause] = append(byCause[cause], "the "+string(direction)); len(byCause[cause]) == 1 {
				causes = append(causes, cause)
			}
		}
	}
	for _, cause := range causes {
		j.say(speedtest.FindingQueueNotFilled, "", "In %s, %s, so other traffic may meet more delay than was measured.", inWords(byCause[cause]), cause)
	}
}

func (j *judge) whyUnfilled(flow Flow) string {
	capacity := j.UDPCapacity.Search(flow.Direction)
	switch hop, rtt := flow.Path, j.idleRTT(); {
	case hop == nil || hop.Congestion == "" && hop.Protocol != "quic": // whose own goes by loss
		return "the sender's congestion control could not be chosen"
	case sock.IsBBR(hop.Congestion):
		return "the sender could not be switched from BBR, which avoids filling queues"
	case hop.MinRTT < rtt/2 && rtt-hop.MinRTT > drainedMargin:
		return "a proxy or tunnel carried the load most of the way with a congestion control of its own"
	case capacity != nil && flow.Rate < farBelow*capacity.Rate:
		return "the streams did not fill the path"
	case j.Settings.Duration < fillingTrips*rtt:
		return fmt.Sprintf("the load lasted only %d round trips", j.Settings.Duration/rtt)
	}
	return ""
}

func (j *judge) sizes() {
	up, down := j.MaxDatagram.Search(speedtest.Upload), j.MaxDatagram.Search(speedtest.Download)
	if up != nil && down != nil && up.MTU == down.MTU && up.Larger == down.Larger {
		j.size(up, "", "in each direction")
	} else {
		j.size(down, speedtest.Download, wayOf(speedtest.Download))
		j.size(up, speedtest.Upload, wayOf(speedtest.Upload))
	}
}

func (j *judge) blackHole() {
	for _, load := range j.Loads {
		if load.MSS > 0 {
			j.say(VerdictTCPBlackHole, "", "Ordinary TCP stalls on this path, because its full-sized packets vanish. The survey got through with segments of %d bytes. "+
				"Lower the MTU, or clamp TCP's segment size on the way.", load.MSS)
			return
		}
	}
}

func (j *judge) size(found *DatagramResult, direction speedtest.Direction, way string) {
	if found == nil || found.MTU == 0 || found.MTU >= ethernetMTU {
		return
	}
	fate := map[Fate]string{FateLost: "are dropped, and the sender is not told", FateFragmented: "are fragmented"}[found.Larger]
	j.say(VerdictSmallMTU, direction, "The MTU %s is %d bytes: datagrams of more than %d %s.", way, found.MTU, found.Size, cmp.Or(fate, "are refused"))
}

// protocols compares the streams' rate with that of datagrams.
func (j *judge) protocols(direction speedtest.Direction) {
	load, capacity := j.alone(direction), j.UDPCapacity.Search(direction)
	if load == nil || capacity == nil || load.heldBack() {
		return
	}
	switch {
	case load.Rate < farBelow*capacity.Rate:
		cause := "Loss, a shallow queue or a long round trip can each hold TCP back."
		if slices.ContainsFunc(load.Findings, withCode(speedtest.FindingReceiveWindow, speedtest.FindingSendBuffer)) {
			cause = "A socket buffer was too small for this round trip."
		}
		j.say(VerdictTCPSlow, direction, "The %s reaches only %.0f%% of the %v that UDP gets through. %s", direction, 100*float64(load.Rate/capacity.Rate), capacity.Rate, cause)
	case capacity.Rate >= farBelow*load.Rate:
	case capacity.Limit == LimitPath:
		j.say(VerdictUDPSlow, direction, "UDP gets only %v %s, which is %.0f%% of what the streams get. Something on the path may limit UDP, or the number of packets.",
			capacity.Rate, wayOf(direction), 100*float64(capacity.Rate/load.Rate))
	case capacity.Limit == LimitClientCPU || capacity.Limit == LimitServerCPU:
		j.say(speedtest.FindingCPUBound, direction, "UDP %s was held to %v by %s, not by the path.", wayOf(direction), capacity.Rate, capacity.Limit.Subject())
	}
}

// Subject names the limit, as part of a sentence.
func (l CapacityLimit) Subject() string {
	return cmp.Or(map[CapacityLimit]string{
		LimitPath: "the path", LimitClientCPU: "the client's processor", LimitServerCPU: "the server's processor",
		LimitServer: "the server's settings", LimitMaxRate: "the cap on rate", LimitMaxBytes: "the cap on bytes",
	}[l], string(l))
}

func withCode(codes ...string) func(speedtest.Finding) bool {
	return func(f speedtest.Finding) bool { return slices.Contains(codes, f.Code) }
}

func (j *judge) duplex(direction speedtest.Direction) {
	load, shared := j.alone(direction), j.Both.Flow(direction)
	if load != nil && shared != nil && !j.Both.heldBack() && shared.Rate < collapsed*load.Rate {
		j.say(VerdictBothSlower, direction, "With both directions loaded, the %s falls from %v to %v.", direction, load.Rate, shared.Rate)
	}
}

// doubts gives the reasons for which a load's figures may not be the path's, each once.
func (j *judge) doubts() {
	for _, doubt := range []struct {
		code, sentence string
		applies        func(*Load) bool
	}{
		{speedtest.FindingCPUBound, "A processor at one end was fully busy during %s, so the path may be faster.", nil},
		{speedtest.FindingServerBuffers, "The server kept its socket buffers small during %s, so the path may be faster.", nil},
		{speedtest.FindingOtherTests, "Other tests ran on the server during %s, and may have taken a part of the path.", nil},
		{speedtest.FindingStalled, "A process at one end was stopped or short of CPU during %s, which lowers the rate.", nil},
		{VerdictCapped, "The cap on bytes cut %s short, so the path may be faster and its queues deeper.", func(l *Load) bool { return l.Limit == LimitMaxBytes }},
		{VerdictServerLimit, "The server's limits held %s back, so the path may be faster and its queues deeper.", func(l *Load) bool { return l.Limit == LimitServer }},
		{VerdictUndrained, "The round trip stayed high after %s, so later figures may include other traffic or a leftover queue.", func(l *Load) bool { return l.Undrained }},
	} {
		var loads []string
		for name, load := range j.Loads {
			if slices.ContainsFunc(load.Findings, withCode(doubt.code)) || doubt.applies != nil && doubt.applies(load) {
				loads = append(loads, name.Subject())
			}
		}
		if len(loads) == 3 {
			loads = []string{"every load"}
		}
		if loads != nil {
			j.say(doubt.code, "", doubt.sentence, inWords(loads))
		}
	}
}

// gaps has one sentence for all the steps that were left out for the same reason.
func (j *judge) gaps() {
	if !slices.ContainsFunc(j.Steps, func(step Step) bool { return step.Status == Done }) {
		return // the error says it all
	}
	steps := slices.DeleteFunc(slices.Clone(j.Steps), func(step Step) bool { return step.Status == Done || step.Status == Interrupted })
	for len(steps) > 0 {
		var subjects []string
		reason := steps[0].Reason
		steps = slices.DeleteFunc(steps, func(step Step) bool {
			if step.Reason == reason {
				subjects = append(subjects, step.Name.Subject())
			}
			return step.Reason == reason
		})
		j.say(VerdictNotMeasured, "", "The survey could not measure %s: %s.", inWords(subjects), reason)
	}
}
