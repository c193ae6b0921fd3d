package report

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// maxPingRecord bounds one record. A result takes up to a third of it, or two if indented.
const maxPingRecord = 256 << 10

// A PingLog is what [NewPingJSONLines] wrote, in one run or several.
type PingLog struct {
	// Results has one for each target of each run. Probes that no result follows, as after
	// a crash, are summed up in one that has failed.
	Results []PingResult
	// Damaged counts the records that were left out for not being JSON.
	Damaged int
}

// startsPing reports whether the first record is a ping's, and consumes nothing. Those
// alone name a target and no schema.
func startsPing(r *bufio.Reader) bool {
	text, _ := r.Peek(maxPingRecord) // the decoder of the text repeats an error
	for range 2 {                    // a log that was trimmed may start in the middle of a line
		length, record, _ := splitRecords(text, true)
		var head struct{ Target, Schema *skipped }
		if length < maxPingRecord && json.NewDecoder(bytes.NewReader(record)).Decode(&head) == nil {
			return head.Target != nil && head.Schema == nil
		}
		text = text[length:]
	}
	return false
}

// readPings keeps no probes, so it takes a log of any length.
func readPings(r io.Reader) (any, error) {
	reader := pingReader{running: map[PingTarget]*PingRecorder{}}
	records := bufio.NewScanner(r)
	records.Buffer(nil, maxPingRecord)
	records.Split(splitRecords)
	for line := 1; records.Scan(); line += bytes.Count(records.Bytes(), []byte("\n")) {
		if err := reader.read(records.Bytes()); err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
	if err := records.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, errors.New("it has a line that is longer than any that a ping writes")
	} else if err != nil {
		return nil, err
	}
	for _, target := range slices.SortedFunc(maps.Keys(reader.running), func(a, b PingTarget) int { return cmp.Compare(a.String(), b.String()) }) {
		reader.abandon(target)
	}
	return &reader.PingLog, nil
}

// splitRecords cuts before each object that starts a line, and before one that was appended
// to half of a line. No string can look like that, since quotes are escaped there.
func splitRecords(data []byte, atEOF bool) (advance int, record []byte, err error) {
	for advance = 1; advance < len(data); advance++ {
		if data[advance] == '{' && (data[advance-1] == '\n' || opensRecord(data[advance+1:])) {
			return advance, data[:advance], nil
		}
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// opensRecord reports whether what follows a brace is a key that only a record begins with.
func opensRecord(text []byte) bool {
	text = bytes.TrimLeft(text, " \t\r\n")
	return bytes.HasPrefix(text, []byte(`"event":`)) || bytes.HasPrefix(text, []byte(`"schema":`))
}

// cutRecord splits a whole object from other text after it. The record is nil if there is none.
func cutRecord(text []byte) (record, rest []byte) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if !bytes.HasPrefix(text, []byte("{")) || decoder.Decode(new(skipped)) != nil {
		return nil, text
	}
	return text[:decoder.InputOffset()], text[decoder.InputOffset():]
}

type pingReader struct {
	PingLog
	running map[PingTarget]*PingRecorder
	kept    int // bytes of results
}

func (r *pingReader) read(text []byte) error {
	// A crash may leave zeros in place of what it had yet to write.
	if text = bytes.Trim(text, " \t\r\n\x00"); len(text) == 0 {
		return nil
	}
	var head struct {
		PingTarget
		Event   string
		Success *skipped
		RTT     *skipped `json:"rtt_us"`
	}
	switch err := json.Unmarshal(text, &head); {
	case errors.As(err, new(*json.SyntaxError)):
		r.Damaged++
		if record, _ := cutRecord(text); record != nil {
			return r.read(record)
		}
		return nil
	case err != nil:
		return describeDecodeError(err)
	case head.Address == "":
		return errors.New(`it has no "target", so it is not a ping's: keep pings in a file of their own`)
	case head.Event == probeEvent:
		return r.readProbe(head.PingTarget, text, head.RTT != nil)
	case head.Event != "" && head.Event != resultEvent:
		return fmt.Errorf(`its key "event" holds %q, not %q or %q`, head.Event, probeEvent, resultEvent)
	case head.Success == nil:
		return missingKey("success")
	}
	return r.readResult(text)
}

func (r *pingReader) readProbe(target PingTarget, text []byte, hasRTT bool) error {
	var probe stats.Probe
	switch err := probe.UnmarshalJSON(text); {
	case err != nil:
		return describeDecodeError(err)
	case probe.Sent.IsZero():
		return missingKey("sent_at")
	case probe.Measured() && !hasRTT:
		return missingKey("rtt_us")
	case probe.RTT < 0:
		return errors.New(`its key "rtt_us" is negative`)
	case !probe.Measured() && probe.Status != stats.ProbeLost && probe.Status != stats.ProbeDuplicate:
		return fmt.Errorf(`its key "status" holds %q, which this version does not know`, probe.Status)
	case r.running[target] != nil && r.running[target].add(probe):
		return nil
	case len(r.running)+len(r.Results) >= speedtest.MaxStreams:
		return fmt.Errorf("it has more than %d runs", speedtest.MaxStreams)
	}
	r.abandon(target)
	r.running[target] = new(PingRecorder)
	r.running[target].Add(probe)
	return nil
}

// abandon sums up the probes of a run that has no result.
func (r *pingReader) abandon(target PingTarget) {
	if probes := r.running[target]; probes != nil {
		res := probes.Row(target).PingResult
		res.Success, res.Error = false, "the probes have no result after them: the ping is still running, or was killed"
		res.Start, res.Intervals = probes.Timeline()
		r.keep(res)
	}
}

func (r *pingReader) keep(res PingResult) {
	// Release 0.1.0 saved no mode, and counted local drops only on a datagram socket.
	res.OverStream = res.overStream()
	res.lineUnknown = !res.OverStream && res.Settings.Mode != speedtest.UDP && res.LocalDrops == nil
	r.Results = append(r.Results, res)
}

// pingKeys adds those of the summary, since the walker does not look into embedded structs.
var pingKeys = sync.OnceValue(func() []key {
	keys := slices.DeleteFunc(keysOf(reflect.TypeFor[PingResult]()), func(k key) bool { return k.name == "" })
	return append(keys, keysOf(reflect.TypeFor[stats.Latency]())...)
})

func (r *pingReader) readResult(text []byte) error {
	if r.kept += len(text); r.kept > maxSaved {
		return fmt.Errorf("its results are larger than %d MiB", maxSaved>>20)
	}
	if err := checkShape(text, pingKeys()); err != nil {
		return err
	}
	var res PingResult
	switch err := json.Unmarshal(text, &res); {
	case err != nil:
		return describeDecodeError(err)
	case res.Received > 0 && res.RTT == nil:
		return missingKey("rtt_us")
	case res.Sent != res.Received+res.Lost+res.InFlight:
		return errors.New(`its key "sent" is not the sum of "received", "lost" and "in_flight"`)
	}
	// Release 0.1.0 saved no timeline, but its probes give one.
	probes := r.running[res.PingTarget]
	if probes != nil && res.Start.IsZero() && probes.total.received == res.Received {
		res.Start, res.Intervals = probes.Timeline()
	} else if probes != nil && probes.origin.Add(probes.last).Before(res.Start) {
		r.abandon(res.PingTarget)
	}
	delete(r.running, res.PingTarget)
	r.keep(res)
	return nil
}
