package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/survey"
)

// omissions are what a trend was given and could not use.
type omissions struct {
	// damage describes the first maxDamage of the damaged parts.
	damage                                             []string
	damaged, unfinished, undated, probeLines, unsuited int64
	// barren names the files that gave no result.
	barren []string
}

const maxDamage = 10

// Omitted says in sentences what was given to the trend and is not in it: damaged records,
// tests that never finished, and results of a kind that has no trend.
func (t *Trend) Omitted() []string {
	o := t.omitted
	sentences := append([]string(nil), o.damage...)
	add := func(n int64, noun, rest string) {
		if n > 0 {
			sentences = append(sentences, formatCountOf(n, noun)+rest)
		}
	}
	add(o.damaged-maxDamage, "more record", " that cannot be read")
	add(o.unfinished, "test", " that began and left no result: killed, or still running")
	add(o.undated, "result", " with no start time, as 0.1.0 saved them with ping -J")
	add(o.probeLines, "line", " of latency probes in a server's log: only the client has their figures")
	add(o.unsuited, "comparison", " of two paths, for which there is no trend")
	return sentences
}

func (o *omissions) addDamage(name string, line int, cause error) {
	if o.damaged++; o.damaged <= maxDamage {
		o.damage = append(o.damage, Printable(fmt.Sprintf("%s, line %d: %v", name, line, cause)))
	}
}

// Read adds every result in a log: what [NewJSON], [NewJSONLines], [NewPingJSONLines] or
// [SurveyJSON] wrote, any number of times and in any mixture. It holds one record in memory at a time.
//
// A record that [ReadAny] would refuse loses only itself, even if the next one follows on the
// same line, and [Trend.Omitted] then says where it is. So the error is only that of reading.
//
// The name is for messages. It also stands for the host that wrote a log of several results,
// if those do not name it, as a server's do not.
func (t *Trend) Read(name string, r io.Reader) error {
	log := &logReader{trend: t, name: name, pings: pingReader{running: map[PingTarget]*PingRecorder{}}}
	records := bufio.NewScanner(fullReader{asUTF8(r)})
	records.Buffer(make([]byte, 64<<10), maxSaved)
	records.Split(splitRecords)
	line := 1
	for ; records.Scan(); line += countLines(records.Bytes()) {
		log.take(line, records.Bytes())
	}
	log.finish(line)
	if errors.Is(records.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("one of its records is larger than %d MiB", maxSaved>>20)
	}
	return records.Err()
}

// A position is where in a log a result was. It is zero for one that was not read.
type position struct {
	log  *logReader
	line int
}

// A logReader adds the records of one log to a trend.
type logReader struct {
	trend *Trend
	name  string
	pings pingReader
	// first waits until it is known whether it is the only result.
	first            any
	firstLine        int
	records, results int
	// running has the lines on which tests began that have not ended.
	running []int
	// Of the results that were lost, lostStart is the latest start that can still be read, and
	// lostLine the line of the last one that shows none.
	lostStart time.Time
	lostLine  int
}

// aroundRecords also lets a log be a JSON list, or be joined from files with byte-order marks.
const aroundRecords = " \t\r\n[,]\ufeff"

