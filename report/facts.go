package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// This file puts a result into words, once for both the summary and the page.

const (
	notMeasured = "not measured"
	onAStream   = "on a stream line, where loss shows as delay"
)

// A headline is one of the answers that a report leads with.
type headline struct{ Label, Figure, Note string }

// A section is a titled list of facts.
type section struct {
	Title string
	Facts []fact
}

type fact struct{ Label, Text string }

func (s *section) addf(label, format string, args ...any) {
	s.Facts = append(s.Facts, fact{label, Printable(fmt.Sprintf(format, args...))})
}

func headlines(res *speedtest.Result) []headline {
	lines := exchangeHeadlines(res)
	for direction, flow := range res.Flows {
		line := headline{Label: capitalised(direction), Figure: notMeasured}
		if flow.Timing != "" {
			line.Figure = flow.Rate.String()
			line.Note = formatBytes(flow.Receiver.Bytes) + " received in " + formatTime(flow.Elapsed)
		}
		if loss, known := flow.Receiver.Loss(); known && showsLoss(res.Settings, flow.Receiver.Lost) && (flow.Timing != "" && res.Success || loss > 0) {
			line.Note = strings.TrimPrefix(line.Note+", "+formatShare(loss)+" lost", ", ")
		}
		lines = append(lines, line)
	}
	if res.Latency != nil {
		line := headline{Label: "Latency", Figure: notMeasured}
		idle, loaded := roundTrips(res.Latency.Idle), roundTrips(res.Latency.Loaded)
		switch added := res.Latency.Added; {
		case added != nil && idle != nil && loaded != nil:
			line.Figure = signed(formatTime(*added))
			line.Note = "under load: median " + formatTime(loaded.P50) + ", from " + formatTime(idle.P50) + " idle" + describeLoad(res)
		case loaded != nil:
			line.Figure, line.Note = formatTime(loaded.P50), "median under load"
		case idle != nil:
			line.Figure, line.Note = formatTime(idle.P50), "median idle; not measured under load"
		}
		lines = append(lines, line)
	}
	return lines
}

// showsLoss reports whether a flow's count of losses says something of the path.
// On a stream line, a count of zero does not.
func showsLoss(settings speedtest.Settings, lost int64) bool {
	return settings.CountsLoss() || settings.OverStream && lost > 0
}

// describeLoad names the congestion control, on which the added delay depends. Beyond a
// forwarder there may be another.
func describeLoad(res *speedtest.Result) string {
	var names []string
	for _, flow := range res.Flows {
		if name := orZero(flow.Path).Congestion; name != "" {
			names = append(names, Printable(strings.ToUpper(name)))
		}
	}
	if names == nil {
		return ""
	}
	return ", with " + strings.Join(slices.Compact(names), " and ") + " on the first hop"
}

// describeAmount counts frames, which on a stream are no packets. iperf3's streams have none.
func describeAmount(bytes, frames int64, res *speedtest.Result) string {
	switch {
	case res.Settings.CountsLoss():
		return formatBytes(bytes) + " in " + formatCountOf(frames, "packet")
	case res.Protocol == "iperf3":
		return formatBytes(bytes)
	}
	return formatBytes(bytes) + " in " + formatCountOf(frames, "frame")
}

// gates has a fact for each gate.
func gates(res *speedtest.Result) section { return gateSection(res.Gates) }

func gateSection(all []speedtest.Gate) section {
	s := section{Title: "Gates"}
	for _, gate := range all {
		s.addf(map[bool]string{true: "met", false: "MISSED"}[gate.Met], "%s", gate.Message)
	}
	return s
}

func roundTrips(l *stats.Latency) *stats.Distribution {
	if l == nil {
		return nil
	}
	return l.RTT
}

// findings returns the findings as sentences, each naming its direction.
func findings(res *speedtest.Result) []string {
	var sentences []string
	for _, f := range res.Findings {
		if direction := string(f.Direction); !strings.Contains(strings.ToLower(f.Message), direction) {
			f.Message = "(" + direction + ") " + f.Message
		}
		sentences = append(sentences, Printable(f.Message))
	}
	return sentences
}

func sections(res *speedtest.Result) []section {
	var all []section
	for direction, flow := range res.Flows {
		all = append(all, flowSection(res, direction, flow))
	}
	if res.Latency != nil {
		s := section{Title: "Round trips"}
		s.addProbes("idle", res.Latency.Idle, res.Settings)
		s.addProbes("loaded", res.Latency.Loaded, res.Settings)
		if len(s.Facts) > 0 && !res.Settings.CountsLoss() {
			s.addf("probes", "%s", onAStream)
		}
		all = append(all, s)
	}
	all = append(all, exchangeSection(res), testSection(res))
	return slices.DeleteFunc(all, func(s section) bool { return len(s.Facts) == 0 })
}

