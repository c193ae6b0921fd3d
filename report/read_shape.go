package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// checkShape refuses a result that lacks a key which is always saved, since decoding
// would make it zero. That also keeps each entry of a list near its size in memory. It
// refuses a negative figure too, which would meet any maximum.
//
// So a key that is added to the schema must be omitempty or omitzero. The text must be
// valid JSON.
func checkShape(text []byte, keys []key) error {
	w := shapeWalker{Decoder: json.NewDecoder(bytes.NewReader(text))}
	w.UseNumber()
	_, err := w.value(&key{keys: keys})
	return err
}

// resultKeys is worked out once, since a log may hold many results.
var resultKeys = sync.OnceValue(func() []key {
	keys := keysOf(reflect.TypeFor[speedtest.Result]())
	for i := range keys {
		keys[i].required = false // Read knows which of these matter
	}
	return keys
})

// A key describes a member of an object. If it holds an object or a list of them, keys
// describes those.
type key struct {
	name     string
	required bool
	count    bool // it holds an int64
	keys     []key
}

func keysOf(t reflect.Type) (keys []key) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]() {
		return nil
	}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		keys = append(keys, key{name: name, required: options == "", count: field.Type == reflect.TypeFor[int64](), keys: keysOf(field.Type)})
	}
	return keys
}

// maxValue bounds a text or a list of numbers. The longest has a count for each stream.
const maxValue = 32 * speedtest.MaxStreams

// A skipped takes any value, and keeps only its length and sign.
type skipped struct {
	length   int
	negative bool
	// iperf3 is set for the name of that source, which gives fewer counts.
	iperf3 bool
}

func (s *skipped) UnmarshalJSON(text []byte) error {
	s.iperf3 = string(text) == `"`+string(stats.IPerf3Peer)+`"`
	if s.length = len(text); text[0] == '-' {
		n, _ := strconv.ParseFloat(string(text), 64) // out of range, it is infinite
		s.negative = n < 0
	}
	return nil
}

type shapeWalker struct {
	*json.Decoder
	path []string
	// entries counts those of all the lists that each key has held.
	entries map[*key]int
	// fewCounts is set if the object in hand has named a source that counts no repeats.
	fewCounts bool
}

// value reads what a key holds, and reports whether that was other than null.
func (w *shapeWalker) value(k *key) (present bool, err error) {
	if k.count {
		var count *int64
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](w.Decode(&count)); ok {
			return false, wrongType(w.here(), wrong)
		}
		return count != nil, w.checkSign(orZero(count) < 0)
	}
	if k.keys == nil {
		var value *skipped
		if err = w.Decode(&value); orZero(value).length > maxValue {
			err = fmt.Errorf("its key %q holds more than a test can save", w.here())
		}
		w.fewCounts = w.fewCounts || k.name == "source" && orZero(value).iperf3
		return value != nil, cmp.Or(err, w.checkSign(orZero(value).negative))
	}
	token, err := w.Token()
	switch token {
	case json.Delim('{'):
		err = w.object(k.keys)
	case json.Delim('['):
		err = w.list(k)
	}
	return token != nil, err
}

// signedKey matches the figures that are differences. An interval's loss falls when
// packets prove only late.
var signedKey = regexp.MustCompile(`added_(upstream_|downstream_)?us$|_with_clock_offset_us\.|\]\.lost_packets$|^changes\[\d+\]\.(estimate|interval\.)`)

func (w *shapeWalker) checkSign(negative bool) error {
	if negative && !signedKey.MatchString(w.here()) {
		return fmt.Errorf("its key %q is negative", w.here())
	}
	return nil
}

func (w *shapeWalker) object(keys []key) error {
	found, outer := make([]bool, len(keys)), w.fewCounts
	defer func() { w.fewCounts = outer }()
	for w.More() {
		token, err := w.Token()
		name, _ := token.(string)
		i := slices.IndexFunc(keys, func(k key) bool { return strings.EqualFold(k.name, name) }) // as the decoder matches
		switch {
		case err != nil:
		case i < 0:
			err = w.Decode(new(skipped))
		default:
			w.path = append(w.path, "."+keys[i].name)
			found[i], err = w.value(&keys[i])
			w.path = w.path[:len(w.path)-1]
		}
		if err != nil {
			return err
		}
	}
	for i, k := range keys {
		if k.required && !found[i] && (!w.fewCounts || k.name != "duplicate_packets" && k.name != "out_of_order_packets") {
			return missingKey(strings.TrimPrefix(w.here()+"."+k.name, "."))
		}
	}
	_, err := w.Token()
	return err
}

