package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

const (
	// renoReach is the round trip up to which Reno recovers from a loss within a load's time.
	renoReach = 60 * time.Millisecond
	// With a shorter loadInterval, the streams' reports would take over 2% of a 1 Mbit/s link.
	loadInterval = 500 * time.Millisecond
	// slowStartTrips take TCP's first window up a thousandfold.
	slowStartTrips = 10
	// By default a load lasts loadTrips, if that is between DefaultDuration and twice as long.
	loadTrips = 16
	// tailPatience is how long after a load's time its last bytes are waited for. Behind a
	// proxy's buffers, or after repeated losses on a slow link, they can take much longer.
	tailPatience = 1500 * time.Millisecond
	// A load that has delivered nothing gets so much longer, in which the test looks for the cause.
	silencePatience, silenceTrips = 8 * time.Second, 30
	// nearLimit is the share of a server's limit on rate from which that may have held a stream back.
	nearLimit = 0.8
	// The frames of a load with a limit are between these sizes.
	leastPayload, mostPayload = 8 << 10, 128 << 10
	// safeMSS fits IPv6's smallest MTU.
	safeMSS = 1220
	// tcpOverUDP is how much longer TCP's header is than UDP's.
	tcpOverUDP = 12
)

var (
	errTail      = errors.New("the load's time is up")
	errTooLittle = errors.New("too little arrived to be timed")
)

// A transfer is one test that a load ran.
type transfer struct {
	*speedtest.Result
	// began is when data began to flow, or zero if it never did.
	began, ended    time.Time
	stoppedByServer bool
	cutOff          bool // its last bytes were not waited for
	err             error
}

// measureLoad fills the path in a direction, and waits until its queue has drained.
func (s *surveyor) measureLoad(ctx context.Context, step StepName, direction speedtest.Direction, into **Load) error {
	if s.noStreams != nil {
		return s.noStreams
	}
	share, err := s.share(step)
	if err != nil {
		return err
	}
	config := speedtest.Config{
		Direction: direction, Streams: s.config.Streams, Duration: s.config.Duration, Interval: max(loadInterval, s.res.idleRTT().Round(time.Millisecond)),
		Bytes: share, Key: s.config.Key, ConnectTimeout: s.config.ConnectTimeout, Mode: speedtest.TCP, OnInterval: s.config.OnInterval,
	}
	if step == StepUpload {
		s.uploadSize = s.sizeUploads(ctx, config)
	}
	fill := s.fillQueues
	if s.uploadSize > 0 || step == StepBoth && s.downloadLagged {
		fill = s.fillBehindProxy
	}
	t := fill(ctx, config)
	if t.err != nil && s.mss == 0 && slices.ContainsFunc(t.Findings, withCode(speedtest.FindingOverMTU)) {
		s.mss = s.res.fittingMSS()
		if smaller := fill(ctx, config); smaller.err == nil || ctx.Err() != nil {
			t = smaller
		} else {
			s.mss = 0
		}
	}
	if t.began.IsZero() {
		if ctx.Err() == nil && !isAnswer(t.err) && s.noDatagrams == nil && s.res.Download == nil && s.res.Upload == nil {
			s.noStreams = ruledOut(fmt.Errorf("datagrams reach the server, and streams do not (%w)", t.err))
			return s.noStreams
		}
		return t.err
	}
	if step == StepDownload {
		s.downloadLagged = t.cutOff && s.monitor != nil
	}
	drained := ctx.Err() != nil || s.awaitDrain()
	if t.err != nil && ctx.Err() == nil {
		return t.err // the counts of a failed test may be old
	}
	if *into = s.loadOf(t, share); *into != nil {
		(*into).Undrained = !drained
	}
	return t.err
}

