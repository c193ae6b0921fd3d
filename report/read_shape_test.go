package report

import (
	"encoding/json"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
)

// eachKey calls f for every member of every object in a decoded JSON value.
func eachKey(value any, f func(object map[string]any, key string)) {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			f(value, key)
			eachKey(value[key], f)
		}
	case []any:
		for _, entry := range value {
			eachKey(entry, f)
		}
	}
}

func TestNoGatePassesOnAFigureThatWasRemoved(t *testing.T) {
	lossy, slow, cut := sample(1), sample(1), sample(1)
	lossy.Upload.Receiver.Lost, slow.Download.Rate = 0, 1
	cut.Latency.Loaded.Lost, cut.Latency.Intervals[0].Received = 10, 0
	stream := sample(1)
	stream.Settings.Mode = speedtest.TCP
	for res, bounds := range map[*speedtest.Result]speedtest.Bounds{
		lossy: {MaxLoss: new(0.001)}, slow: {MinRate: 1e6}, sample(1): {MaxP99: 100 * ms}, cut: {MaxP99: time.Second}, stream: {MaxLoss: new(0.5)},
	} {
		var saved any
		if err := json.Unmarshal([]byte(render(t, "json", res)), &saved); err != nil || res.Check(bounds) == nil {
			t.Fatalf("%+v is met at the start: %v", bounds, err)
		}
		check := func(key string) {
			text, _ := json.Marshal(saved)
			switch got, err := Read(strings.NewReader(string(text))); {
			case err != nil && !strings.Contains(err.Error(), key):
				t.Errorf("without %q: %v", key, err)
			case err == nil && got.Check(bounds) == nil:
				t.Errorf("without %q, %+v is met", key, bounds)
			}
		}
		eachKey(saved, func(object map[string]any, key string) {
			kept := object[key]
			object[key] = nil
			check(key)
			delete(object, key)
			check(key)
			object[key] = kept
		})
	}
}

func TestListsOfEmptyEntriesAreRefusedInLittleMemory(t *testing.T) {
	const entries = 100_000
	for _, c := range []struct{ list, entry, cause string }{
		{`"streams":[@]`, `{}`, `"streams[0].id" is missing`},
		{`"streams":[@]`, `{"id":0}`, "more than the 65535"},
		{`"Findings":[@]`, `{}`, `"findings[0].code"`},
		{`"gates":[@]`, `null`, `"gates[0]" is not an object`},
		{`"upload":{"intervals":[@]}`, `{}`, `"upload.intervals[0].start_s"`},
		{`"streams":[{"id":0,"download":{"intervals":[@]}}]`, `0`, `"streams[0].download.intervals[0]"`},
		{`"event":"result","latency":{"intervals":[@]}`, `{}`, `"latency.intervals[0].start_s"`},
		{`"latency":{"idle":{"rtt_histogram":[@]}}`, `{}`, `"latency.idle.rtt_histogram[0].from_us"`},
		{`"upload":{"intervals":[{"stream_bytes":[@]}]}`, `0,0,0,0,0,0,0,0,0,0,0`, `"upload.intervals[0].stream_bytes" holds more`},
		{`"event":"interval","streams":[@]`, `{}`, "did not finish"},
	} {
		saved := `{"schema":1,"success":true,` + strings.Replace(c.list, "@", strings.Repeat(c.entry+",", entries)+c.entry, 1) + "}"
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Read(strings.NewReader(saved))
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s of %s: got %v, want %s", c.list, c.entry, err, c.cause)
		}
		// The walk makes short-lived garbage for each entry that passes.
		if used := after.TotalAlloc - before.TotalAlloc; used > 8*uint64(len(saved)) && c.entry != `{"id":0}` {
			t.Errorf("%s of %s: %d bytes for a file of %d", c.list, c.entry, used, len(saved))
		}
	}
}
