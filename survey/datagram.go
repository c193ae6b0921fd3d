package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/internal/unitjson"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// DatagramConfig describes a search for the largest datagram. The zero value searches the upload.
type DatagramConfig struct {
	// Direction is [speedtest.Upload], the default, or [speedtest.Download].
	Direction speedtest.Direction
	// MaxBytes caps the payload of all the trials together. By default there is no cap.
	MaxBytes int64
	// Key and ConnectTimeout are as in [speedtest.Config].
	Key            []byte
	ConnectTimeout time.Duration
	// OnTrial is called with each size that was tried, from the goroutine that called
	// [LargestDatagram].
	OnTrial func(size int, fate Fate)
}

// A Fate is what becomes of datagrams of some size.
type Fate string

// The fates of a datagram.
const (
	// FateWhole means that it arrives, with no sign of having been fragmented.
	FateWhole Fate = "whole"
	// FateFragmented means that it arrives in IP fragments.
	FateFragmented Fate = "fragmented"
	// FateLost means that it is sent without an error, and never arrives.
	FateLost Fate = "lost"
	// FateRefused means that the line at one end does not take it.
	FateRefused Fate = "refused"
)

// A DatagramResult is what [LargestDatagram] found.
type DatagramResult struct {
	// Size is the largest datagram that arrives whole. It is the entire UDP payload, so
	// the path's MTU is 28 bytes more over IPv4, and 48 over IPv6. It is 0 after an error.
	Size int `json:"size,omitzero"`
	// MTU is that sum, if the line is plain UDP and the path set the limit.
	MTU int `json:"mtu,omitzero"`
	// Larger is the fate of a datagram of one byte more. It is empty if Size is 65,000,
	// the most that a test can send.
	Larger Fate `json:"larger,omitempty"`
	// MayBeFragmented is set if Size is more than Ethernet carries whole, and fragments
	// could have gone unnoticed: the client is not on Linux, or its socket is under a proxy or
	// a tunnel. Size is then only the largest datagram that arrives.
	MayBeFragmented bool `json:"may_be_fragmented,omitzero"`

	// Trials, Bytes and Elapsed are what the search took: tests, payload sent, and time.
	Trials  int           `json:"trials"`
	Bytes   int64         `json:"bytes"`
	Elapsed time.Duration `json:"seconds"`
}

// MarshalJSON implements [json.Marshaler].
func (r DatagramResult) MarshalJSON() ([]byte, error) { return unitjson.Marshal(&r) }

// UnmarshalJSON implements [json.Unmarshaler].
func (r *DatagramResult) UnmarshalJSON(b []byte) error { return unitjson.Unmarshal(b, r) }

// LargestDatagram finds the largest datagram that crosses a path whole in one direction,
// to the byte. It goes by what arrives, so it needs no ICMP.
//
// It always returns a result, which after an error says only what the search took. On a
// stream line the error matches [errors.ErrUnsupported].
func LargestDatagram(ctx context.Context, config DatagramConfig, dialer transport.Dialer) (*DatagramResult, error) {
	return largestDatagram(ctx, config, dialer, newKnownServer())
}

func largestDatagram(ctx context.Context, config DatagramConfig, dialer transport.Dialer, server *knownServer) (*DatagramResult, error) {
	began, res := time.Now(), new(DatagramResult)
	base := speedtest.Config{Direction: config.Direction, Key: config.Key, ConnectTimeout: config.ConnectTimeout}
	runner, err := newTrialRunner(ctx, base, config.MaxBytes, dialer, server)
	if err != nil {
		return res, err
	}
	s := &sizeSearch{trialRunner: runner, onTrial: config.OnTrial, rate: firstPace, fates: map[int]Fate{}}
	err = s.search(ctx)
	spent, _, facts := s.state()
	res.Trials, res.Bytes, res.Elapsed = s.trials, spent, time.Since(began)
	if err != nil {
		return res, err
	}
	res.Size, res.Larger = s.whole, s.fates[s.whole+1]
	res.MayBeFragmented = facts.hasSocket && !facts.seesFragments && !s.sawFragments && res.Size > ethernetMTU-udpOverIPv4
	if facts.ipHeaders > 0 && res.Larger != "" && !res.MayBeFragmented {
		res.MTU = res.Size + facts.ipHeaders
	}
	return res, nil
}

