package report

import (
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/stats"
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
		sampleExchanges(): {MinPerSecond: 2000}, sampleExchanges(): {MaxLoss: new(0.1)}, sampleExchanges(): {MaxP99: time.Second},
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

// withStream is a sample whose stream has the figures of its totals, as a real one has.
func withStream(direction speedtest.Direction) *speedtest.Result {
	res := sample(1)
	res.Upload.Sender.Paused = time.Second
	res.Settings.Direction, res.Streams = direction, []speedtest.Stream{{Upload: res.Upload, Download: res.Download}}
	switch direction {
	case speedtest.Upload:
		res.Download, res.Streams[0].Download = nil, nil
	case speedtest.Download:
		res.Upload, res.Streams[0].Upload = nil, nil
	}
	return res
}

// edited saves res with a value at a path of keys and indexes. Nil removes the key.
func edited(t *testing.T, res *speedtest.Result, path string, value any) string {
	t.Helper()
	var saved any
	if err := json.Unmarshal([]byte(render(t, "json", res)), &saved); err != nil {
		t.Fatal(err)
	}
	at, keys := saved, strings.Split(path, ".")
	for _, key := range keys[:len(keys)-1] {
		key, isList := strings.CutSuffix(key, "[0]")
		if at = at.(map[string]any)[key]; isList {
			at = at.([]any)[0]
		}
	}
	if object, key := at.(map[string]any), keys[len(keys)-1]; value == nil {
		delete(object, key)
	} else {
		object[key] = value
	}
	text, _ := json.Marshal(saved)
	return string(text)
}

func TestRemovedPartsOfAFlowAreNamed(t *testing.T) {
	check := func(res *speedtest.Result, path string) {
		t.Helper()
		if _, err := Read(strings.NewReader(edited(t, res, path, nil))); err == nil || !strings.Contains(err.Error(), `"`+path+`" is missing`) {
			t.Errorf("%s without %s: %v", res.Settings.Direction, path, err)
		}
	}
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download, speedtest.Bidirectional} {
		whole, cut, streamless := withStream(direction), withStream(direction), withStream(direction)
		streamless.Streams = nil
		for name, flow := range cut.Flows {
			flow.Rate, flow.Timing = 0, ""
			for _, part := range []string{"", ".receiver", ".sender", ".seconds"} {
				check(whole, string(name)+part)
			}
			check(cut, string(name)+".receiver")
			check(streamless, string(name))
			check(streamless, string(name)+".receiver")
		}
	}
	check(withStream(speedtest.Upload), "upload.sender.paused_s")
}

func TestOnlyDifferencesMayBeNegative(t *testing.T) {
	res := withStream(speedtest.Bidirectional)
	for _, path := range []string{
		"upload.receiver.lost_packets", "upload.receiver.local_drops", "download.sender.bytes", "upload.sender.paused_s", "upload.bits_per_second",
		"upload.intervals[0].packets", "streams[0].upload.receiver.lost_packets", "settings.streams", "client_cpu_cores",
		"latency.loaded.sent", "latency.loaded.rtt_us.p99", "latency.idle.rtt_histogram[0].count", "latency.intervals[0].sent",
	} {
		if _, err := Read(strings.NewReader(edited(t, res, path, -1))); err == nil || !strings.Contains(err.Error(), `"`+path+`" is negative`) {
			t.Errorf("%s: %v", path, err)
		}
	}
	res.Latency.Added, res.Upload.Intervals[0].Lost = new(-ms), new(int64(-1))
	res.Latency.Idle.UpstreamDelay, res.Latency.Idle.DownstreamDelay = &stats.Distribution{Min: -ms}, &stats.Distribution{P50: -ms}
	res.ClientCPU = new(math.Copysign(0, -1))
	if got, err := Read(strings.NewReader(render(t, "json", res))); err != nil || !reflect.DeepEqual(got, res) {
		t.Errorf("got %+v, %v", got, err)
	}
}