// fillQueues runs the test with the first loss-based congestion control that its senders
// can use, or else with their own. Reno fills a deep queue at once, where CUBIC leaves slow
// start at the first sign of delay. On a long path, only CUBIC regains its rate in time.
func (s *surveyor) fillQueues(ctx context.Context, config speedtest.Config) (t transfer) {
	choices := []string{"reno", ""}
	if s.res.idleRTT() > renoReach {
		choices = []string{"cubic", "reno", ""}
	}
	for _, config.Congestion = range choices {
		if t = s.withinLimits(ctx, config); !t.began.IsZero() || !mayBeCongestion(t.err) {
			break
		}
	}
	return t
}

// withinLimits runs the test as fast and as long as the server allows, which its refusals tell.
func (s *surveyor) withinLimits(ctx context.Context, config speedtest.Config) (t transfer) {
	for range 4 { // once, and again for each kind of limit
		limits := s.server.limits()
		config.Duration = min(config.Duration, max(limits.duration, minDuration))
		if limits.rate != noServerLimits.rate {
			config.Rate = limits.rate / speedtest.Rate(config.Streams)
		}
		if limits.bytes != noServerLimits.bytes {
			config.Bytes = min(cmp.Or(config.Bytes, limits.bytes), limits.bytes)
		}
		if config.Bytes > 0 || config.Rate > 0 {
			config.PayloadSize = limitedPayload(config)
		}
		// An unpaced load learns of a limit on bytes by being cut off, perhaps before any report.
		if t = s.transfer(ctx, config); !t.began.IsZero() && !errors.Is(t.err, errTooLittle) || s.server.limits() == limits {
			break
		}
	}
	return t
}

// limitedPayload gives each stream many frames. By default, a limit on bytes would make them too
// long for a slow path, and one on rate could make them so short that headers count.
func limitedPayload(config speedtest.Config) int {
	const frames = 256
	bytes := float64(cmp.Or(config.Rate, speedtest.Unlimited)) / 8 * config.Duration.Seconds()
	if config.Bytes > 0 {
		bytes = min(bytes, float64(config.Bytes)/float64(config.Streams))
	}
	return int(min(max(bytes/frames, leastPayload), mostPayload))
}

// mayBeCongestion reports whether a test might begin if it chose no congestion control. A
// server of release 0.1.0 never names what it refuses.
func mayBeCongestion(err error) bool {
	field := refusedField(err)
	return field == "Congestion" || field == "" && isRefusal(err) || errors.Is(err, speedtest.ErrPlainPeer)
}

func (s *surveyor) transfer(ctx context.Context, config speedtest.Config) (t transfer) {
	ctx, cut := context.WithCancelCause(ctx)
	defer cut(nil)
	// A load is cut short only if nothing flows, or once the receivers have counted all of its
	// time. Their reports may be held up, and an old count would make the rate too low.
	flowing, counted, directions, report := map[speedtest.Direction]bool{}, map[speedtest.Direction]bool{}, 1, config.OnInterval
	if config.Direction == speedtest.Bidirectional {
		directions = 2
	}
	var lastArrival time.Duration
	tail := time.AfterFunc(math.MaxInt64, func() { cut(errTail) })
	defer tail.Stop()
	config.OnStart = func() {
		t.began = time.Now()
		tail.Reset(config.Duration + silencePatience + silenceTrips*s.res.idleRTT())
	}
	config.OnInterval = func(direction speedtest.Direction, i stats.Interval) {
		if i.Bytes > 0 {
			flowing[direction], lastArrival = true, max(lastArrival, i.End)
		}
		if flowing[direction] && i.End >= config.Duration && !i.Offered {
			counted[direction] = true
		}
		if len(counted) == directions {
			tail.Reset(max(time.Until(t.began.Add(config.Duration+tailPatience+2*s.res.idleRTT())), 1)) // never due: see measure.Sleep
		} else if len(flowing) == directions {
			tail.Stop()
		}
		if report != nil {
			report(direction, i)
		}
	}
	client, err := speedtest.NewClient(config, withMSS(s.path.Streams, s.mss))
	if err != nil {
		return transfer{Result: new(speedtest.Result), err: err}
	}
	t.Result, t.err = client.Run(ctx)
	t.ended = time.Now()
	s.server.learn(t.err)
	t.stoppedByServer = !t.began.IsZero() && isRefusal(t.err)
	switch t.cutOff = errors.Is(t.err, errTail); {
	case t.cutOff && len(counted) < directions:
		t.err = fmt.Errorf("%w, or the server's reports of it were held up, in %v", speedtest.ErrNoData, t.ended.Sub(t.began).Round(time.Second))
	case t.cutOff && lastArrival < config.Duration:
		// Its rate would be that of the time before it stopped.
		t.err = fmt.Errorf("%w after the first %v of %v", speedtest.ErrNoData, lastArrival.Round(100*time.Millisecond), config.Duration)
	case t.cutOff || t.stoppedByServer:
		t.err = nil
	}
	for direction, flow := range t.Flows {
		if s.budget.spendOn(flow); flow.Timing == "" && t.err == nil {
			t.err = fmt.Errorf("%w in the %s's %v", errTooLittle, direction, t.ended.Sub(t.began).Round(time.Millisecond))
		}
	}
	return t
}

