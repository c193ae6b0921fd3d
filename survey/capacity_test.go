package survey_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/cpu"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

// tenMegabits has a round trip of 50 ms with a link like itself.
var tenMegabits = netsim.Link{Delay: 25 * time.Millisecond, Rate: 10e6}

func checkCapacity(t *testing.T, res *survey.CapacityResult, err error, want speedtest.Rate, limit survey.CapacityLimit) {
	t.Helper()
	if off := float64(res.Rate/want - 1); err != nil || math.Abs(off) > 0.02 || res.Limit != limit {
		t.Errorf("want %v limited by %q, got error %v and %s", want, limit, err, describeTrials(res))
	}
}

// tokenBucket is a script that delays datagrams for up to queue, or else drops them.
func tokenBucket(rate speedtest.Rate, burst, queue time.Duration) func(netsim.Datagram) netsim.Fault {
	var paidUntil time.Time
	return func(d netsim.Datagram) netsim.Fault {
		if full := d.Sent.Add(-burst); paidUntil.Before(full) {
			paidUntil = full
		}
		next := paidUntil.Add(time.Duration(float64(len(d.Data)) * 8e9 / float64(rate)))
		if next.Sub(d.Sent) > queue {
			return netsim.Fault{Drop: true}
		}
		paidUntil = next
		return netsim.Fault{Delay: next.Sub(d.Sent)}
	}
}

func TestCapacityIsNotFooledByATokenBucket(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		rate, peak   speedtest.Rate
		burst, queue time.Duration
	}{
		{10e6, 0, 20 * ms, 50 * ms},
		{10e6, 0, 250 * ms, 0},
		{10e6, 0, time.Second, 0},
		{10e6, 0, time.Second, 200 * ms},
		{10e6, 0, 5 * time.Second, 50 * ms},
		{10e6, 20e6, 500 * ms, 0},
		{10e6, 20e6, time.Second, 0},
		{10e6, 12e6, 100 * ms, 0},
		{1e6, 0, 100 * ms, 0},
		{1e6, 0, time.Second, 100 * ms},
	} {
		link := netsim.Link{Delay: 25 * ms, Rate: c.peak}
		eachDirection(t, fmt.Sprint(c), func(t *testing.T, direction speedtest.Direction) {
			link.Script = tokenBucket(c.rate, c.burst, c.queue)
			onDatagramPath(t, along(direction, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction}, dialer)
				checkCapacity(t, res, err, payloadRate(c.rate), survey.LimitPath)
			})
		})
	}
}

func TestCapacityOfUnusualLinks(t *testing.T) {
	const ms = time.Millisecond
	for name, link := range map[string]netsim.Link{
		"no room for a second datagram": {Delay: 25 * ms, Rate: 2e6, Queue: 2 * ms},
		"a queue of ten seconds":        {Delay: 25 * ms, Rate: 2e6, Queue: 10 * time.Second},
		"slow":                          {Delay: 25 * ms, Rate: 256e3, Queue: time.Second},
		"by satellite":                  {Delay: 300 * ms, Rate: 10e6, Queue: 200 * ms},
		"heavy random loss":             {Delay: 25 * ms, Rate: 30e6, Loss: 0.3},
		"heavy jitter":                  {Delay: 25 * ms, Jitter: 20 * ms, Rate: 30e6},
		"reordering and duplicates":     {Delay: 25 * ms, Rate: 10e6, Reorder: 0.05, Duplicate: 0.05},
	} {
		eachDirection(t, name, func(t *testing.T, direction speedtest.Direction) {
			onDatagramPath(t, along(direction, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction}, dialer)
				checkCapacity(t, res, err, payloadRate(link.Rate), survey.LimitPath)
				if err == nil && math.Abs(*res.Loss-link.Loss) > 0.03 {
					t.Errorf("the loss is %.3f", *res.Loss)
				}
			})
		})
	}
}

