package report

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/speedtest/speedtest"
)

// maxSaved bounds a saved result. A day of one-second intervals in both
// directions, with latency, takes about an eighth of it.
const maxSaved = 512 << 20

// Read decodes the one result that [NewJSON] or [NewJSONLines] wrote, from up
// to 512 MiB of UTF-8, or of UTF-16 with a byte-order mark. It ignores keys that
// it does not know, and refuses a newer [speedtest.Schema] or a result from which
// a figure has been removed, or in which a count or a time is negative.
func Read(r io.Reader) (*speedtest.Result, error) {
	saved, err := ReadAny(r)
	res, single := saved.(*speedtest.Result)
	if err == nil && !single {
		err = errors.New("it is a ping, or sums up several tests, and is not the result of one test")
	}
	return res, err
}

// ReadAny is [Read] for anything that the command saves. It returns a [*speedtest.Result],
// a [*survey.Result], a [*survey.Comparison] or a [*PingLog].
func ReadAny(r io.Reader) (any, error) {
	text := bufio.NewReaderSize(asUTF8(r), maxPingRecord)
	if startsPing(text) {
		return readPings(text)
	}
	limited := &io.LimitedReader{R: text, N: maxSaved + 1}
	res, err := readValues(json.NewDecoder(limited))
	if limited.N == 0 {
		return nil, fmt.Errorf("it is larger than %d MiB", maxSaved>>20)
	}
	return res, err
}

// asUTF8 decodes UTF-16 that begins with a byte-order mark, and drops the mark.
func asUTF8(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

func readValues(decoder *json.Decoder) (any, error) {
	var value savedValue
	for value.result == nil {
		from := decoder.InputOffset()
		err := decoder.Decode(&value)
		switch syntax, broken := errors.AsType[*json.SyntaxError](err); {
		case broken:
			return nil, fmt.Errorf("it is not JSON near byte %d: %w", syntax.Offset, err)
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, errors.New("it is cut off in the middle of its JSON")
		case errors.Is(err, io.EOF) && from == 0:
			return nil, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return nil, errors.New("its JSON lines end before the result: the test did not finish")
		case err != nil:
			return nil, err
		}
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows its first result: save each test in a file of its own")
	}
	return value.result, nil
}

// A savedValue is one JSON value of a file. Its result is nil for any other event.
type savedValue struct {
	event  string
	result any
	// ping is set for a record of a ping, which is not decoded.
	ping bool
}

func (v *savedValue) UnmarshalJSON(text []byte) (err error) {
	var head struct {
		Event           string
		Kind            string
		Schema          float64
		Success, Target *skipped
	}
	_ = json.Unmarshal(text, &head) // a bad value is found below
	v.event, v.ping = head.Event, head.Target != nil && head.Schema == 0
	if head.Event != "" && head.Event != resultEvent {
		return nil
	}
	if err := checkSchema(int(head.Schema)); err != nil {
		return err
	}
	if head.Kind != "" {
		v.result, err = decodeKind(head.Kind, text)
		return err
	}
	if err := checkShape(text, resultKeys()); err != nil {
		return err
	}
	res := new(speedtest.Result)
	if err := json.Unmarshal(text, res); err != nil {
		return describeDecodeError(err)
	}
	if head.Success == nil {
		return errors.New(`it is not a speedtest result: it has no "success"`)
	}
	// The mode decides which figures are shown, so a wrong one would hide loss.
	if mode := res.Settings.Mode; mode != "" && mode != speedtest.TCP && mode != speedtest.UDP {
		return fmt.Errorf(`its key "settings.mode" holds %q, not %q or %q`, mode, speedtest.TCP, speedtest.UDP)
	}
	if res.Protocol == "" {
		migrate(res)
	}
	v.result = res
	return checkOptional(res)
}

// migrate fills in what a result of release 0.1.0, which names no protocol, leaves unsaid.
func migrate(res *speedtest.Result) {
	res.Protocol = "spt1"
	res.Settings.Latency = res.Latency != nil || strings.HasPrefix(res.Error, "latency line: ")
	for _, flow := range res.Flows {
		res.Settings.Zeros = !res.Settings.Incompressible
		// Only TCP's figures show that the line was a stream.
		if res.Settings.Mode == speedtest.UDP && orZero(flow.Path).Protocol == "tcp" {
			res.Settings.OverStream = true
		}
	}
}

func checkSchema(schema int) error {
	switch {
	case schema < 1:
		return errors.New(`it is not a speedtest result: it is no JSON object with a "schema" of 1 or more`)
	case schema > speedtest.Schema:
		return fmt.Errorf("it has schema %d, and this version reads up to schema %d: use a newer speedtest", schema, speedtest.Schema)
	}
	return nil
}

// describeDecodeError speaks of the file's keys, not of Go's types.
func describeDecodeError(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return wrongType(wrong.Field, wrong)
	}
	if wrong, ok := errors.AsType[*time.ParseError](err); ok {
		return fmt.Errorf("its time %q is not in the form 2006-01-02T15:04:05+07:00", wrong.Value)
	}
	return fmt.Errorf("it holds a bad value: %w", err)
}

func wrongType(path string, wrong *json.UnmarshalTypeError) error {
	return fmt.Errorf("its key %q cannot hold a JSON %s", path, wrong.Value)
}