func flowSection(res *speedtest.Result, direction speedtest.Direction, flow *speedtest.Flow) section {
	s := section{Title: capitalised(direction)}
	if sent := flow.Sender; sent.Source != "" {
		offered := ""
		if sent.Rate > 0 {
			offered = ", offered at " + sent.Rate.String()
		}
		if sent.Source != stats.Local && !res.Success {
			offered += ", at the last report"
		}
		s.addf("sent", "%s%s", describeAmount(sent.Bytes, sent.Packets, res), offered)
	}
	if flow.Receiver.Source != "" {
		s.addReceiver(flow.Receiver, res)
	}
	s.addStall(flow.LongestStall)
	if path := flow.Path; path != nil {
		parts := []string{formatCountOf(path.Retransmits, "retransmit")}
		if path.Retransmits > 0 && path.Segments >= path.Retransmits {
			parts[0] += fmt.Sprintf(" (%s of %s)", formatShare(float64(path.Retransmits)/float64(path.Segments)),
				formatCountOf(path.Segments, map[bool]string{true: "segment", false: "packet"}[path.Protocol == "tcp"]))
		}
		if path.RTT > 0 {
			parts = append(parts, "RTT "+formatTime(path.RTT))
		}
		if path.Window > 0 {
			parts = append(parts, "window "+formatBytes(path.Window))
		}
		s.addf("first hop", "%s (%s)", strings.Join(parts, ", "), strings.TrimSpace(strings.ToUpper(path.Protocol)+" "+path.Congestion))
	}
	var rates []speedtest.Rate
	for _, stream := range res.Streams {
		if f := streamFlow(stream, direction); f != nil && f.Timing != "" {
			rates = append(rates, f.Rate)
		}
	}
	if len(rates) > 1 {
		s.addf("streams", "%d, each from %v to %v", len(rates), slices.Min(rates), slices.Max(rates))
	}
	switch flow.Timing {
	case speedtest.TimedFromFirstWrite:
		s.addf("timing", "from the first write to the last arrival, as few frames arrived or the first was held up")
	case speedtest.TimedByRoundTrip:
		s.addf("timing", "from the first write to the peer's report, less one round trip")
	case speedtest.TimedByWindow:
		s.addf("timing", "for as long as the receiver counted; data still in flight at the end is neither received nor lost")
	}
	return s
}

func (s *section) addStall(longest *stats.Stall) {
	if longest != nil && longest.Start == 0 {
		s.addf("stall", "%s at the longest, at the start", formatTime(longest.Length))
	} else if longest != nil {
		s.addf("stall", "%s at the longest, %s into the run", formatTime(longest.Length), formatTime(longest.Start))
	}
}

func streamFlow(stream speedtest.Stream, direction speedtest.Direction) *speedtest.Flow {
	if direction == speedtest.Upload {
		return stream.Upload
	}
	return stream.Download
}

func (s *section) addReceiver(got stats.Received, res *speedtest.Result) {
	settings, notes := res.Settings, ""
	if settings.Verify {
		notes = fmt.Sprintf(", %s intact, %s damaged", formatCount(got.Valid), formatCount(got.ValidationErrors))
	}
	if got.Source == stats.PlainPeer || got.Source == stats.IPerf3Peer {
		notes += ", by the peer's own count"
	} else if got.Source == stats.Peer && !res.Success {
		notes += ", at the last report"
	}
	s.addf("received", "%s%s", describeAmount(got.Bytes, got.Packets, res), notes)
	if settings.Mode != speedtest.UDP {
		return
	}
	if loss, known := got.Loss(); !showsLoss(settings, got.Lost) {
		s.addf("lost", "%s %s", notMeasured, onAStream)
	} else if known && !got.CountsRepeats() {
		s.addf("lost", "%s (%s)", formatCount(got.Lost), formatShare(loss))
	} else if known {
		s.addf("lost", "%s (%s); %s duplicated, %s out of order",
			formatCount(got.Lost), formatShare(loss), formatCount(got.Duplicates), formatCount(got.OutOfOrder))
	}
	if got.Jitter != nil {
		wholeRun := ""
		if v := got.DelayVariation; v != nil {
			wholeRun = fmt.Sprintf(" at the end; over the run, p50 %s, p99 %s", formatTime(v.P50), formatTime(v.P99))
		}
		s.addf("jitter", "%s%s", formatTime(*got.Jitter), wholeRun)
	}
	if got.Stray > 0 {
		s.addf("stray", "%s that did not belong to the test", formatCountOf(got.Stray, "datagram"))
	}
}