func TestCapacityOutlastsADisturbance(t *testing.T) {
	halved, dead := tenMegabits, tenMegabits
	halved.Rate, dead.Outage = 5e6, netsim.OutageSilent
	for name, disturbed := range map[string]netsim.Link{"half the rate": halved, "an outage": dead} {
		for at := 100 * time.Millisecond; at < 2500*time.Millisecond; at += 345 * time.Millisecond {
			eachDirection(t, fmt.Sprint(name, " at ", at), func(t *testing.T, direction speedtest.Direction) {
				usual, other := along(direction, tenMegabits), along(direction, disturbed)
				onDatagramPath(t, usual, new(speedtest.Server), func(t *testing.T, path *netsim.Path, dialer transport.Dialer) {
					defer time.AfterFunc(at, func() { _ = path.SetLinks(other.Up, other.Down) }).Stop()
					defer time.AfterFunc(at+80*time.Millisecond, func() { _ = path.SetLinks(usual.Up, usual.Down) }).Stop()
					res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction}, dialer)
					checkCapacity(t, res, err, payloadRate(tenMegabits.Rate), survey.LimitPath)
				})
			})
		}
	}
}

// The queue would take ten seconds of overload.
func TestCapacityBacksOffAtOnce(t *testing.T) {
	for _, rate := range []speedtest.Rate{1e6, 3.3e6, 5e6, 19e6, 30e6} {
		eachDirection(t, rate.String(), func(t *testing.T, direction speedtest.Direction) {
			var longest, last time.Duration
			link := netsim.Link{Delay: 25 * time.Millisecond, Rate: rate, Queue: 10 * time.Second}
			link.Observe = func(e netsim.Event) {
				if len(e.Data) > 1000 {
					last = e.At.Sub(e.Sent) - link.Delay
					longest = max(longest, last)
				}
			}
			onDatagramPath(t, along(direction, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction}, dialer)
				checkCapacity(t, res, err, payloadRate(rate), survey.LimitPath)
				if longest > 400*time.Millisecond || last > 25*time.Millisecond {
					t.Errorf("the queue reached %v, and ended at %v: %s", longest, last, describeTrials(res))
				}
			})
		})
	}
}

// The path drops a tenth of what is over 6 Mbit/s, so it loses 1% at 6.67 and 3% at 8.57.
func TestCapacityKeepsToTheLossBound(t *testing.T) {
	for bound, want := range map[float64]speedtest.Rate{0.01: 6.67e6, 0.03: 8.57e6, 0.1: 10e6} {
		eachDirection(t, fmt.Sprint(bound), func(t *testing.T, direction speedtest.Direction) {
			link, marker, marked := tenMegabits, tokenBucket(6e6, 5*time.Millisecond, 0), 0
			link.Script = func(d netsim.Datagram) netsim.Fault {
				if !marker(d).Drop {
					return netsim.Fault{}
				}
				marked++
				return netsim.Fault{Drop: marked%10 == 0}
			}
			onDatagramPath(t, along(direction, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction, MaxLoss: &bound}, dialer)
				if share := res.Rate / payloadRate(want); err != nil || share < 0.85 || share > 1.02 || *res.Loss > bound {
					t.Errorf("want about %v, got error %v and %s", payloadRate(want), err, describeTrials(res))
				}
			})
		})
	}
}

func TestCapacityWithinLimits(t *testing.T) {
	const full = 9.6e6
	refuseOver := func(most speedtest.Rate) func(context.Context, *speedtest.Request) error {
		return func(_ context.Context, r *speedtest.Request) error {
			if r.Settings.Rate > most {
				return errors.New("too fast for this plan")
			}
			return nil
		}
	}
	for name, c := range map[string]struct {
		limits speedtest.Limits
		admit  func(context.Context, *speedtest.Request) error
		config survey.CapacityConfig
		want   speedtest.Rate
		limit  survey.CapacityLimit
	}{
		"the server's rate":              {limits: speedtest.Limits{MaxRate: 7e6}, want: 7e6, limit: survey.LimitServer},
		"a rate that prints too high":    {limits: speedtest.Limits{MaxRate: 1.996e6}, want: 1.996e6, limit: survey.LimitServer},
		"a rate a little over the path":  {limits: speedtest.Limits{MaxRate: 10e6}, want: full, limit: survey.LimitPath},
		"a rate well over the path":      {limits: speedtest.Limits{MaxRate: 15e6}, want: full, limit: survey.LimitPath},
		"one test at a time":             {limits: speedtest.Limits{MaxTests: 1}, want: full, limit: survey.LimitPath},
		"short tests":                    {limits: speedtest.Limits{MaxDuration: 300 * time.Millisecond}, want: full, limit: survey.LimitPath},
		"small tests":                    {limits: speedtest.Limits{MaxBytes: 500_000}, want: full, limit: survey.LimitPath},
		"tests too small to fill a path": {limits: speedtest.Limits{MaxBytes: 100_000}, want: 4e6, limit: survey.LimitServer},
		"a refusal with no number":       {admit: refuseOver(8e6), want: 8e6, limit: survey.LimitServer},
		"the caller's rate":              {config: survey.CapacityConfig{MaxRate: 5e6}, want: 5e6, limit: survey.LimitMaxRate},
		"smaller datagrams":              {config: survey.CapacityConfig{PayloadSize: 432}, want: 9e6, limit: survey.LimitPath},
	} {
		eachDirection(t, name, func(t *testing.T, direction speedtest.Direction) {
			server := &speedtest.Server{Limits: c.limits, Admit: c.admit}
			onDatagramPath(t, along(direction, tenMegabits), server, func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				c.config.Direction = direction
				res, err := survey.Capacity(t.Context(), c.config, dialer)
				checkCapacity(t, res, err, c.want, c.limit)
			})
		})
	}
}

