package survey_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/proxy"
)

var surveyedLinks = flag.Int("surveys", 3, "number of seeded links to survey")

// A surveyCase is one survey in virtual time. Links left zero are those of homeLine.
type surveyCase struct {
	up, down netsim.Link
	// datagrams, if set, changes the links that datagrams take. They then share no queue with the streams.
	datagrams func(up, down *netsim.Link)
	limits    speedtest.Limits
	// watch, if set, gives the server its callbacks.
	watch  func(*speedtest.Server)
	key    []byte
	seed   uint64
	config survey.Config
	// prepare runs in the bubble, before the survey.
	prepare func(sim *netsim.Path, path *survey.Path, cancel func())
}

// homeLine has a deep queue on its slow upload.
func homeLine() (up, down netsim.Link) {
	return netsim.Link{Delay: 10 * time.Millisecond, Rate: 1e6, Queue: 400 * time.Millisecond},
		netsim.Link{Delay: 10 * time.Millisecond, Rate: 4e6, Queue: 10 * time.Millisecond}
}

func (c surveyCase) run(t *testing.T) (res *survey.Result, err error) {
	t.Helper()
	if c.up.Rate == 0 {
		c.up, c.down = homeLine()
	}
	synctest.Test(t, func(t *testing.T) {
		newPath := func() *netsim.Path {
			sim, err := netsim.New(netsim.Config{Up: c.up, Down: c.down, Seed: 1 + c.seed})
			if err != nil {
				t.Fatal(err)
			}
			return sim
		}
		sim := newPath()
		listener, streams := sim.Listen()
		socket, datagrams := sim.ListenPacket()
		if c.datagrams != nil {
			c.datagrams(&c.up, &c.down)
			socket, datagrams = newPath().ListenPacket()
		}
		server := speedtest.Server{Limits: c.limits, Key: c.key}
		if c.watch != nil {
			c.watch(&server)
		}
		defer server.Close()
		go func() { _ = server.Serve(listener) }()
		go func() { _ = server.ServePacket(socket) }()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		path := survey.Path{Streams: streams, Datagrams: datagrams}
		if c.prepare != nil {
			c.prepare(sim, &path, cancel)
		}
		res, err = survey.Run(ctx, c.config, path)
	})
	return res, err
}

func (c surveyCase) mustRun(t *testing.T) *survey.Result {
	t.Helper()
	res, err := c.run(t)
	if err != nil || !res.Success {
		t.Fatalf("%v: %+v", err, res.Steps)
	}
	return res
}

// wantStatuses takes those of the steps in their order.
func wantStatuses(t *testing.T, res *survey.Result, want string) {
	t.Helper()
	var got []string
	for _, step := range res.Steps {
		got = append(got, string(step.Status))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("want steps %s, got %+v", want, res.Steps)
	}
}

// sentences returns the verdict's sentences that have a code, each after its direction.
func sentences(res *survey.Result, code string) (text string) {
	for _, f := range res.Verdict {
		if f.Code == code {
			text += fmt.Sprintf("[%s] %s", f.Direction, f.Message)
		}
	}
	return text
}

func wantSentence(t *testing.T, res *survey.Result, code, part string) {
	t.Helper()
	if !strings.Contains(sentences(res, code), part) {
		t.Errorf("no %s with %q in %+v", code, part, res.Verdict)
	}
}

func wantShare[T speedtest.Rate | time.Duration](t *testing.T, what string, got, of T, least, most float64) {
	t.Helper()
	if share := float64(got) / float64(of); !(share >= least && share <= most) {
		t.Errorf("%s is %v, which is %.3f of %v", what, got, share, of)
	}
}