const (
	smallestSize = frame.HeaderSize + 1
	largestSize  = frame.HeaderSize + frame.MaxUDPPayload

	jumboMTU = 9000

	// firstPace is the rate of the first few datagrams, whose arrival shows how slow the path is.
	// Later trials together use half of what it carried, and leastPace at least.
	firstPace = 20 * speedtest.MbitPerSecond
	// blindPace is for when none of those arrived.
	blindPace = 500 * speedtest.KbitPerSecond
	leastPace = 16 * speedtest.KbitPerSecond
	// A round runs up to maxWidth trials at once, and as many as fit in roundTime or in the
	// three round trips that it takes anyway. Each has about trialOverhead bytes of handshake and reports.
	maxWidth      = 8
	roundTime     = 400 * time.Millisecond
	trialOverhead = 1000
	// searchCopies of a size are enough to go on with. If they were lost by chance, that
	// only costs time, since the answer is confirmed.
	searchCopies = 2
	// A confirmation sends confirmCopies of the size that was lost, over confirmTime or more,
	// beside controlCopies of one byte less. It is repeated until the chance that
	// random loss took them all is below maxDoubt.
	confirmCopies, controlCopies = 7, 5
	confirmTime                  = 80 * time.Millisecond
	maxConfirmations             = 8
	maxDoubt                     = 1e-5
)

// A sizeSearch narrows the gap between the sizes that arrive whole and those that do not.
// An arrival is proof, and a loss only a hint until it is confirmed.
type sizeSearch struct {
	*trialRunner
	onTrial func(int, Fate)

	rate speedtest.Rate // of a round's trials together
	rtt  time.Duration

	whole        int          // the largest size that has arrived whole
	fates        map[int]Fate // of the larger sizes that have been tried
	sawFragments bool
	trials       int
}

// A sizeTrial is one test of one size.
type sizeTrial struct {
	size, copies int
	rate         speedtest.Rate

	// wait keeps its datagrams from reaching a queue together with those of the other trials.
	wait time.Duration

	rtt  time.Duration
	fate Fate
	flow *speedtest.Flow // nil if the size was refused
	err  error
}

func (s *sizeSearch) search(ctx context.Context) error {
	first := &sizeTrial{size: udp.SafePayload, copies: 4, rate: firstPace}
	if err := s.round(ctx, first); err != nil {
		return err
	}
	if s.rtt, s.rate = first.rtt, blindPace; first.flow != nil && first.flow.Rate > 0 {
		s.rate = max(first.flow.Rate/2, leastPace)
	}
	for {
		if trials := s.nextRound(); len(trials) > 0 {
			if err := s.round(ctx, trials...); err != nil {
				return err
			}
			continue
		}
		if s.whole == 0 {
			return fmt.Errorf("%w whole, of datagrams of any size", speedtest.ErrNoData)
		}
		if s.fates[s.whole+1] != FateLost {
			return nil
		}
		if confirmed, err := s.confirm(ctx); confirmed || err != nil {
			return err
		}
	}
}

// width is the most trials to run at once.
func (s *sizeSearch) width() int {
	if s.server.wasBusy.Load() {
		return 1
	}
	return maxWidth
}

// nextRound returns trials that split the gap, or none if it is closed.
func (s *sizeSearch) nextRound() (trials []*sizeTrial) {
	low, high := max(s.whole, smallestSize-1), largestSize+1
	if len(s.fates) > 0 {
		high = slices.Min(slices.Collect(maps.Keys(s.fates)))
	}
	if high-low <= 1 {
		return nil
	}
	var sizes []int
	for width := s.width(); width > 0; width-- {
		sizes = s.sizesBetween(low, high, width)
		bytes := 0
		for _, size := range sizes {
			bytes += searchCopies*size + trialOverhead
		}
		if float64(bytes) <= float64(s.rate)/8*max(roundTime, 3*s.rtt).Seconds() {
			break
		}
	}
	// The trials take turns, so together they are evenly paced.
	var turn time.Duration
	for _, size := range sizes {
		trials = append(trials, &sizeTrial{size: size, copies: searchCopies, wait: turn})
		turn += time.Duration(float64(size) * 8e9 / float64(s.rate))
	}
	for _, t := range trials {
		t.rate = max(stats.RateOf(int64(t.size-frame.HeaderSize), turn), 1)
	}
	return trials
}

// sizesBetween returns up to n sizes above low and below high, the most telling first.
func (s *sizeSearch) sizesBetween(low, high, n int) (sizes []int) {
	add := func(size int) {
		if size > low && size < high && len(sizes) < n && !slices.Contains(sizes, size) {
			sizes = append(sizes, size)
		}
	}
	_, _, facts := s.state()
	headers, declared := cmp.Or(facts.ipHeaders, udpOverIPv4), min(facts.maxDatagram, largestSize)
	ethernet, jumbo := min(ethernetMTU-headers, declared), min(jumboMTU-headers, declared)
	// The limit is most often a usual one, so it and one byte more come first. Large datagrams
	// wait until Ethernet's limit has been passed.
	if low <= ethernet {
		add(ethernet)
		add(ethernet + 1)
		high = min(high, ethernet)
	} else {
		for _, usual := range []int{jumbo, jumbo + 1, declared, declared + 1} {
			add(usual)
		}
		if len(sizes) > 0 {
			return sizes
		}
	}
	for i, parts := 1, n-len(sizes)+1; i < parts; i++ {
		add(low + (i*(high-low)+parts-1)/parts)
	}
	return sizes
}