func (s *section) addProbes(label string, l *stats.Latency, settings speedtest.Settings) {
	if l != nil {
		s.addRoundTrips(label, l.RTT, l.Sent, l.Lost, settings.CountsLoss())
	}
}

func (s *section) addRoundTrips(label string, rtt *stats.Distribution, sent, lost int64, countsLoss bool) {
	probes := formatCountOf(sent, "probe")
	if rtt == nil {
		s.addf(label, "no reply to %s", probes)
		return
	}
	if countsLoss || lost > 0 {
		probes = formatCount(lost) + " of " + probes + " lost"
	}
	s.addf(label, "p50 %s, p99 %s, max %s; %s", formatTime(rtt.P50), formatTime(rtt.P99), formatTime(rtt.Max), probes)
}

// addOrigin says where and when a run was made, as far as that is known.
func (s *section) addOrigin(client, peer string, start time.Time) {
	if client != "" {
		s.addf("client", "%s", client)
	}
	if peer != "" {
		s.addf("peer", "%s", peer)
	}
	if !start.IsZero() {
		s.addf("started", "%s", start.Format("2006-01-02 15:04:05 -07:00"))
	}
}

func testSection(res *speedtest.Result) section {
	s := section{Title: "Test"}
	s.addOrigin(res.Client, res.Peer, res.Start)
	if res.Protocol != "" && res.Protocol != "spt1" {
		s.addf("protocol", "%s", res.Protocol)
	}
	if res.Settings.Streams > 0 {
		s.addf("settings", "%s", describeSettings(res.Settings))
	}
	var dial, firstReply time.Duration
	var failed []speedtest.Stream
	for _, stream := range res.Streams {
		if stream.Dial != nil && stream.FirstReply != nil {
			dial, firstReply = max(dial, *stream.Dial), max(firstReply, *stream.FirstReply)
		}
		if stream.Error != "" {
			failed = append(failed, stream)
		}
	}
	if firstReply > 0 {
		s.addf("set-up", "dialled within %s, first reply within %s", formatTime(dial), formatTime(firstReply))
	}
	var busy []string
	if res.ClientCPU != nil {
		busy = append(busy, fmt.Sprintf("client %.2f cores", *res.ClientCPU))
	}
	if res.ServerCPU != nil {
		busy = append(busy, fmt.Sprintf("server %.2f cores", *res.ServerCPU))
	}
	if res.OneProcess && res.ClientCPU != nil {
		busy = []string{fmt.Sprintf("%.2f cores for both ends, in one process", *res.ClientCPU)}
	}
	if busy != nil {
		s.addf("CPU", "%s", strings.Join(busy, ", "))
	}
	if len(failed) > 0 && len(failed) < len(res.Streams) {
		s.addf("failed", "%d of %d streams; stream %d: %s", len(failed), len(res.Streams), failed[0].ID, failed[0].Error)
	}
	return s
}

func describeSettings(s speedtest.Settings) string {
	var parts []string
	add := func(set bool, part string) {
		if set {
			parts = append(parts, part)
		}
	}
	add(s.Mode != "", strings.ToUpper(string(s.Mode)))
	add(s.OverStream, "on a stream line")
	add(s.Workload == speedtest.RequestResponse, "request and response")
	add(s.Workload == speedtest.Connections, "a connection for each exchange")
	add(true, formatCountOf(int64(s.Streams), "stream"))
	add(s.PerSecond != 0, formatPerSecond(s.PerSecond)+" a stream")
	add(s.Rate != 0, s.Rate.String()+" a stream")
	add(s.Duration != 0, formatTime(s.Duration))
	add(s.Bytes != 0, "up to "+formatBytes(s.Bytes))
	add(s.Warmup != 0, formatTime(s.Warmup)+" warm-up")
	add(s.PayloadSize != 0 && s.ReplySize == 0, formatCount(int64(s.PayloadSize))+"-byte payloads")
	add(s.PayloadSize != 0 && s.ReplySize != 0, formatCount(int64(s.PayloadSize))+"-byte requests, "+formatCount(int64(s.ReplySize))+"-byte replies")
	add(s.Verify, "verified")
	add(s.Incompressible, "incompressible")
	add(s.Zeros, "compressible")
	add(s.Congestion != "", s.Congestion)
	add(s.SocketBuffer != 0, formatBytes(int64(s.SocketBuffer))+" buffers")
	add(s.DSCP != 0, fmt.Sprint("DSCP ", s.DSCP))
	add(s.NoFastPaths, "no fast paths")
	return strings.Join(parts, ", ")
}

// failure says why a test failed, and is empty if it did not.
func failure(res *speedtest.Result) string {
	if res.Success {
		return ""
	}
	return Printable(cmp.Or(res.Error, "no reason was recorded"))
}
