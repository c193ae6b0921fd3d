package report

import (
	"bytes"
	"cmp"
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
// it does not know, and refuses a newer [speedtest.Schema].
func Read(r io.Reader) (*speedtest.Result, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSaved+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxSaved {
		return nil, fmt.Errorf("it is larger than %d MiB", maxSaved>>20)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		var value struct {
			speedtest.Result
			Event   string `json:"event"`
			Success *bool  `json:"success"`
		}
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
		case value.Event != "" && value.Event != resultEvent:
			continue
		case err != nil:
			// Decoding stopped short, perhaps of a schema that explains why.
			var head struct{ Schema float64 }
			_ = json.Unmarshal(text[from:decoder.InputOffset()], &head)
			return nil, cmp.Or(checkSchema(int(head.Schema)), describeDecodeError(err))
		}
		if err := checkSchema(value.Schema); err != nil {
			return nil, err
		}
		if value.Success == nil {
			return nil, errors.New(`it is not a speedtest result: it has no "success"`)
		}
		// The mode decides which figures are shown, so a wrong one would hide loss.
		if mode := value.Settings.Mode; mode != "" && mode != speedtest.TCP && mode != speedtest.UDP {
			return nil, fmt.Errorf(`its key "settings.mode" holds %q, not %q or %q`, mode, speedtest.TCP, speedtest.UDP)
		}
		if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
			return nil, errors.New("more follows its first result: save each test in a file of its own")
		}
		value.Result.Success = *value.Success
		if value.Protocol == "" {
			migrate(&value.Result)
		}
		return &value.Result, nil
	}
}

// migrate fills in what a result of release 0.1.0, which names no protocol, leaves unsaid.
func migrate(res *speedtest.Result) {
	res.Protocol = "spt1"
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
		return fmt.Errorf("its key %q cannot hold a JSON %s", strings.TrimPrefix(wrong.Field, "Result."), wrong.Value)
	}
	if wrong, ok := errors.AsType[*time.ParseError](err); ok {
		return fmt.Errorf("its time %q is not in the form 2006-01-02T15:04:05+07:00", wrong.Value)
	}
	return fmt.Errorf("it holds a bad value: %w", err)
}