func TestCapacityKeepsToItsCapOnBytes(t *testing.T) {
	for most, limit := range map[int64]survey.CapacityLimit{1000: "", 50_000: survey.LimitMaxBytes, 700_000: survey.LimitMaxBytes, 1_500_000: survey.LimitPath} {
		eachDirection(t, fmt.Sprint(most), func(t *testing.T, direction speedtest.Direction) {
			link, sent := tenMegabits, int64(0)
			link.Script = countPayload(&sent)
			onDatagramPath(t, along(direction, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction, MaxBytes: most}, dialer)
				time.Sleep(time.Second)
				if sent > res.Bytes || res.Bytes > most || res.Limit != limit || errors.Is(err, survey.ErrMaxBytes) != (limit == "") || res.Rate > 1.02*9.6e6 {
					t.Errorf("%d bytes were sent and %d counted, with error %v: %s", sent, res.Bytes, err, describeTrials(res))
				}
			})
		})
	}
}

func countPayload(sent *int64) func(netsim.Datagram) netsim.Fault {
	return func(d netsim.Datagram) netsim.Fault {
		if frame.Type(d.Data[5]) == frame.Data {
			*sent += int64(len(d.Data) - frame.HeaderSize)
		}
		return netsim.Fault{}
	}
}

func TestCapacityWithAPlainServer(t *testing.T) {
	for _, queue := range []time.Duration{10 * time.Millisecond, 50 * time.Millisecond, time.Second} {
		eachDirection(t, queue.String(), func(t *testing.T, direction speedtest.Direction) {
			link := tenMegabits
			link.Queue, link.Delay = queue, 60*time.Millisecond
			onDatagramPath(t, withPlainServer(along(direction, link)), trustingServer(), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction}, dialer)
				checkCapacity(t, res, err, payloadRate(link.Rate), survey.LimitPath)
			})
		})
	}
}

func TestCapacityOfAStreamLine(t *testing.T) {
	eachDirection(t, "stream", func(t *testing.T, direction speedtest.Direction) {
		onStreamPath(t, along(direction, tenMegabits), func(t *testing.T, dialer transport.Dialer) {
			res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction}, dialer)
			if checkCapacity(t, res, err, payloadRate(tenMegabits.Rate), survey.LimitPath); res.IPRate != 0 {
				t.Errorf("the IP-layer rate of a stream is unknown, and not %v", res.IPRate)
			}
		})
	})
}

// A slowReader takes a while over each datagram, and its small buffer overflows.
type slowReader struct {
	*netsim.DatagramConn
	path *netsim.Path
}

func (r slowReader) Read(b []byte) (int, error) {
	n, err := r.DatagramConn.Read(b)
	time.Sleep(2 * time.Millisecond * time.Duration(n) / 1200)
	return n, err
}

func (r slowReader) DroppedDatagrams() int64 {
	_, down := r.path.Counts()
	return down.ReceiverDrops
}

