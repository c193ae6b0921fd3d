package report

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/speedtest/speedtest/survey"
)

// decodeKind decodes a saved value that has a "kind", which a single test's result has not.
func decodeKind(kind string, text []byte) (any, error) {
	var saved any
	switch kind {
	case survey.ComparisonKind:
		saved = new(survey.Comparison)
	case survey.Kind:
		saved = new(survey.Result)
	default:
		return nil, fmt.Errorf("its kind is %q, which this version does not know: use a newer speedtest", kind)
	}
	if err := checkShape(text, keysOf(reflect.TypeOf(saved))); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, saved); err != nil {
		return nil, describeDecodeError(err)
	}
	if res, ok := saved.(*survey.Result); ok {
		return res, checkSurvey(res)
	}
	return saved, nil
}

// checkSurvey refuses a survey that lacks a key which its other keys imply, as checkOptional does a test.
func checkSurvey(res *survey.Result) error {
	sizes := orZero(res.MaxDatagram)
	for i, size := range [...]int{sizes.Download, sizes.Upload} {
		direction := downThenUp[i]
		if size != orZero(res.MaxDatagram.Search(direction)).Size {
			return fmt.Errorf(`its keys "max_datagram.%s" and "max_datagram.%[1]s_search.size" differ, or one is missing`, direction)
		}
		if found := res.UDPCapacity.Search(direction); found != nil && found.Rate == 0 {
			return missingKey("udp_capacity." + string(direction) + ".bits_per_second")
		}
	}
	for i, step := range res.Steps {
		if known := []survey.Status{survey.Done, survey.NotAllowed, survey.Failed, survey.Interrupted}; !slices.Contains(known, step.Status) {
			return fmt.Errorf(`its key "steps[%d].status" holds %q, which is not one of %q`, i, step.Status, known)
		}
	}
	if res.Success && len(res.Steps) == 0 {
		return missingKey("steps") // the text has a line for each
	}
	return nil
}
