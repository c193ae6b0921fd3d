package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
)

// The values of the "event" key in JSON lines.
const (
	startEvent     = "start"
	intervalEvent  = "interval"
	exchangesEvent = "exchanges"
	resultEvent    = "result"
)

// NewJSON returns a [Printer] that writes only the result, as one indented
// JSON object.
func NewJSON(w io.Writer) Printer { return jsonDocument{w} }

type jsonDocument struct{ w io.Writer }

func (jsonDocument) Start()                                       {}
func (jsonDocument) Interval(speedtest.Direction, stats.Interval) {}

func (j jsonDocument) Finish(res *speedtest.Result) error { return writeResult(j.w, "", res, "  ") }

// NewJSONLines returns a [Printer] that writes one JSON object a line, as things
// happen. The key "event" is "start", "interval", "exchanges" or "result", and the other keys
// are those of the interval or the result.
func NewJSONLines(w io.Writer) Printer { return &jsonLines{out: stickyWriter{w: w}} }

type jsonLines struct{ out stickyWriter }

func (j *jsonLines) Start() {
	j.write(fmt.Sprintf(`"event":%q`, startEvent), map[string]time.Time{"time": time.Now()})
}

func (j *jsonLines) Interval(direction speedtest.Direction, i stats.Interval) {
	j.write(fmt.Sprintf(`"event":%q,"direction":%q`, intervalEvent, direction), i)
}

func (j *jsonLines) Finish(res *speedtest.Result) error {
	return cmp.Or(j.out.err, writeResult(&j.out, fmt.Sprintf(`"event":%q,`, resultEvent), res, ""))
}

// write puts members in front of an object's own. Embedding the object in a
// struct would not do: its MarshalJSON would take the struct over.
func (j *jsonLines) write(members string, object any) {
	encoded, err := json.Marshal(object)
	if err != nil {
		j.out.err = cmp.Or(j.out.err, err)
		return
	}
	fmt.Fprintf(&j.out, "{%s,%s\n", members, encoded[1:])
}