func TestSurveyMatchesSeededLinksAndNamesTheDeepQueue(t *testing.T) {
	for seed := range *surveyedLinks {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		between := func(low, high float64) float64 { return low * math.Pow(high/low, random.Float64()) }
		delay, deep := time.Duration(between(0.5e6, 150e6)), time.Duration(between(100e6, 800e6))
		links := map[speedtest.Direction]*netsim.Link{speedtest.Upload: {}, speedtest.Download: {}}
		bloated := []speedtest.Direction{speedtest.Upload, speedtest.Download}[seed%2]
		*links[speedtest.Upload] = netsim.Link{Delay: delay, Rate: speedtest.Rate(between(1e6, 5e6)), Queue: 20 * time.Millisecond}
		*links[speedtest.Download] = netsim.Link{Delay: delay, Rate: speedtest.Rate(between(1e6, 20e6)), Queue: 20 * time.Millisecond}
		links[bloated].Queue = deep
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			res := surveyCase{up: *links[speedtest.Upload], down: *links[speedtest.Download]}.mustRun(t)
			t.Logf("%v up, %v down, round trip %v, %v queue in the %s: took %v", links[speedtest.Upload].Rate, links[speedtest.Download].Rate, 2*delay, deep, bloated, res.Elapsed)
			wantStatuses(t, res, "done done done done done done done")
			if over := res.Idle.RTT.P50 - 2*delay; over < -delay/50 || over > 2*time.Millisecond+delay/50 || res.Idle.OverStream {
				t.Errorf("idle: %+v", res.Idle)
			}
			for direction, load := range map[speedtest.Direction]*survey.Load{speedtest.Upload: res.Upload, speedtest.Download: res.Download} {
				wantShare(t, string(direction), load.Rate, links[direction].Rate, 0.95, 1.005)
				wantShare(t, "the shared "+string(direction), res.Both.Flow(direction).Rate, links[direction].Rate, 0.9, 1.005)
				wantShare(t, "UDP "+string(direction), res.UDPCapacity.Search(direction).Rate, links[direction].Rate*1152/1200, 0.98, 1.02)
				wantShare(t, "the delay added by the "+string(direction), *load.Latency.Added, links[direction].Queue, 0.85, 1.15)
			}
			if said := sentences(res, speedtest.FindingBufferbloat); strings.Count(said, "[") != 1 || !strings.HasPrefix(said, "["+string(bloated)) ||
				strings.Contains(said, "to the server") != (bloated == speedtest.Upload) {
				t.Errorf("the verdict is %+v", res.Verdict)
			}
		})
	}
}

func TestSurveyTakesAboutHalfAMinute(t *testing.T) {
	for name, link := range map[string]netsim.Link{
		"slow": {Delay: 10 * time.Millisecond, Rate: 1e6, Queue: 300 * time.Millisecond},
		"long": {Delay: 150 * time.Millisecond, Rate: 5e6},
	} {
		res := surveyCase{up: link, down: link, datagrams: func(up, down *netsim.Link) {
			up.MTU, up.MTUPolicy, down.MTU, down.MTUPolicy = 1472, netsim.MTUSilent, 1472, netsim.MTUSilent
		}}.mustRun(t)
		if t.Log(name, res.Elapsed); res.Elapsed > 40*time.Second {
			t.Errorf("%s: it took %v: %+v", name, res.Elapsed, res.Steps)
		}
	}
}

func TestSurveyWaitsForTheRoundTripToComeDown(t *testing.T) {
	// The download lasts about 5.5 s, and the wait for its queue 5 s at most.
	for lingering, undrained := range map[time.Duration]bool{8 * time.Second: false, 13 * time.Second: true} {
		var sim *netsim.Path
		up, down := homeLine()
		queued := down
		queued.Delay += 200 * time.Millisecond
		res := surveyCase{prepare: func(p *netsim.Path, _ *survey.Path, _ func()) { sim = p }, config: survey.Config{OnStart: func(step survey.StepName) {
			if step == survey.StepDownload {
				time.AfterFunc(4*time.Second, func() { _ = sim.SetLinks(up, queued) })
				time.AfterFunc(lingering, func() { _ = sim.SetLinks(up, down) })
			}
		}}}.mustRun(t)
		if took := res.Steps[2].Elapsed; took < 8*time.Second || took > 11*time.Second || res.Download.Undrained != undrained {
			t.Errorf("with a queue for %v, the download took %v and undrained is %v", lingering, took, res.Download.Undrained)
		}
	}
}

