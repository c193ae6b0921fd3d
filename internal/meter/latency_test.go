package meter

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/stats"
)

var probeEpoch = time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)

// roundTrip sends one probe each second and answers it from a server whose wall
// clock is ahead by offset.
func roundTrip(m *LatencyMeter, up, held, down, offset time.Duration) {
	sent := probeEpoch.Add(time.Duration(m.Sent()) * time.Second)
	stamp := func(after time.Duration) ProbeStamp {
		at := sent.Add(after)
		return ProbeStamp{Wall: at.Add(offset), Monotonic: at.Sub(probeEpoch) + time.Hour, HasMonotonic: true}
	}
	m.Receive(ProbeReply{
		Sequence: m.Send(sent.Add(-time.Microsecond), sent), Arrived: sent.Add(up + held + down),
		ServerReceive: stamp(up), ServerSend: stamp(up + held),
	})
}

func TestLatencyFiguresIgnoreClockOffset(t *testing.T) {
	const ms = time.Millisecond
	for _, offset := range []time.Duration{0, 24 * time.Hour, -24 * time.Hour} {
		var m LatencyMeter
		roundTrip(&m, 10*ms, 1*ms, 20*ms, offset)
		roundTrip(&m, 14*ms, 2*ms, 19*ms, offset)
		roundTrip(&m, 12*ms, 3*ms, 24*ms, offset)
		l := m.Summary()
		for name, c := range map[string]struct {
			got            *stats.Distribution
			min, mean, max time.Duration
		}{
			"RTT":            {l.RTT, 30 * ms, 33 * ms, 36 * ms},
			"ServerTime":     {l.ServerTime, 1 * ms, 2 * ms, 3 * ms},
			"Upstream":       {l.UpstreamDelay, offset + 10*ms, offset + 12*ms, offset + 14*ms},
			"Downstream":     {l.DownstreamDelay, 19*ms - offset, 21*ms - offset, 24*ms - offset},
			"IPDV":           {l.IPDV, 3 * ms, 3 * ms, 3 * ms},
			"UpstreamIPDV":   {l.UpstreamIPDV, 2 * ms, 3 * ms, 4 * ms},
			"DownstreamIPDV": {l.DownstreamIPDV, 1 * ms, 3 * ms, 5 * ms},
			"TimerError":     {l.TimerError, time.Microsecond, time.Microsecond, time.Microsecond},
		} {
			if c.got == nil || c.got.Min != c.min || c.got.Mean != c.mean || c.got.Max != c.max {
				t.Errorf("offset %v: %s = %+v, want min %v, mean %v, max %v", offset, name, c.got, c.min, c.mean, c.max)
			}
		}
	}
}

func TestOneWayPercentiles(t *testing.T) {
	for _, offset := range []time.Duration{0, 24 * time.Hour, -24 * time.Hour} {
		random := rand.New(rand.NewPCG(1, 2))
		var m LatencyMeter
		delays := []time.Duration{200 * time.Millisecond} // the first is an outlier, as it often is
		for range 999 {
			delays = append(delays, time.Duration(50_000*math.Exp(random.Float64()*4)))
		}
		for _, d := range delays {
			roundTrip(&m, d, 0, 0, offset)
		}
		slices.Sort(delays)
		got := m.Summary().UpstreamDelay
		for rank, value := range map[int]time.Duration{499: got.P50, 899: got.P90, 989: got.P99} {
			want := delays[rank] + offset
			if tolerance := min(want.Abs(), delays[999]-delays[0]) / 100; (value - want).Abs() > tolerance {
				t.Errorf("offset %v, rank %d: got %v, want %v ± %v", offset, rank, value, want, tolerance)
			}
		}
	}
}

func TestLatencyLeavesOutWhatIsUnknown(t *testing.T) {
	wall := ProbeStamp{Wall: probeEpoch.Add(time.Millisecond)}
	for name, c := range map[string]struct {
		reply  ProbeReply
		oneWay bool
	}{
		"no stamps":       {},
		"lone stamp":      {ProbeReply{ServerSend: wall}, true},
		"monotonic only":  {ProbeReply{ServerReceive: ProbeStamp{HasMonotonic: true}}, false},
		"absurd stamp":    {ProbeReply{ServerSend: ProbeStamp{Wall: time.Unix(0, math.MinInt64)}}, false},
		"held too long":   {ProbeReply{ServerReceive: wall, ServerSend: ProbeStamp{Wall: wall.Wall.Add(15600 * time.Microsecond)}}, true},
		"clock ran back":  {ProbeReply{ServerReceive: wall, ServerSend: ProbeStamp{Wall: probeEpoch}}, true},
		"window bit zero": {ProbeReply{Window: 2}, false},
	} {
		var m LatencyMeter
		m.Send(probeEpoch, probeEpoch)
		c.reply.Arrived = probeEpoch.Add(3 * time.Millisecond)
		m.Receive(c.reply)
		l := m.Summary()
		if l.RTT.Min != 3*time.Millisecond || l.ServerTime != nil || l.IPDV != nil || l.LostUpstream != nil || (l.UpstreamDelay != nil) != c.oneWay {
			t.Errorf("%s: %+v", name, l)
		}
	}
}

