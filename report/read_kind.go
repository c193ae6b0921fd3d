package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/speedtest/speedtest/survey"
)

// decodeKind decodes a saved value that has a "kind", which a single test's result has not.
func decodeKind(kind string, text []byte) (any, error) {
	var saved any
	switch kind {
	case survey.ComparisonKind:
		saved = new(survey.Comparison)
	default:
		return nil, fmt.Errorf("its kind is %q, which this version does not know: use a newer speedtest", kind)
	}
	w := shapeWalker{Decoder: json.NewDecoder(bytes.NewReader(text))}
	w.UseNumber()
	if _, err := w.value(&key{keys: keysOf(reflect.TypeOf(saved))}); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, saved); err != nil {
		return nil, describeDecodeError(err)
	}
	return saved, nil
}