func TestSurveyCutsOffALongTail(t *testing.T) {
	up, down := homeLine()
	down.SendBuffer = 2 << 20
	res := surveyCase{up: up, down: down}.mustRun(t)
	if wantShare(t, "the download", res.Download.Rate, down.Rate, 0.95, 1.005); res.Steps[2].Elapsed > 12*time.Second {
		t.Errorf("%+v", res.Steps)
	}
}

func TestSurveyDoesNotFillAProxysBuffers(t *testing.T) {
	up, down := homeLine()
	up.SendBuffer = 16 << 20
	var sim *netsim.Path
	res := surveyCase{up: up, down: down, prepare: func(p *netsim.Path, path *survey.Path, _ func()) { sim, path.Datagrams = p, nil }}.mustRun(t)
	wantShare(t, "the upload", res.Upload.Rate, up.Rate, 0.95, 1.005)
	wantShare(t, "both", res.Both.Rate, up.Rate+down.Rate, 0.95, 1.005)
	if sent, _ := sim.Counts(); res.Elapsed > 25*time.Second || res.Upload.Undrained || res.Both.Undrained || res.Upload.Limit != "" || len(res.Both.Findings) > 0 {
		t.Errorf("%d bytes took %v: %+v, %+v", sent.SentBytes, res.Elapsed, res.Upload, res.Both)
	}
}