// confirm reports whether datagrams of one byte more than have arrived are lost for their size.
func (s *sizeSearch) confirm(ctx context.Context) (bool, error) {
	size := s.whole + 1
	var lost, controls, controlsLost int64
	bits := float64(8 * size * (confirmCopies + controlCopies))
	rate := min(s.rate, speedtest.Rate(bits/confirmTime.Seconds()))
	for range maxConfirmations {
		const all = confirmCopies + controlCopies
		larger := &sizeTrial{size: size, copies: confirmCopies, rate: rate * confirmCopies / all}
		control := &sizeTrial{size: size - 1, copies: controlCopies, rate: rate * controlCopies / all}
		if err := s.round(ctx, larger, control); err != nil || larger.fate != FateLost {
			return false, err
		}
		lost += larger.flow.Sender.Packets
		if flow := control.flow; flow != nil {
			controls, controlsLost = controls+flow.Sender.Packets, controlsLost+max(flow.Sender.Packets-flow.Receiver.Packets, 0)
		}
		// The rule of succession, since a few datagrams cannot show that nothing is lost.
		if math.Pow(float64(controlsLost+1)/float64(controls+2), float64(lost)) < maxDoubt {
			return true, nil
		}
		if control.fate != FateWhole {
			rate = max(rate/2, leastPace)
		}
	}
	return false, fmt.Errorf("the path lost %d of %d datagrams of %d bytes, which is too many to tell whether larger ones cross", controlsLost, controls, size-1)
}

// round runs trials, at once if the server has room, and takes in their outcomes.
func (s *sizeSearch) round(ctx context.Context, trials ...*sizeTrial) error {
	if s.width() > 1 {
		var running sync.WaitGroup
		for _, t := range trials {
			running.Go(func() { s.try(ctx, t, len(trials) == 1) })
		}
		running.Wait()
	}
	for _, t := range trials {
		if len(trials) > 1 && errors.Is(t.err, speedtest.ErrBusy) || t.fate == "" && t.err == nil {
			t.wait = 0
			s.try(ctx, t, true)
		}
		if t.err != nil {
			return t.err
		}
		s.note(t)
	}
	return nil
}

func (s *sizeSearch) note(t *sizeTrial) {
	if s.trials++; s.onTrial != nil {
		s.onTrial(t.size, t.fate)
	}
	s.sawFragments = s.sawFragments || t.fate == FateFragmented
	if t.fate != FateWhole {
		s.fates[t.size] = t.fate
	} else if t.size > s.whole {
		s.whole = t.size
	}
	maps.DeleteFunc(s.fates, func(size int, _ Fate) bool { return size <= s.whole })
}

// try fills in the outcome of a trial.
func (s *sizeSearch) try(ctx context.Context, t *sizeTrial, patient bool) {
	config := s.base
	config.PayloadSize = t.size - frame.HeaderSize
	config.StartDelay, config.Interval = t.wait, plainInterval
	var res *speedtest.Result
	for t.err = errNewLimit; errors.Is(t.err, errNewLimit); {
		_, limits, _ := s.state()
		config.Rate = min(t.rate, limits.rate)
		gap := float64(config.PayloadSize) * 8e9 / float64(config.Rate)
		copies := max(min(int64(t.copies), limits.bytes/int64(config.PayloadSize)), 1)
		// The last copy may be a little late.
		config.Duration = min(time.Duration(float64(copies-1)*gap+min(gap/2, 10e6)), limits.duration)
		res, t.err = s.run(ctx, config, limits, patient)
	}
	if res == nil {
		return
	}
	t.rtt = *cmp.Or(res.Streams[0].RTT, &t.rtt)
	switch t.flow = cmp.Or(res.Upload, res.Download); {
	case res.Settings.OverStream:
		t.err = fmt.Errorf("%w: a stream line has no largest datagram", errors.ErrUnsupported)
	case refusedField(t.err) == "PayloadSize" || errors.As(t.err, new(*line.SizeError)):
		t.fate, t.flow, t.err = FateRefused, nil, nil
	case t.err != nil && !errors.Is(t.err, speedtest.ErrNoData):
	case t.flow.Receiver.Bytes == 0:
		t.fate, t.err = FateLost, nil
	case hasFinding(res, speedtest.FindingOverMTU):
		t.fate = FateFragmented
	default:
		t.fate = FateWhole
	}
}

func hasFinding(res *speedtest.Result, code string) bool {
	return slices.ContainsFunc(res.Findings, withCode(code))
}
