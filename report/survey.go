package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/survey"
)

// This file puts a survey into words, once for both the text and the page.

var stepLabels = map[survey.StepName]string{
	survey.StepIdle: "Idle", survey.StepMaxDatagram: "Datagram", survey.StepDownload: "Download", survey.StepUpload: "Upload",
	survey.StepBoth: "Both", survey.StepUDPDownload: "UDP down", survey.StepUDPUpload: "UDP up",
}

func stepLabel(name survey.StepName) string { return cmp.Or(stepLabels[name], Printable(string(name))) }

var downThenUp = [...]speedtest.Direction{speedtest.Download, speedtest.Upload}

// stepHeadline is a step's answer, or why it has none.
func stepHeadline(res *survey.Result, step survey.Step) headline {
	h := headline{Label: stepLabel(step.Name)}
	switch step.Name {
	case survey.StepIdle:
		h.Figure, h.Note = describeIdle(res.Idle)
	case survey.StepMaxDatagram:
		h.Figure, h.Note = describeDatagrams(res.MaxDatagram)
	case survey.StepUDPDownload:
		h.Figure, h.Note = describeCapacity(res.UDPCapacity.Search(speedtest.Download))
	case survey.StepUDPUpload:
		h.Figure, h.Note = describeCapacity(res.UDPCapacity.Search(speedtest.Upload))
	}
	for name, load := range res.Loads {
		if name == step.Name {
			h.Figure, h.Note = load.Rate.String(), describeSurveyLoad(load)
		}
	}
	status := Printable(strings.ReplaceAll(string(step.Status), "_", " "))
	switch {
	case step.Status == survey.Done:
		h.Figure = cmp.Or(h.Figure, notMeasured)
	case h.Figure == "":
		h.Figure = status
	default:
		h.Note += "; " + status + " before its end"
	}
	return h
}

func describeIdle(idle *survey.Latency) (figure, note string) {
	if idle == nil || idle.RTT == nil {
		return "", ""
	}
	if note = "median round trip"; idle.Lost > 0 {
		note += fmt.Sprintf("; %d of %d probes lost", idle.Lost, idle.Sent)
	}
	return formatTime(idle.RTT.P50), note
}

func describeDatagrams(found *survey.MaxDatagram) (figure, note string) {
	if found == nil {
		return "", ""
	}
	size := func(n int) string { return formatCount(int64(n)) + " bytes" }
	switch down, up := found.Download, found.Upload; {
	case down == up && found.UploadSearch != nil && found.UploadSearch.Larger == "":
		figure, note = size(up), "or more: a test can send no larger one"
	case down == up:
		figure, note = size(up), "the largest in each direction"
	case down == 0 || up != 0 && up < down:
		figure, note = size(up), "the largest up; "+formatKnown(nonZero(down), size)+" down"
	default:
		figure, note = size(down), "the largest down; "+formatKnown(nonZero(up), size)+" up"
	}
	if orZero(found.UploadSearch).MayBeFragmented || orZero(found.DownloadSearch).MayBeFragmented {
		note += "; it may arrive in fragments"
	}
	return figure, note
}

func describeCapacity(found *survey.CapacityResult) (figure, note string) {
	if found == nil {
		return "", ""
	}
	if note = "capacity"; found.Limit != survey.LimitPath {
		note = "or more: limited by " + Printable(found.Limit.Subject())
	} else if found.IPRate > 0 {
		note += ", or " + found.IPRate.String() + " at the IP layer"
	}
	return found.Rate.String(), note
}

func describeSurveyLoad(load *survey.Load) string {
	note := "latency " + notMeasured
	switch l := orZero(load.Latency); {
	case l.RTT != nil && l.Added != nil:
		note = "latency " + signed(formatTime(*l.Added))
	case l.RTT != nil:
		note = "round trip " + formatTime(l.RTT.P50)
	case l.Sent > 0:
		note = "no probe was answered"
	}
	if down, up := load.Flow(speedtest.Download), load.Flow(speedtest.Upload); down != nil && up != nil {
		note += fmt.Sprintf("; %v down, %v up", down.Rate, up.Rate)
	}
	if load.Limit != "" {
		note += "; limited by " + Printable(load.Limit.Subject())
	}
	return note
}

func verdict(res *survey.Result) (sentences []string) {
	for _, f := range res.Verdict {
		sentences = append(sentences, Printable(f.Message))
	}
	return sentences
}

func surveyFailure(res *survey.Result) string {
	return failure(&speedtest.Result{Success: res.Success, Error: res.Error})
}

// roundTripSection has the probes of each step.
func roundTripSection(res *survey.Result) section {
	s := section{Title: "Round trips"}
	add := func(label string, l *survey.Latency) {
		if l != nil {
			s.addRoundTrips(label, l.RTT, l.Sent, l.Lost, !l.OverStream)
		}
	}
	add("idle", res.Idle)
	for name, load := range res.Loads {
		add(string(name), load.Latency)
	}
	if orZero(res.Idle).OverStream {
		s.addf("probes", "%s", onAStream)
	}
	return s
}

// surveySections are the details that only the page shows.
func surveySections(res *survey.Result) []section {
	loads, udp, run := section{Title: "Loads"}, section{Title: "Datagrams"}, section{Title: "Survey"}
	for name, load := range res.Loads {
		var flows []string
		for _, flow := range load.Flows {
			text := formatBytes(flow.Bytes) + " " + strings.TrimSuffix(string(flow.Direction), "load")
			if hop := flow.Path; hop != nil {
				text += fmt.Sprintf(", %s (%s)", formatCountOf(hop.Retransmits, "retransmit"), strings.TrimSpace(strings.ToUpper(hop.Protocol)+" "+hop.Congestion))
			}
			flows = append(flows, text)
		}
		loads.addf(string(name), "%s", strings.Join(flows, "; "))
	}
	for _, direction := range downThenUp {
		var parts []string
		if found := res.MaxDatagram.Search(direction); found != nil && found.Larger != "" {
			parts = append(parts, fmt.Sprintf("%s bytes arrive, and one more is %s", formatCount(int64(found.Size)), found.Larger))
			if found.MTU > 0 {
				parts = append(parts, "MTU "+formatCount(int64(found.MTU)))
			}
		}
		if found := res.UDPCapacity.Search(direction); found != nil && found.Loss != nil {
			parts = append(parts, fmt.Sprintf("%s lost at %v, in %s-byte payloads", formatShare(*found.Loss), found.Rate, formatCount(int64(found.PayloadSize))))
		}
		if parts != nil {
			udp.addf(string(direction), "%s", strings.Join(parts, "; "))
		}
	}
	run.addOrigin(res.Client, res.Peer, res.Start)
	run.addf("took", "%s", formatTime(res.Elapsed))
	settings := formatCountOf(int64(res.Settings.Streams), "stream") + " for " + formatTime(res.Settings.Duration) + " in each load"
	if res.Settings.MaxBytes > 0 {
		settings += ", up to " + formatBytes(res.Settings.MaxBytes) + " in all"
	}
	run.addf("settings", "%s", settings)
	return slices.DeleteFunc([]section{roundTripSection(res), loads, udp, run}, func(s section) bool { return len(s.Facts) == 0 })
}
