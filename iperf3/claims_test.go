package iperf3_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
)

func framed(text string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(text)))) + text
}

func skipMessage(r io.Reader) {
	var length uint32
	_ = binary.Read(r, binary.BigEndian, &length)
	_, _ = io.CopyN(io.Discard, r, int64(length))
}

// pretend is a server of one stream that takes what comes, and then says what it is given.
func pretend(t *testing.T, ln net.Listener, packets net.PacketConn, ending string) {
	var serving sync.WaitGroup
	t.Cleanup(func() {
		if ln.Close(); packets != nil {
			packets.Close()
		}
		serving.Wait()
	})
	serving.Go(func() {
		control := must(ln.Accept())
		defer control.Close()
		_, _ = io.CopyN(io.Discard, control, 37)
		_, _ = control.Write([]byte{9})
		skipMessage(control)
		if _, _ = control.Write([]byte{10}); packets != nil {
			_, from, _ := packets.ReadFrom(make([]byte, 4))
			_, _ = packets.WriteTo([]byte("6789"), from)
		} else {
			stream := must(ln.Accept())
			defer stream.Close()
			serving.Go(func() { _, _ = io.Copy(io.Discard, stream) })
		}
		_, _ = control.Write([]byte{1, 2})
		_, _ = io.CopyN(io.Discard, control, 1)
		_, _ = io.WriteString(control, ending)
		_, _ = io.Copy(io.Discard, control)
	})
}

func reporting(stream string) string {
	return "\x0d" + framed(`{"cpu_util_total":1,"cpu_util_user":1,"cpu_util_system":0,"sender_has_retransmits":18446744073709551615,"streams":[{`+stream+`}]}`) + "\x0e"
}

// against runs a test of 100 blocks a second, each of 1,000 bytes.
func against(t *testing.T, config speedtest.Config, ending string) (*speedtest.Result, error) {
	link := netsim.Link{Delay: 5 * ms}
	path, r := must(netsim.New(netsim.Config{Up: link, Down: link})), new(rig)
	var ln net.Listener
	var packets net.PacketConn
	if ln, r.tcp = path.Listen(); config.Mode == speedtest.UDP {
		packets, r.udp = path.ListenPacket()
	}
	pretend(t, ln, packets, ending)
	config.Duration, config.Rate, config.PayloadSize = cmp.Or(config.Duration, time.Second), 800_000, 1000
	return r.client(config).Run(t.Context())
}

func TestAServersCountsAreReadByItsVersion(t *testing.T) {
	for name, c := range map[string]struct {
		warmup         time.Duration
		stream         string
		received, lost int64
	}{
		"3.12":             {0, `"id":1,"bytes":90000,"retransmits":18446744073709551615,"jitter":0.001,"errors":10,"packets":100,"end_time":1.02`, 90, 10},
		"3.12 with omit":   {time.Second, `"id":1,"bytes":90000,"errors":20,"packets":200,"end_time":1.02`, 90, 10},
		"3.21 with omit":   {time.Second, `"id":1,"bytes":90000,"errors":60,"omitted_errors":50,"packets":200,"omitted_packets":100,"end_time":1.02`, 90, 10},
		"with no times":    {0, `"id":1,"bytes":90000,"errors":10,"packets":100`, 90, 10},
		"with duplicates":  {0, `"id":1,"bytes":150000,"errors":0,"packets":100,"end_time":1.02`, 100, 0},
		"a time too short": {0, `"id":1,"bytes":90000,"errors":10,"packets":100,"end_time":0.01`, 90, 10},
	} {
		virtual(t, name, func(t *testing.T) {
			res, err := against(t, speedtest.Config{Mode: speedtest.UDP, Warmup: c.warmup}, reporting(c.stream))
			if got := res.Upload.Receiver; err != nil || got.Packets != c.received || got.Lost != c.lost || got.Bytes != 1000*c.received {
				t.Errorf("%+v, %v", got, err)
			}
			if said := fmt.Sprint(res.Findings); strings.Contains(said, "whole run") != (name == "3.12 with omit") {
				t.Errorf("findings: %s", said)
			}
			window := time.Second
			if c.warmup > 0 { // the server's ends a round trip before its data does
				window += 10 * ms
			}
			within(t, "rate", res.Upload.Rate, stats.RateOf(1000*c.received, window), 0.002)
		})
	}
}