func TestCapacityBlamesAReceiverThatCannotKeepUp(t *testing.T) {
	link := tenMegabits
	link.Window = 20_000
	onDatagramPath(t, along(speedtest.Download, link), new(speedtest.Server), func(t *testing.T, path *netsim.Path, dialer transport.Dialer) {
		slow := transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
			conn, err := dialer.Dial(ctx)
			return slowReader{conn.(*netsim.DatagramConn), path}, err
		})
		res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: speedtest.Download}, slow)
		checkCapacity(t, res, err, 500*1152*8, survey.LimitClientCPU)
	})
}

// A slowWriter takes 2 ms over each datagram. It spends busy of that on the processor.
type slowWriter struct {
	*netsim.DatagramConn
	busy time.Duration
}

func (w slowWriter) Write(b []byte) (int, error) {
	if len(b) > 1000 {
		time.Sleep(2 * time.Millisecond)
		for meter := cpu.Start(); ; {
			if used, known := meter.Used(); used >= w.busy || !known {
				break
			}
		}
	}
	return w.DatagramConn.Write(b)
}

func TestCapacityBlamesASenderOnlyIfItIsBusy(t *testing.T) {
	for busy, limit := range map[time.Duration]survey.CapacityLimit{0: survey.LimitPath, 2 * time.Millisecond: survey.LimitClientCPU} {
		server := &speedtest.Server{Limits: speedtest.Limits{MaxDuration: 250 * time.Millisecond}} // to keep down the real work
		onDatagramPath(t, along(speedtest.Upload, tenMegabits), server, func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
			slow := transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
				conn, err := dialer.Dial(ctx)
				return slowWriter{conn.(*netsim.DatagramConn), busy}, err
			})
			res, err := survey.Capacity(t.Context(), survey.CapacityConfig{}, slow)
			checkCapacity(t, res, err, 500*1152*8, limit)
		})
	}
}

// A heldUpWriter is kept off the processor for the last 40 ms of each 100.
type heldUpWriter struct{ *netsim.DatagramConn }

func (w heldUpWriter) Write(b []byte) (int, error) {
	const period, runs = 100 * time.Millisecond, 60 * time.Millisecond
	if into := time.Since(time.Now().Truncate(period)); into >= runs {
		time.Sleep(period - into)
	}
	return w.DatagramConn.Write(b)
}

func TestCapacityFromABusyHost(t *testing.T) {
	for _, rate := range []speedtest.Rate{3e6, 10e6, 35e6} {
		link := netsim.Link{Delay: 25 * time.Millisecond, Rate: rate, Queue: 100 * time.Millisecond}
		onDatagramPath(t, along(speedtest.Upload, link), new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
			res, err := survey.Capacity(t.Context(), survey.CapacityConfig{}, transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
				conn, err := dialer.Dial(ctx)
				return heldUpWriter{conn.(*netsim.DatagramConn)}, err
			}))
			checkCapacity(t, res, err, payloadRate(rate), survey.LimitClientCPU)
		})
	}
}

func TestCapacityReportsItsTrialsAndSurvivesJSON(t *testing.T) {
	onDatagramPath(t, along(speedtest.Upload, tenMegabits), &speedtest.Server{Key: []byte("secret")}, func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
		var heard []survey.CapacityTrial
		config := survey.CapacityConfig{Key: []byte("secret"), OnTrial: func(trial survey.CapacityTrial) { heard = append(heard, trial) }}
		res, err := survey.Capacity(t.Context(), config, dialer)
		if err != nil || len(heard) < 3 || !reflect.DeepEqual(heard, res.Trials) || math.Abs(float64(res.IPRate/res.Rate)-1228.0/1152) > 1e-9 {
			t.Fatalf("%+v, %v, after %v", res, err, heard)
		}
		text, _ := json.Marshal(res)
		var back survey.CapacityResult
		if err := json.Unmarshal(text, &back); err != nil || !reflect.DeepEqual(&back, res) || !strings.Contains(string(text), `"ip_bits_per_second":1`) {
			t.Errorf("%s came back as %+v, %v", text, back, err)
		}
	})
}

