package transcript

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

func setupOf(role measure.Role, params *iperf.Params) *iperf.Setup {
	s := &iperf.Setup{Role: role, Params: params, Peer: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 7}}
	for i := range params.Parallel {
		s.Streams = append(s.Streams, iperf.StreamSetup{Number: 5 + i, Remote: s.Peer, Sends: (role == measure.Client) != bool(params.Reverse)})
	}
	return s
}

func second(n int, samples ...iperf.Sample) *iperf.Period {
	for i := range samples {
		samples[i].Elapsed = time.Second
	}
	return &iperf.Period{Start: time.Duration(n) * time.Second, Streams: samples}
}

// client returns what a client prints of a test.
func client(o Options, params *iperf.Params, outcome *iperf.Outcome, periods ...*iperf.Period) string {
	var out bytes.Buffer
	o.Client, o.Errors, o.Interval = &Client{Host: "far", Port: 5201, Params: params}, &out, time.Second
	w := New(&out, o)
	w.Start(setupOf(measure.Client, params))
	for _, period := range periods {
		w.Period(period)
	}
	w.End(outcome)
	return out.String()
}

func wantAll(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

func TestTCPFigures(t *testing.T) {
	sample := func(rtt time.Duration, window int64) iperf.Sample {
		return iperf.Sample{Counts: iperf.Counts{Bytes: 1_250_000, Retransmits: new(int64(2))}, TCP: &sock.TCPState{RTT: rtt, Window: window}}
	}
	omitted := second(0, sample(time.Second, 1<<30), sample(time.Second, 1<<30))
	omitted.Omitted = true
	periods := []*iperf.Period{
		omitted, second(0, sample(time.Millisecond, 2048), sample(0, 0)), second(1, sample(3*time.Millisecond, 1024), sample(0, 0)),
	}
	stream := iperf.StreamOutcome{
		Sent:     &iperf.Counts{Bytes: 2_500_000, Elapsed: 2 * time.Second, Retransmits: new(int64(4))},
		Received: &iperf.Counts{Bytes: 2_000_000, Elapsed: 2500 * time.Millisecond},
	}
	params, outcome := &iperf.Params{Parallel: 2}, &iperf.Outcome{Streams: []iperf.StreamOutcome{stream, stream}}

	text := client(Options{}, params, outcome, periods...)
	wantAll(t, text,
		"[  5]   0.00-1.00   sec  1.19 MBytes  10.0 Mbits/sec    2   1.00 GBytes       (omitted)\n",
		"[  5]   1.00-2.00   sec  1.19 MBytes  10.0 Mbits/sec    2   1.00 KBytes       \n",
		"[SUM]   0.00-2.00   sec  4.77 MBytes  20.0 Mbits/sec    8             sender\n",
		"[SUM]   0.00-2.50   sec  3.81 MBytes  12.8 Mbits/sec                  receiver\n\niperf Done.\n")
	wantAll(t, client(Options{Events: true}, params, outcome, periods...),
		`"retransmits":4,"reorder":0,"max_snd_cwnd":2048,"max_snd_wnd":0,"max_rtt":3000,"min_rtt":1000,"mean_rtt":2000,`,
		`"sum_received":{"start":0,"end":2.5,"seconds":2.5,"bytes":4000000,"bits_per_second":12800000,"sender":true}`)
}

func TestUDPFigures(t *testing.T) {
	stream := func(jitter time.Duration) iperf.StreamOutcome {
		return iperf.StreamOutcome{
			Sent:     &iperf.Counts{Bytes: 100_000, Packets: 100, Elapsed: time.Second},
			Received: &iperf.Counts{Bytes: 60_000, Packets: 80, Lost: 20, OutOfOrder: 3, Jitter: jitter, Elapsed: time.Second},
		}
	}
	params := &iperf.Params{UDP: true, Reverse: true, Parallel: 2}
	outcome := &iperf.Outcome{Streams: []iperf.StreamOutcome{stream(time.Millisecond), stream(2 * time.Millisecond)}}
	wantAll(t, client(Options{}, params, outcome), "3 datagrams received out-of-order",
		"[SUM]   0.00-1.00   sec   195 KBytes  1.60 Mbits/sec  0.000 ms  0/200 (0%)  sender\n",
		"[SUM]   0.00-1.00   sec   117 KBytes   960 Kbits/sec  1.500 ms  40/160 (25%)  receiver\n")
	wantAll(t, client(Options{Events: true}, params, outcome),
		`"bytes":100000,"bits_per_second":800000,"jitter_ms":2,"lost_packets":20,"packets":100,"lost_percent":20,"out_of_order":3,"sender":false}`,
		`"bytes":120000,"bits_per_second":960000,"jitter_ms":1.5,"lost_packets":40,"packets":160,"lost_percent":25,"sender":false}`)
}

func TestAFailedTestHasNoFiguresOfThePeer(t *testing.T) {
	for _, udp := range []iperf.Switch{false, true} {
		outcome := &iperf.Outcome{Streams: []iperf.StreamOutcome{{Sent: &iperf.Counts{Bytes: 9}}}, Err: &iperf.StateError{State: iperf.ServerTerminate}}
		for _, o := range []Options{{}, {Document: true}} {
			got := client(o, &iperf.Params{Parallel: 1, UDP: udp}, outcome)
			if wantAll(t, got, "sender", "the server has terminated"); strings.Contains(got, "receive") || strings.Contains(got, "Done") {
				t.Errorf("it printed:\n%s", got)
			}
		}
	}
}

func TestQuantity(t *testing.T) {
	for want, got := range map[string]string{
		"0.00 Bytes": quantity(0, 'A'), "1023 Bytes": quantity(1023, 'A'), "10.0 KBytes": quantity(10239, 'A'), " 100 Kbits": quantity(12499, 'a'),
		"8000 Tbits": quantity(1e15, 'a'), "8000000 Kbits": quantity(1e9, 'k'), "0.50 GBytes": quantity(1<<29, 'G'),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestQuietWorksOnlyIfAsked(t *testing.T) {
	outcome := &iperf.Outcome{Streams: []iperf.StreamOutcome{{Received: &iperf.Counts{Bytes: 1024, Elapsed: time.Second}}}}
	for asked := range 2 {
		w := Quiet()
		length := w.Start(setupOf(measure.Server, &iperf.Params{Parallel: 1, ServerOutput: asked}))
		w.Period(second(0, iperf.Sample{Counts: iperf.Counts{Bytes: 2048}}))
		text := w.Output(outcome).Text
		w.End(outcome)
		if asked == 1 {
			wantAll(t, text, "Accepted connection from 192.0.2.1, port 7\n", "2.00 KBytes", "8.19 Kbits/sec                  receiver\n")
		}
		if length != time.Duration(asked)*time.Second || asked == 0 && text != "" {
			t.Errorf("asked %d: intervals of %v, and %q", asked, length, text)
		}
	}
}

func TestAServerKeepsLittle(t *testing.T) {
	const streams = 128
	run := func(w iperf.Watcher, intervals int) iperf.Output {
		w.Start(setupOf(measure.Server, &iperf.Params{Parallel: streams, ServerOutput: 1}))
		for i := range intervals {
			w.Period(second(i, make([]iperf.Sample, streams)...))
		}
		defer w.End(new(iperf.Outcome))
		return w.Output(new(iperf.Outcome))
	}
	text, document := run(Quiet(), 150).Text, string(run(New(new(bytes.Buffer), Options{Document: true}), 100).JSON)
	for mark, got := range map[string]string{"intervals were not kept": text, `"intervals_dropped":`: document} {
		if len(got) < maxKept*9/10 || len(got) > maxKept*11/10 || !strings.Contains(got, mark) {
			t.Errorf("%d bytes were kept, and should say %s", len(got), mark)
		}
	}
	if held := keptInAll.Swap(maxKeptInAll); held != 0 {
		t.Errorf("%d bytes are still counted", held)
	}
	defer keptInAll.Store(0)
	wantAll(t, run(Quiet(), 2).Text, "(2 more intervals were not kept)")
}

func TestLayout(t *testing.T) {
	const want = "{\n\t\"a\":\t[{\n\t\t\t\"b\":\t\"\\\\\\\"{,\"\n\t\t}, 1],\n\t\"c\":\t{\n\t},\n\t\"d\":\t[]\n}"
	if got := string(indent([]byte(`{"a":[{"b":"\\\"{,"},1],"c":{},"d":[]}`))); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

// Whatever a peer says, the output is printable, and JSON parses.
func FuzzPeerText(f *testing.F) {
	for _, text := range []string{"\x1b[2J\r\n", "\u009b\u202e\x7f\xff\U000e0001", "{\"a\" : [\"\u009b\xff\", {}]}", `"\\"`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		params := &iperf.Params{Parallel: 1, ServerOutput: 1, Title: text, ExtraData: text}
		outcome := &iperf.Outcome{
			Streams: []iperf.StreamOutcome{{Sent: new(iperf.Counts)}}, PeerCongestion: text,
			Output: iperf.Output{Text: text, JSON: []byte(text)}, Err: errors.New(text),
		}
		document := client(Options{Document: true}, params, outcome)
		var parsed struct{ Title string }
		if err := json.Unmarshal([]byte(document), &parsed); err != nil || parsed.Title != string([]rune(text)) {
			t.Errorf("%v, and the title %q, in %s", err, parsed.Title, document)
		}
		all := document + client(Options{Verbose: true}, params, outcome) + client(Options{Events: true}, params, outcome)
		if strings.ContainsFunc(all, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' }) {
			t.Errorf("it printed %q", all)
		}
	})
}

func TestErrorsHaveTheWordsThatScriptsMatch(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", errors.New("connection refused"))}
	for want, err := range map[string]error{
		"step: Connection refused":                refused,
		"step: Connection timed out":              measure.TimedOut.Errorf("no reply"),
		"step: dial: set interface: no such name": &net.OpError{Op: "dial", Err: errors.New("set interface: no such name")},
		"interrupt - the client has terminated":   context.Canceled,
	} {
		if got := Describe(&StepError{"step", err}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