func (w *shapeWalker) list(k *key) error {
	if w.entries == nil {
		w.entries = map[*key]int{}
	}
	for i := 0; w.More(); i++ {
		if w.entries[k]++; w.entries[k] > speedtest.MaxStreams && k.name != "intervals" {
			return fmt.Errorf("its key %q lists more than the %d that a test can have", w.here(), speedtest.MaxStreams)
		}
		w.path = append(w.path, "["+strconv.Itoa(i)+"]")
		if token, _ := w.Token(); token != json.Delim('{') {
			return fmt.Errorf("its entry %q is not an object", w.here())
		}
		if err := w.object(k.keys); err != nil {
			return err
		}
		w.path = w.path[:len(w.path)-1]
	}
	_, err := w.Token()
	return err
}

func (w *shapeWalker) here() string { return strings.TrimPrefix(strings.Join(w.path, ""), ".") }

// checkOptional refuses a result that lacks a key which its other keys imply, where
// that would show as a zero or let a gate pass.
func checkOptional(res *speedtest.Result) error {
	var uploads, downloads []*speedtest.Flow
	for _, stream := range res.Streams {
		uploads, downloads = append(uploads, stream.Upload), append(downloads, stream.Download)
	}
	if err := cmp.Or(
		checkTotal(res.Settings, speedtest.Upload, res.Upload, uploads),
		checkTotal(res.Settings, speedtest.Download, res.Download, downloads),
	); err != nil {
		return err
	}
	switch e := res.Exchanges; {
	case e == nil && res.Settings.Workload != speedtest.Bulk:
		return missingKey("exchanges")
	case e == nil:
	case res.Settings.Workload == speedtest.Bulk:
		return missingKey("settings.workload")
	case e.PerSecond > 0 && e.Elapsed == 0:
		return missingKey("exchanges.seconds")
	case e.RTT != nil && e.LongestStall == nil:
		return missingKey("exchanges.longest_stall") // it shows outages
	}
	latency := orZero(res.Latency)
	if loaded := orZero(latency.Loaded); loaded.Lost > 0 && loaded.Received > 0 && len(latency.Intervals) == 0 {
		return missingKey("latency.intervals") // they show outages
	}
	return nil
}

// checkTotal is checkOptional for one direction. A test that failed may lack any part
// of that, but not one which a stream has.
func checkTotal(s speedtest.Settings, direction speedtest.Direction, total *speedtest.Flow, streams []*speedtest.Flow) error {
	flow := orZero(total)
	timed := flow.Timing != ""
	asked, sent, paused, received := s.Direction == direction || s.Direction == speedtest.Bidirectional, false, false, timed
	for _, stream := range streams {
		if stream != nil {
			asked, sent, paused = true, sent || stream.Sender != stats.Sent{}, paused || stream.Sender.Paused > 0
			received = received || stream.Receiver != stats.Received{}
		}
	}
	switch name := string(direction); {
	case asked && total == nil:
		return missingKey(name)
	case sent && flow.Sender == stats.Sent{}:
		return missingKey(name + ".sender")
	case paused && flow.Sender.Paused == 0:
		return missingKey(name + ".sender.paused_s")
	case received && flow.Receiver == stats.Received{}:
		return missingKey(name + ".receiver")
	case timed && flow.Rate == 0:
		return missingKey(name + ".bits_per_second")
	case timed && flow.Elapsed == 0:
		return missingKey(name + ".seconds")
	case flow.Receiver.Packets > 0 && s.Mode == "":
		return missingKey("settings.mode")
	}
	return nil
}

func missingKey(path string) error { return fmt.Errorf("its key %q is missing or null", path) }