func TestLatencyOnACoarseClock(t *testing.T) {
	const step = 15600 * time.Microsecond
	var m LatencyMeter
	for i := range 200 {
		due := probeEpoch.Add(time.Duration(i) * time.Millisecond)
		m.Receive(ProbeReply{
			Sequence: m.Send(due, due.Truncate(step)), Arrived: due.Add(time.Millisecond).Truncate(step),
			ServerReceive: ProbeStamp{Wall: due}, ServerSend: ProbeStamp{Wall: due.Add(100 * time.Microsecond)},
		})
	}
	if l := m.Summary(); l.RTT.Min != 0 || l.TimerError.Min != 0 || l.RTT.Max != step-100*time.Microsecond {
		t.Errorf("RTT %+v, timer error %+v", l.RTT, l.TimerError)
	}
}

func TestProbeEvents(t *testing.T) {
	var got []string
	m := LatencyMeter{OnProbe: func(p stats.Probe) { got = append(got, string(rune('0'+p.Sequence))+" "+string(p.Status)) }}
	for range 5 {
		m.Send(probeEpoch, probeEpoch)
	}
	for _, sequence := range []uint64{2, 0, 2, 9} {
		m.Receive(ProbeReply{Sequence: sequence, Arrived: probeEpoch.Add(time.Millisecond)})
	}
	m.Expire(probeEpoch.Add(time.Second))
	if l := m.Summary(); l.Lost != 1 || l.InFlight != 2 {
		t.Errorf("after 1 s: lost %d and %d in flight, want only the overtaken probe lost", l.Lost, l.InFlight)
	}
	m.Expire(probeEpoch.Add(5 * time.Second))
	m.Receive(ProbeReply{Sequence: 3, Arrived: probeEpoch.Add(6 * time.Second)})

	want := []string{"2 answered", "0 late", "2 duplicate", "1 lost", "3 lost", "4 lost", "3 late"}
	if !slices.Equal(got, want) {
		t.Errorf("events %q, want %q", got, want)
	}
	l := m.Summary()
	if got, want := [...]int64{l.Sent, l.Received, l.Lost, l.LostUndetermined, l.Duplicates, l.Late, l.Stray}, [...]int64{5, 3, 2, 2, 1, 2, 1}; got != want {
		t.Errorf("counts %v, want %v", got, want)
	}
	if loss, ok := l.Loss(); loss != 0.4 || !ok {
		t.Errorf("Loss() = %v, %v", loss, ok)
	}
}

func TestLatencyMeterIsBounded(t *testing.T) {
	var m LatencyMeter
	for range probesOnRecord + 10 {
		m.Send(probeEpoch, probeEpoch)
	}
	m.Receive(ProbeReply{Sequence: 9, Arrived: probeEpoch})
	if l := m.Summary(); l.Lost != 10 || l.Stray != 1 || l.Received != 0 {
		t.Errorf("lost %d, stray %d, received %d; want the 10 oldest given up for good", l.Lost, l.Stray, l.Received)
	}
	if n := testing.AllocsPerRun(2000, func() { roundTrip(&m, time.Millisecond, 0, time.Millisecond, 0) }); n != 0 {
		t.Errorf("%v allocations for each probe", n)
	}
}

func TestRTTHistogramCountsAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, spread := range []time.Duration{1, 100, time.Microsecond, time.Millisecond, time.Minute} {
		for _, floor := range []time.Duration{0, 20 * time.Millisecond} {
			var m LatencyMeter
			var samples []time.Duration
			for range 500 {
				rtt := floor + time.Duration(random.Int64N(int64(spread)))
				samples = append(samples, rtt)
				roundTrip(&m, rtt, 0, 0, 0)
			}
			bins := m.Summary().RTTHistogram
			for _, bin := range bins {
				before := len(samples)
				samples = slices.DeleteFunc(samples, func(d time.Duration) bool { return bin.From <= d && d < bin.To })
				if want := int64(before - len(samples)); bin.Count != want {
					t.Errorf("%v + %v: bin %+v should hold %d", floor, spread, bin, want)
				}
			}
			if len(bins) > 64 || len(samples) > 0 {
				t.Errorf("%v + %v: %d bins leave out %d samples", floor, spread, len(bins), len(samples))
			}
		}
	}
}

func TestLatencyJSON(t *testing.T) {
	var events []stats.Probe
	m := LatencyMeter{OnProbe: func(p stats.Probe) { events = append(events, p) }}
	roundTrip(&m, 1500*time.Microsecond, 7, time.Millisecond, 24*time.Hour)
	roundTrip(&m, 2500*time.Microsecond, 9, time.Millisecond, 24*time.Hour)
	m.Send(probeEpoch, probeEpoch)
	m.Expire(probeEpoch.Add(time.Hour))
	m.SetServerReceived(3)

	type document struct {
		Summary stats.Latency
		Events  []stats.Probe
	}
	want := document{m.Summary(), events}
	text, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range []string{
		`"sent":3,"received":2,"lost":1,"lost_upstream":0,"lost_downstream":1`,
		`"rtt_us":{"min":2500,"mean":3000,`,
		`{"sequence":2,"status":"lost","sent_at":"2027-01-02T03:04:05Z"}`,
	} {
		if !strings.Contains(string(text), part) {
			t.Errorf("%s lacks %s", text, part)
		}
	}
	var got document
	if err := json.Unmarshal(text, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
}