func TestSurveySizesItsUploadsBehindAProxyThatHasDatagrams(t *testing.T) {
	socks, err := proxy.New("socks5://127.0.0.1:1080", proxy.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var sized atomic.Bool
	surveyCase{
		prepare: func(_ *netsim.Path, path *survey.Path, _ func()) {
			proxied := *lineconn.DialerOf(socks.TCP("127.0.0.1:9000"))
			proxied.Open, proxied.Resolve = lineconn.DialerOf(path.Streams).Open, nil
			path.Streams = &proxied
		},
		watch: func(s *speedtest.Server) {
			s.OnTest = func(res *speedtest.Result) {
				sized.CompareAndSwap(false, res.Settings.Bytes > 0 && !res.Settings.Trial)
			}
		},
	}.mustRun(t)
	if !sized.Load() {
		t.Error("no load ended by its size")
	}
}

func TestSurveyGoesOnWithoutDatagrams(t *testing.T) {
	for reason, c := range map[string]surveyCase{
		"UDP does not reach the server": {datagrams: func(up, _ *netsim.Link) { up.Loss = 1 }},
		"carries streams only":          {prepare: func(_ *netsim.Path, path *survey.Path, _ func()) { path.Datagrams = nil }},
	} {
		res := c.mustRun(t)
		wantStatuses(t, res, "done not_allowed done done done not_allowed not_allowed")
		wantSentence(t, res, survey.VerdictNotMeasured, reason)
		wantSentence(t, res, speedtest.FindingBufferbloat, "[upload]")
		wantSentence(t, res, speedtest.FindingQueueNotFilled, "could not be chosen")
		if !res.Idle.OverStream || res.MaxDatagram != nil || res.UDPCapacity != nil || res.Elapsed > 30*time.Second {
			t.Errorf("%+v", res)
		}
	}
}

func TestSurveyGoesOnWithoutStreams(t *testing.T) {
	res := surveyCase{prepare: func(_ *netsim.Path, path *survey.Path, _ func()) {
		path.Streams = transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
	}}.mustRun(t)
	wantStatuses(t, res, "done done not_allowed not_allowed not_allowed done done")
	if wantSentence(t, res, survey.VerdictNotMeasured, "streams do not"); res.Elapsed > 30*time.Second {
		t.Errorf("it took %v", res.Elapsed)
	}
}

func TestSurveyReportsAServersLimits(t *testing.T) {
	res := surveyCase{limits: speedtest.Limits{MaxLines: 6}}.mustRun(t)
	wantStatuses(t, res, "done done not_allowed not_allowed not_allowed done done")
	wantSentence(t, res, survey.VerdictNotMeasured, "the download, the upload and the load in both directions: refused by the peer: 8 streams")
	wantSentence(t, res, survey.VerdictNotMeasured, "fewer streams")
}

func TestSurveyKeepsWithinAServersLimits(t *testing.T) {
	for _, limits := range []speedtest.Limits{{MaxRate: 2e6, MaxDuration: 3 * time.Second, MaxTests: 1}, {MaxBytes: 1 << 20}} {
		res := surveyCase{limits: limits}.mustRun(t)
		if res.Download.Limit != survey.LimitServer || res.Upload.Limit != "" || res.Download.Flows[0].Bytes > 1<<20 {
			t.Errorf("%+v: %+v, %+v", limits, res.Download, res.Upload)
		}
		wantShare(t, "the upload", res.Upload.Rate, 1e6, 0.95, 1.005)
		wantSentence(t, res, survey.VerdictRate, "or more, uploads")
		wantSentence(t, res, survey.VerdictServerLimit, "held the download and")
		if gate := res.Judge(survey.Bounds{MaxAdded: time.Second})[0]; gate.Met {
			t.Errorf("a load that was held back met a bound on latency: %+v", gate)
		}
	}
}

func TestSurveyOfStreamsLoadsBothOnASlowServerThatTakesOneTest(t *testing.T) {
	res := surveyCase{limits: speedtest.Limits{MaxRate: 800e3, MaxTests: 1}, prepare: func(_ *netsim.Path, path *survey.Path, _ func()) { path.Datagrams = nil }}.mustRun(t)
	wantStatuses(t, res, "done not_allowed done done done not_allowed not_allowed")
}

func TestSurveyReadsNoMoreThanAServersRate(t *testing.T) {
	link := netsim.Link{Delay: time.Millisecond, Rate: 100e6}
	for _, rate := range []speedtest.Rate{2e6, 3e6, 10e6} {
		res := surveyCase{up: link, down: link, limits: speedtest.Limits{MaxRate: rate}, config: survey.Config{Duration: time.Second}}.mustRun(t)
		wantShare(t, "the download", res.Download.Rate, rate, 0.98, 1.005)
		wantShare(t, "both", res.Both.Rate, 2*rate, 0.98, 1.005)
	}
}

func TestSurveyRepeatsALoadThatTheServerCutOffAtOnce(t *testing.T) {
	link := netsim.Link{Delay: time.Millisecond, Rate: 1e9}
	res := surveyCase{up: link, down: link, limits: speedtest.Limits{MaxBytes: 1 << 20}, prepare: func(_ *netsim.Path, path *survey.Path, _ func()) { path.Datagrams = nil }}.mustRun(t)
	if res.Download.Limit != survey.LimitServer || res.Download.Flows[0].Bytes != 1<<20 {
		t.Errorf("%+v", res.Download)
	}
}

func TestSurveyLeavesLittleInAServersLog(t *testing.T) {
	for _, c := range []struct {
		limits speedtest.Limits
		// mostRefused counts lines. Each search may learn a limit, and each stream of one load.
		mostWarnings, mostRefused int
	}{
		{speedtest.Limits{}, 1, 8}, // a simulated line has no congestion control to choose
		{speedtest.Limits{MaxTests: 1}, 1, 8 + 2},
		{speedtest.Limits{MaxRate: 2e6}, 3, 8 + 2},
		{speedtest.Limits{MaxDuration: 3 * time.Second}, 2, 8 + 8},
	} {
		var (
			log            bytes.Buffer
			server         *speedtest.Server
			mu             sync.Mutex
			loads, stopped int
		)
		surveyCase{limits: c.limits, datagrams: func(up, _ *netsim.Link) { up.MTU, up.MTUPolicy = 1472, netsim.MTUSilent }, watch: func(s *speedtest.Server) {
			server, s.Logger = s, slog.New(slog.NewTextHandler(&log, nil))
			s.OnTest = func(res *speedtest.Result) {
				mu.Lock()
				defer mu.Unlock()
				if res.Success && !res.Settings.Trial && res.Settings.Direction != "" {
					loads++
				} else if strings.Contains(res.Error, "stopped") {
					stopped++
				}
			}
		}}.mustRun(t)
		if refused := int(server.Stats().Refused); strings.Count(log.String(), "\n") > c.mostWarnings || refused > c.mostRefused || loads != 3 || stopped > 0 {
			t.Errorf("%+v: %d lines were refused, %d tests were no trials, %d trials failed by being stopped, and the log has:\n%s", c.limits, refused, loads, stopped, &log)
		}
	}
}

func TestSurveyFailsIfNothingIsMeasured(t *testing.T) {
	if res, err := (surveyCase{key: []byte("a key that the client lacks")}).run(t); !errors.Is(err, speedtest.ErrRefused) || res.Success || res.Verdict != nil {
		t.Errorf("%v: %+v", err, res)
	}
	up, down := homeLine()
	up.Outage = netsim.OutageSilent
	res, err := surveyCase{up: up, down: down}.run(t)
	if wantStatuses(t, res, "failed"); !errors.Is(err, speedtest.ErrTimeout) || res.Elapsed > 16*time.Second {
		t.Errorf("%v after %v", err, res.Elapsed)
	}
}

func TestSurveyFindsEachDirectionsDatagramSize(t *testing.T) {
	res := surveyCase{datagrams: func(up, down *netsim.Link) {
		up.MTU, up.MTUPolicy, down.MTU, down.MTUPolicy = 1100, netsim.MTUSilent, 1472, netsim.MTUSilent
	}}.mustRun(t)
	if res.MaxDatagram.Upload != 1100 || res.MaxDatagram.Download != 1472 || res.UDPCapacity.Upload.PayloadSize != 1100-48 {
		t.Errorf("%+v, %+v", res.MaxDatagram, res.UDPCapacity.Upload)
	}
	if said := sentences(res, survey.VerdictSmallMTU); said != "[upload] The MTU to the server is 1128 bytes: datagrams of more than 1100 are dropped, and the sender is not told." {
		t.Error(said)
	}
}

// A holedLine stalls at its first write of a full segment, as TCP does in a black hole.
type holedLine struct {
	transport.Line
	closed   context.Context
	close    func()
	buffered int
}

func (l *holedLine) Write(p []byte) (int, error) {
	if len(p) > 1400 || l.buffered > 0 {
		if l.buffered += len(p); l.buffered <= 16<<10 {
			return len(p), nil
		}
		<-l.closed.Done()
	}
	return l.Line.Write(p)
}

func (l *holedLine) Close() error {
	defer l.close()
	return l.Line.Close()
}

func TestSurveyGetsThroughABlackHoleWithSmallerSegments(t *testing.T) {
	res := surveyCase{
		datagrams: func(up, _ *netsim.Link) { up.MTU, up.MTUPolicy = 1372, netsim.MTUSilent },
		prepare: func(_ *netsim.Path, path *survey.Path, _ func()) {
			usual := path.Streams
			path.Streams = &lineconn.Dialer{Open: func(ctx context.Context, preset lineconn.Preset) (transport.Line, error) {
				line, err := usual.Dial(ctx)
				if err != nil || preset.MSS > 0 && preset.MSS <= 1360 {
					return line, err
				}
				closed, cancel := context.WithCancel(context.Background())
				return &holedLine{Line: line, closed: closed, close: cancel}, nil
			}}
		},
	}.mustRun(t)
	wantShare(t, "the upload", res.Upload.Rate, 1e6, 0.95, 1.005)
	if wantSentence(t, res, survey.VerdictTCPBlackHole, "Ordinary TCP stalls"); res.Download.MSS != 0 {
		t.Errorf("the download needed segments of %d bytes", res.Download.MSS)
	}
}

func TestSurveyKeepsWithinItsCap(t *testing.T) {
	link := netsim.Link{Delay: 10 * time.Millisecond, Rate: 20e6}
	var sim *netsim.Path
	res := surveyCase{up: link, down: link, config: survey.Config{MaxBytes: 16 << 20}, prepare: func(p *netsim.Path, _ *survey.Path, _ func()) { sim = p }}.mustRun(t)
	up, down := sim.Counts()
	if used := up.SentBytes + down.SentBytes; used > 16<<20*93/100 || used < 8<<20 { // the link counts no headers below ours
		t.Errorf("it used %d bytes", used)
	}
	wantShare(t, "the download", res.Download.Rate, link.Rate, 0.95, 1.005)
	wantSentence(t, res, survey.VerdictCapped, "every load")
}

func TestInterruptedSurveyKeepsWhatItHas(t *testing.T) {
	var started []survey.StepName
	var interrupt func()
	config := survey.Config{OnStart: func(step survey.StepName) {
		if started = append(started, step); step == survey.StepUpload {
			time.AfterFunc(3*time.Second, interrupt)
		}
	}}
	res, err := surveyCase{config: config, prepare: func(_ *netsim.Path, _ *survey.Path, cancel func()) { interrupt = cancel }}.run(t)
	wantStatuses(t, res, "done done done interrupted")
	if !errors.Is(err, context.Canceled) || res.Success || !slices.Equal(started, survey.StepNames()[:4]) || res.Steps[3].Elapsed > 4*time.Second {
		t.Fatalf("%v: %+v", err, res)
	}
	wantShare(t, "the upload so far", res.Upload.Rate, 1e6, 0.8, 1.005)
	if gates := res.Judge(survey.Bounds{MinDownload: 1, MinUpload: 1}); !gates[0].Met || gates[1].Met {
		t.Errorf("%+v", gates)
	}
}

func TestSurveyOfABusyPathClaimsNoAddedDelay(t *testing.T) {
	up, down := homeLine()
	busy := up
	busy.Delay += 200 * time.Millisecond
	res := surveyCase{up: busy, down: down, prepare: func(sim *netsim.Path, _ *survey.Path, _ func()) {
		time.AfterFunc(2500*time.Millisecond, func() { _ = sim.SetLinks(up, down) })
	}}.mustRun(t)
	if wantSentence(t, res, speedtest.FindingNotIdle, "unknown"); res.Upload.Latency.Added != nil || sentences(res, survey.VerdictResponsive) != "" {
		t.Errorf("%+v", res.Verdict)
	}
}

func TestSurveyGatesAndJSON(t *testing.T) {
	res := surveyCase{}.mustRun(t)
	res.Gates = res.Judge(survey.Bounds{MinDownload: 3e6, MinUpload: 3e6, MaxAdded: 30 * time.Millisecond, MaxP99: time.Second, MinDatagram: 1200})
	var missed []string
	for _, gate := range res.Gates {
		if !gate.Met {
			missed = append(missed, gate.Name+" "+string(gate.Direction))
		}
	}
	if got := strings.Join(missed, ", "); len(res.Gates) != 10 || got != "min_rate upload, max_added upload, max_added bidirectional" {
		t.Errorf("missed %s, of %+v", got, res.Gates)
	}

	text, err := json.Marshal(res)
	var again survey.Result
	var shape struct {
		Kind                   string
		Download, Upload, Both struct {
			Rate    float64 `json:"bits_per_second"`
			Latency struct {
				Added float64 `json:"added_us"`
			}
		}
		MaxDatagram struct{ Upload, Download int } `json:"max_datagram"`
		UDPCapacity struct {
			Upload struct {
				Rate float64 `json:"bits_per_second"`
			}
		} `json:"udp_capacity"`
	}
	if err := errors.Join(err, json.Unmarshal(text, &again), json.Unmarshal(text, &shape)); err != nil {
		t.Fatal(err)
	}
	if again.Start = res.Start; !reflect.DeepEqual(&again, res) {
		t.Errorf("%+v came back as %+v", res, again)
	}
	if shape.Kind != "survey" || shape.Both.Rate < 4.5e6 || shape.Upload.Latency.Added < 3e5 || shape.Upload.Latency.Added > 5e5 ||
		shape.MaxDatagram.Download < 1200 || shape.UDPCapacity.Upload.Rate < 9e5 {
		t.Errorf("%+v", shape)
	}
}

func TestSurveyMeasuresBothBehindTheServersProxy(t *testing.T) {
	up, down := homeLine()
	down.SendBuffer = 2 << 20
	res := surveyCase{up: up, down: down, datagrams: func(_, down *netsim.Link) { down.SendBuffer = 0 }}.mustRun(t)
	wantShare(t, "the download", res.Download.Rate, down.Rate, 0.95, 1.005)
	wantShare(t, "the shared download", res.Both.Flow(speedtest.Download).Rate, down.Rate, 0.95, 1.005)
	wantShare(t, "the shared upload", res.Both.Flow(speedtest.Upload).Rate, up.Rate, 0.95, 1.005)
}

func TestSurveyTakesNoOvertakenProbeForLost(t *testing.T) {
	for seed := range uint64(10) {
		link := netsim.Link{Delay: 150 * time.Millisecond, Jitter: 100 * time.Millisecond, Rate: 1e6}
		var interrupt func()
		res, _ := surveyCase{
			up: link, down: link, seed: seed, config: survey.Config{OnStep: func(*survey.Result) { interrupt() }},
			prepare: func(_ *netsim.Path, _ *survey.Path, cancel func()) { interrupt = cancel },
		}.run(t)
		if res.Idle.Lost > 0 || res.Idle.Sent != 20 {
			t.Errorf("seed %d: %+v", seed, res.Idle)
		}
	}
}

func TestSurveyOfAPathThatWasBusyDuringTheDownload(t *testing.T) {
	up, down := homeLine()
	busy := up
	busy.Delay += 200 * time.Millisecond
	var sim *netsim.Path
	res := surveyCase{up: busy, down: down, prepare: func(p *netsim.Path, _ *survey.Path, _ func()) { sim = p }, config: survey.Config{OnStart: func(step survey.StepName) {
		if step == survey.StepUpload {
			_ = sim.SetLinks(up, down)
		}
	}}}.mustRun(t)
	if gate := res.Judge(survey.Bounds{MaxAdded: time.Second})[0]; gate.Met || strings.Contains(sentences(res, survey.VerdictRate), "at rest") {
		t.Errorf("%+v, %+v", gate, res.Verdict)
	}
}

func TestSurveyOfASatelliteLinkOutlastsSlowStart(t *testing.T) {
	link := netsim.Link{Delay: 300 * time.Millisecond, Rate: 1e6}
	for given, want := range map[time.Duration]time.Duration{0: 10 * time.Second, 5 * time.Second: 5 * time.Second} {
		res := surveyCase{up: link, down: link, config: survey.Config{Duration: given}, prepare: func(_ *netsim.Path, path *survey.Path, _ func()) { path.Datagrams = nil }}.mustRun(t)
		if res.Settings.Duration != want || res.Steps[2].Elapsed < want {
			t.Errorf("given %v: %+v, %+v", given, res.Settings, res.Steps[2])
		}
	}
}

func TestSurveyLoadsBothAfterALongTailOnAServerThatTakesOneTest(t *testing.T) {
	up, down := homeLine()
	down.SendBuffer = 128 << 10
	res := surveyCase{up: up, down: down, limits: speedtest.Limits{MaxTests: 1}, datagrams: func(_, down *netsim.Link) { down.SendBuffer = 0 }}.mustRun(t)
	wantStatuses(t, res, "done done done done done done done")
}

func TestSurveyGivesNoRateToADownloadThatStops(t *testing.T) {
	up, down := homeLine()
	dead := down
	dead.Outage = netsim.OutageSilent
	var sim *netsim.Path
	res, err := surveyCase{prepare: func(p *netsim.Path, _ *survey.Path, _ func()) { sim = p }, config: survey.Config{OnStart: func(step survey.StepName) {
		if _ = sim.SetLinks(up, down); step == survey.StepDownload {
			time.AfterFunc(1300*time.Millisecond, func() { _ = sim.SetLinks(up, dead) })
		}
	}}}.run(t)
	if wantStatuses(t, res, "done done failed done done done done"); res.Download != nil || !errors.Is(err, speedtest.ErrNoData) {
		t.Errorf("%v: %+v", err, res.Download)
	}
}

func TestSurveyTakesNoSilenceForAQueue(t *testing.T) {
	var blocked atomic.Bool
	res := surveyCase{
		config: survey.Config{OnStart: func(step survey.StepName) { blocked.Store(step == survey.StepDownload) }},
		datagrams: func(up, _ *netsim.Link) {
			up.Script = func(netsim.Datagram) netsim.Fault { return netsim.Fault{Drop: blocked.Load()} }
		},
	}.mustRun(t)
	if wantSentence(t, res, survey.VerdictNotMeasured, "latency during the download"); res.Download.Undrained {
		t.Errorf("%+v", res.Verdict)
	}
}