// fittingMSS is the largest TCP segment that is known to cross the path both ways.
func (r *Result) fittingMSS() int {
	up, down := r.MaxDatagram.Search(speedtest.Upload), r.MaxDatagram.Search(speedtest.Download)
	if up == nil || down == nil || up.MTU == 0 || down.MTU == 0 {
		return safeMSS
	}
	return min(up.Size, down.Size) - tcpOverUDP
}

// withMSS limits the segments, in both directions, of the TCP sockets that a dialer of ours opens.
func withMSS(dialer transport.Dialer, mss int) transport.Dialer {
	if mss == 0 {
		return dialer
	}
	usual := lineconn.DialerOf(dialer)
	limited := *usual
	limited.Open = func(ctx context.Context, preset lineconn.Preset) (io.ReadWriteCloser, error) {
		preset.MSS = mss
		return usual.Open(ctx, preset)
	}
	return &limited
}

// loadOf returns the figures of a transfer, or nil if a direction has no rate.
func (s *surveyor) loadOf(t transfer, share int64) *Load {
	load := &Load{MSS: s.mss, Findings: t.Findings}
	sending := min(t.ended.Sub(t.began), t.Settings.Duration)
	rampUp := min(slowStartTrips*s.res.idleRTT(), sending/2)
	for direction, flow := range t.Flows {
		if flow.Timing == "" {
			return nil
		}
		// A paced load has few frames in an interval, and one more would put it over its own pace.
		pace := cmp.Or(t.Settings.Rate*speedtest.Rate(t.Settings.Streams), speedtest.Unlimited)
		f := Flow{Direction: direction, Rate: max(flow.Rate, min(steadyRate(flow.Intervals, rampUp, t.Settings.Duration), pace)), Bytes: flow.Receiver.Bytes, Path: flow.Path}
		for _, i := range flow.Intervals {
			i.Start, i.End = i.Start+t.began.Sub(s.began), i.End+t.began.Sub(s.began)
			f.Intervals = append(f.Intervals, i)
		}
		if sending = min(sending, flow.Elapsed); share > 0 && f.Bytes >= share && flow.Elapsed < t.Settings.Duration {
			load.Limit = LimitMaxBytes
		}
		if limits := s.server.limits(); t.stoppedByServer || f.Rate >= nearLimit*limits.rate || f.Bytes >= limits.bytes {
			load.Limit = LimitServer
		}
		load.Rate, load.Flows = load.Rate+f.Rate, slices.Insert(load.Flows, 0, f) // the download comes first
	}
	load.Latency = s.latencyUnder(t.began.Add(max(rampUp, sending/5)), t.began.Add(sending))
	return load
}