// A stock server knows of no datagram after the last that it saw.
func TestALongMissingTailIsLoss(t *testing.T) {
	for highest, lost := range map[int]int64{100: 200, 250: 0} {
		virtual(t, fmt.Sprint(highest), func(t *testing.T) {
			res, err := against(t, speedtest.Config{Mode: speedtest.UDP, Duration: 3 * time.Second}, reporting(fmt.Sprintf(`"id":1,"bytes":%d000,"packets":%[1]d`, highest)))
			if err != nil || res.Upload.Receiver.Lost != lost {
				t.Errorf("%+v, %v", res.Upload.Receiver, err)
			}
		})
	}
}

func TestAServerThatCannotBeRightFailsTheTest(t *testing.T) {
	for name, c := range map[string]struct {
		mode   speedtest.Mode
		ending string
	}{
		"more bytes than were sent": {speedtest.TCP, reporting(`"id":1,"bytes":100001`)},
		"a number never sent":       {speedtest.UDP, reporting(`"id":1,"bytes":1000,"packets":101`)},
		"negative bytes":            {speedtest.TCP, reporting(`"id":1,"bytes":-5`)},
		"another stream":            {speedtest.TCP, reporting(`"id":2,"bytes":1000`)},
		"no JSON":                   {speedtest.TCP, "\x0d" + framed("hello")},
		"a huge message":            {speedtest.TCP, "\x0d\x7f\xff\xff\xff"},
		"done too soon":             {speedtest.TCP, "\x10"},
	} {
		virtual(t, name, func(t *testing.T) {
			if res, err := against(t, speedtest.Config{Mode: c.mode}, c.ending); !errors.Is(err, speedtest.ErrProtocol) || res.Upload.Rate != 0 {
				t.Errorf("%v, with %+v", err, res.Upload)
			}
		})
	}
}

func TestAnErrorInPlaceOfTheResultsIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, err := against(t, speedtest.Config{}, "\x0d\xfe\x00\x00\x00\xa0\x00\x00\x00\x00"); !errors.Is(err, speedtest.ErrTimeout) {
			t.Error(err)
		}
	})
}

// A stock server then reports what came in the warm-up.
func TestATestThatEndsInItsWarmupHasNoRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		res, err := against(t, speedtest.Config{Warmup: 5 * time.Second, Timeout: 7 * time.Second, OnStart: func() { time.Sleep(4 * time.Second) }},
			reporting(`"id":1,"bytes":200000,"end_time":3`))
		if err == nil || res.Upload.Rate != 0 || res.Upload.Receiver.Bytes != 0 {
			t.Errorf("%v, with %+v", err, res.Upload)
		}
	})
}

// Version 3.21 counts a block only once it has all of it.
func TestAcknowledgmentsCompleteTheLastBlock(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux's TCP statistics are read")
	}
	const block, sent = 128 << 10, 300_001
	for claimed, want := range map[int64]int64{2 * block: sent, block: block, 2*block + 1: 2*block + 1} {
		ln := must(net.Listen("tcp", "127.0.0.1:0"))
		pretend(t, ln, nil, reporting(fmt.Sprintf(`"id":1,"bytes":%d`, claimed)))
		res := at(ln.Addr().String()).run(t, speedtest.Config{Bytes: sent, PayloadSize: block})
		if doubted := strings.Contains(fmt.Sprint(res.Findings), "whole blocks"); doubted != (claimed == block) {
			t.Errorf("the server counted %d, and the findings are %v", claimed, res.Findings)
		}
		if got := res.Upload.Receiver.Bytes; got != want {
			t.Errorf("the server counted %d, and the result has %d, want %d", claimed, got, want)
		}
	}
}

func TestARelayedUploadAsksForSmallBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked int
		r := simulate(t, &speedtest.Server{Admit: func(_ context.Context, req *speedtest.Request) error {
			asked = req.Settings.PayloadSize
			return nil
		}}, slowLink)
		if r.run(t, speedtest.Config{Duration: time.Second}); asked != 4<<10 {
			t.Errorf("it asked for blocks of %d bytes", asked)
		}
	})
}

// saveable fails unless a result can be written and read back.
func saveable(t *testing.T, res *speedtest.Result) {
	text, err := json.Marshal(res)
	if err == nil && res.Settings.Streams > 0 {
		_, err = report.Read(bytes.NewReader(text))
	}
	if err != nil {
		t.Errorf("%v: %s", err, text)
	}
}

func FuzzClient(f *testing.F) {
	for kind := range byte(8) {
		f.Add(kind, `"id":1,"bytes":90000,"retransmits":3,"jitter":0.001,"errors":10,"omitted_errors":0,"packets":100,"omitted_packets":0,"start_time":0,"end_time":1.02`, "")
	}
	f.Add(byte(0), "", "\xfe\x00\x00\x00\x1b\x00\x00\x00\x00")
	f.Fuzz(func(t *testing.T, kind byte, stream, before string) {
		synctest.Test(t, func(t *testing.T) {
			config := speedtest.Config{
				Mode: []speedtest.Mode{speedtest.TCP, speedtest.UDP}[kind&1], Warmup: time.Duration(kind>>1&1) * time.Second,
				Direction: []speedtest.Direction{speedtest.Upload, speedtest.Download}[kind>>2&1],
			}
			res, _ := against(t, config, before+reporting(stream))
			if saveable(t, res); flowOf(res, config.Direction).Rate > 800_001 {
				t.Errorf("it reads more than was sent: %+v", flowOf(res, config.Direction))
			}
		})
	})
}

func FuzzServer(f *testing.F) {
	const results = `{"cpu_util_user":1,"sender_has_retransmits":1,"streams":[{"id":1,"bytes":10,"packets":1,"retransmits":2,"end_time":1},{"id":3,"bytes":0}]}`
	datagram := "\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x05\x00\x00\x00\x00"
	f.Add(`{"tcp":true,"time":1,"bandwidth":1000}`, "", "data", "\x04", results)
	f.Add(`{"tcp":true,"time":1,"bandwidth":1000,"bidirectional":true,"get_server_output":1,"title":"t"}`, "", "data", "\x04", results)
	f.Add(`{"udp":true,"num":32,"omit":1,"len":16,"bandwidth":1000,"burst":2,"bidirectional":true}`, "", datagram, "\x04", results)
	f.Add(`{"bandwidth":1000}`, "\x10", "", "\x0c", "")
	f.Fuzz(func(t *testing.T, params, early, data, state, results string) {
		synctest.Test(t, func(t *testing.T) {
			r := simulate(t, &speedtest.Server{Limits: speedtest.Limits{MaxRate: mbit / 10, MaxDuration: 5 * time.Second}}, slowLink)
			s := r.script(t).message(params).say(early)
			time.Sleep(time.Second)
			lines := []io.WriteCloser{s.stream(r), s.stream(r), must(r.udp.Dial(t.Context())), must(r.udp.Dial(t.Context()))}
			for _, text := range []string{"9876", data} {
				for _, l := range lines {
					_, _ = io.WriteString(l, text)
				}
				time.Sleep(time.Second)
			}
			s.say(state).message(results)
			time.Sleep(5 * time.Minute)
			if stats := r.Stats(); stats.ActiveLines != 0 {
				t.Errorf("%+v", stats)
			}
			for _, l := range lines {
				l.Close()
			}
			for len(r.results) > 0 {
				saveable(t, <-r.results)
			}
		})
	})
}