func TestSearchesThatCannotRun(t *testing.T) {
	dead, narrow := tenMegabits, tenMegabits
	dead.Outage, narrow.MTU, narrow.MTUPolicy = netsim.OutageSilent, 1000, netsim.MTUSilent
	for name, c := range map[string]struct {
		link     netsim.Link
		key      string
		patience time.Duration
		want     error
	}{
		"a firewall":           {dead, "", time.Hour, speedtest.ErrTimeout},
		"no key":               {tenMegabits, "secret", time.Hour, speedtest.ErrRefused},
		"a context that ends":  {tenMegabits, "", 300 * time.Millisecond, context.DeadlineExceeded},
		"datagrams over a MTU": {narrow, "", time.Hour, speedtest.ErrNoData},
	} {
		t.Run(name, func(t *testing.T) {
			onDatagramPath(t, along(speedtest.Upload, c.link), &speedtest.Server{Key: []byte(c.key)}, func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				ctx, cancel := context.WithTimeout(t.Context(), c.patience)
				defer cancel()
				res, err := survey.Capacity(ctx, survey.CapacityConfig{ConnectTimeout: time.Second}, dialer)
				if !errors.Is(err, c.want) || res.Rate != 0 || res.Limit != "" || res.Elapsed > 2*time.Second {
					t.Errorf("capacity: %+v, %v", res, err)
				}
				size, err := survey.LargestDatagram(ctx, survey.DatagramConfig{ConnectTimeout: time.Second}, dialer)
				if c.link.MTU == 0 && (!errors.Is(err, c.want) || size.Size != 0 || size.Elapsed > 2*time.Second) {
					t.Errorf("size: %+v, %v", size, err)
				}
			})
		})
	}
}

func TestASearchAsksABusyServerLessAndLessOften(t *testing.T) {
	server := &speedtest.Server{Admit: func(context.Context, *speedtest.Request) error { return speedtest.ErrBusy }}
	onDatagramPath(t, netsim.Config{}, server, func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
		res, err := survey.Capacity(t.Context(), survey.CapacityConfig{}, dialer)
		if synctest.Wait(); !errors.Is(err, speedtest.ErrBusy) || server.Stats().Refused > 8 || res.Elapsed < 3*time.Second {
			t.Errorf("it asked %d times in %v: %v", server.Stats().Refused, res.Elapsed, err)
		}
	})
}

func TestCapacityGivesUpInTime(t *testing.T) {
	for name, c := range map[string]struct {
		link    netsim.Link
		admitIn time.Duration
	}{
		"a server that is slow to admit": {link: netsim.Link{Delay: 1200 * time.Millisecond, Rate: 10e6}, admitIn: 7 * time.Second},
		"a very long path":               {link: netsim.Link{Delay: 3 * time.Second, Rate: 10e6}},
		"a firewall":                     {link: netsim.Link{Outage: netsim.OutageSilent}},
	} {
		server := func() *speedtest.Server {
			return &speedtest.Server{Admit: func(ctx context.Context, _ *speedtest.Request) error { return measure.Sleep(ctx, c.admitIn) }}
		}
		eachDirection(t, name, func(t *testing.T, direction speedtest.Direction) {
			onDatagramPath(t, along(direction, c.link), server(), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
				began := time.Now()
				res, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction, MaxRate: 20e6, ConnectTimeout: time.Hour}, dialer)
				if over := time.Since(began) - survey.CapacityTimeout; over < 0 || over > time.Second || res.Rate != 0 ||
					!errors.Is(err, speedtest.ErrTimeout) || errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "did not settle") {
					t.Errorf("after %v: %v, %s", time.Since(began), err, describeTrials(res))
				}
			})
		})
	}
}

func TestSearchesNameABadSetting(t *testing.T) {
	for field, config := range map[string]survey.CapacityConfig{
		"Direction":   {Direction: speedtest.Bidirectional},
		"MaxLoss":     {MaxLoss: new(math.NaN())},
		"MaxRate":     {MaxRate: -1},
		"MaxBytes":    {MaxBytes: -1},
		"PayloadSize": {PayloadSize: 70_000},
		"Dialer":      {},
	} {
		synctest.Test(t, func(t *testing.T) {
			var dialer transport.Dialer
			if field != "Dialer" {
				dialer = transport.DialerFunc(func(context.Context) (transport.Line, error) { return nil, errors.New("dialled") })
			}
			_, err := survey.Capacity(t.Context(), config, dialer)
			if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != field {
				t.Errorf("%s: %v", field, err)
			}
		})
	}
}