// take reads a piece from [splitRecords]: a record, perhaps with other text after it.
func (l *logReader) take(line int, piece []byte) {
	text := bytes.TrimLeft(piece, aroundRecords)
	line += countLines(piece[:len(piece)-len(text)])
	if text = bytes.TrimRight(text, aroundRecords); len(text) == 0 {
		return
	}
	l.records++
	err := l.decode(line, text)
	if errors.Is(err, errNotJSON) {
		if record, rest := cutRecord(text); record != nil {
			rest = bytes.TrimLeft(rest, aroundRecords)
			l.lose(line, text, l.decode(line, record))
			line, text = line+countLines(text[:len(text)-len(rest)]), rest
		}
	}
	l.lose(line, text, err)
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

var errNotJSON = errors.New("it is cut off, or is not JSON")

func (l *logReader) decode(line int, text []byte) error {
	var value savedValue
	text = cutLists(text)
	err := value.UnmarshalJSON(text)
	switch {
	case err != nil && !json.Valid(text):
		return errNotJSON
	case value.ping:
		err = l.pings.read(text)
		l.addPings(line)
	case err != nil:
	case value.event == startEvent:
		l.running = append(l.running, line)
	case value.result != nil:
		if value.event != "" {
			l.testEnded()
		}
		l.add(line, value.result)
	}
	return err
}

func (l *logReader) testEnded() { l.running = l.running[:max(len(l.running)-1, 0)] }

// lose notes text that could not be read. It does nothing if the cause is nil.
func (l *logReader) lose(line int, text []byte, cause error) {
	if cause == nil {
		return
	}
	l.trend.omitted.addDamage(l.name, line, cause)
	// A crash may leave zeros in place of a record. Other text, such as a message, was none.
	if !bytes.ContainsAny(text, "{\x00") {
		return
	}
	l.testEnded() // so that it is not reported twice
	var start time.Time
	if found := savedStart.FindSubmatch(text); found == nil || start.UnmarshalText(found[1]) != nil {
		l.lostLine = line
	} else if start.After(l.lostStart) {
		l.lostStart = start
	}
}

var savedStart = regexp.MustCompile(`"start":\s*"([^"]+)"`)

// lostLater reports whether the log of a point has lost a result that may be later.
func (p point) lostLater() bool {
	return p.log != nil && (p.log.lostLine > p.line || p.log.lostStart.After(p.start))
}

func (l *logReader) addPings(line int) {
	for _, res := range l.pings.Results {
		l.add(line, res)
	}
	l.pings.Results, l.pings.kept = nil, 0
}

func (l *logReader) add(line int, saved any) {
	if l.results++; l.results == 1 {
		l.first, l.firstLine = saved, line
		return
	}
	if l.results == 2 {
		l.trend.addSaved(l.name, position{l, l.firstLine}, l.first)
	}
	l.trend.addSaved(l.name, position{l, line}, saved)
}

func (l *logReader) finish(line int) {
	for target := range l.pings.running {
		l.pings.abandon(target)
	}
	l.addPings(line)
	o := &l.trend.omitted
	switch l.results {
	case 0:
		o.barren = append(o.barren, l.name)
	case 1: // files of one result each would otherwise be a series each
		l.trend.addSaved("", position{l, l.firstLine}, l.first)
	}
	if l.records == 0 {
		o.addDamage(l.name, 1, errors.New("it is empty"))
	}
	if o.unfinished += int64(len(l.running)); len(l.running) > 0 {
		l.lostLine = max(l.lostLine, l.running[len(l.running)-1])
	}
	l.first, l.running, l.pings = nil, nil, pingReader{} // points keep the reader
}

func (t *Trend) addSaved(log string, at position, saved any) {
	t.reading = at
	switch res := saved.(type) {
	case *speedtest.Result:
		t.addTest(log, res)
	case *survey.Result:
		t.add(surveyPoint(log, res))
	case PingResult:
		t.add(pingPoint(log, res))
	default:
		t.omitted.unsuited++
	}
	t.reading = position{}
}

// A fullReader fills each buffer, so that a long record is not scanned again after every read.
type fullReader struct{ io.Reader }

func (f fullReader) Read(p []byte) (int, error) {
	n, err := io.ReadFull(f.Reader, p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

// cutLists cuts a record's long lists to their first entries. A trend does not use them, and they
// would take most of its time. Their entries hold only numbers, so no bracket is in a string.
func cutLists(text []byte) []byte {
	for _, key := range [...]string{`"intervals":`, `"rtt_histogram":`} {
		var short []byte
		for {
			before, after, found := bytes.Cut(text, []byte(key))
			list := bytes.TrimSpace(after)
			first, end := closing(list, '{', '}'), closing(list, '[', ']')
			if !found || !bytes.HasPrefix(list, []byte("[")) || first >= end {
				break
			}
			short = append(append(append(short, before...), key...), list[:first+1]...)
			text = list[end:]
		}
		if short != nil {
			text = append(short, text...)
		}
	}
	return text
}

// closing returns the index of the bracket that closes the first one opened, or else 0.
func closing(text []byte, opens, closes byte) int {
	depth := 0
	for i, b := range text {
		switch b {
		case opens:
			depth++
		case closes:
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return 0
}
