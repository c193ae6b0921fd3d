package test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
)

func TestTestsThatOverlapAreToldSo(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		dialer := serve(t, new(speedtest.Server), symmetric(netsim.Link{Delay: 5 * ms, Rate: 10 * mbit}))
		config := speedtest.Config{Duration: time.Second, Streams: 2, Rate: 4 * mbit}
		var clients sync.WaitGroup
		for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
			clients.Go(func() {
				config := config
				config.Direction = direction
				if res := succeed(t, config, dialer); !hasFinding(res, speedtest.FindingOtherTests) {
					t.Errorf("%s beside another test: %v", direction, res.Findings)
				}
			})
			time.Sleep(500 * ms)
		}
		clients.Wait()

		clients.Go(func() { succeed(t, config, dialer) })
		ctx, cancel := context.WithTimeout(t.Context(), 700*ms)
		defer cancel()
		if res, _ := attempt(ctx, t, config, dialer); !hasFinding(res, speedtest.FindingOtherTests) {
			t.Errorf("cut short beside another test: %v", res.Findings)
		}
		clients.Wait()

		// Neither the tests before, a ping, nor a test's own lines are other tests.
		clients.Go(func() {
			must(speedtest.Ping(t.Context(), speedtest.PingConfig{Interval: ms, Duration: 4 * time.Second}, dialer))
		})
		for _, config.Latency = range []bool{false, true} {
			if res := succeed(t, config, dialer); hasFinding(res, speedtest.FindingOtherTests) {
				t.Errorf("alone: %v", res.Findings)
			}
		}
		clients.Wait()
	})
}

func TestMaxTestsMakesClientsTakeTurns(t *testing.T) {
	for _, plain := range []bool{false, true} {
		t.Run(fmt.Sprint("plain ", plain), func(t *testing.T) {
			eachLine(t, func(t *testing.T, serve serveFunc) {
				dialer := serve(t, &speedtest.Server{Limits: speedtest.Limits{MaxTests: 1}}, shortPath())
				config := speedtest.Config{Duration: time.Second, Rate: 100_000, Streams: 3, Plain: plain, Latency: !plain}
				second := config
				second.Latency = false
				var others sync.WaitGroup
				others.Go(func() {
					time.Sleep(300 * ms) // which with latency is in the idle second
					// A plain client is given no reason.
					if _, err := attempt(t.Context(), t, second, dialer); err == nil || !plain && !errors.Is(err, speedtest.ErrBusy) {
						t.Errorf("a second test: %v", err)
					}
					must(speedtest.Ping(t.Context(), speedtest.PingConfig{Duration: ms}, dialer))
				})
				succeed(t, config, dialer)
				others.Wait()
				succeed(t, second, dialer)

				ctx, cancel := context.WithTimeout(t.Context(), 500*ms)
				defer cancel()
				_, _ = attempt(ctx, t, second, dialer)
				time.Sleep(map[bool]time.Duration{false: 10 * ms, true: time.Minute}[plain])
				succeed(t, second, dialer)
			})
		})
	}
}

func TestAdmitSeesNoLimitAsTheLargest(t *testing.T) {
	virtual(t, "streams", func(t *testing.T) {
		var results sync.WaitGroup
		dialer := serveStreams(t, &speedtest.Server{
			Admit: func(_ context.Context, r *speedtest.Request) error {
				results.Add(1)
				if s := r.Settings; s.Rate > mbit || s.Warmup+s.Duration > time.Minute || s.Bytes > 1<<20 {
					return errors.New("too much")
				}
				return nil
			},
			OnResult: func(r *speedtest.Request, res *speedtest.Result) {
				defer results.Done()
				if res.Settings.Rate == speedtest.Unlimited || res.Settings.Duration > time.Hour {
					t.Errorf("the result of %+v has %+v", r.Settings, res.Settings)
				}
			},
		}, symmetric(netsim.Link{Delay: ms, Rate: mbit}))
		for name, config := range map[string]speedtest.Config{
			"no rate": {Bytes: 1, Duration: time.Second}, "many bytes": {Rate: mbit},
			"no duration": {Bytes: 1 << 20, Rate: 100_000}, "a warm-up too": {Bytes: 500_000, Rate: 100_000, Warmup: 21 * time.Second},
		} {
			if _, err := attempt(t.Context(), t, config, dialer); !errors.Is(err, speedtest.ErrRefused) {
				t.Errorf("%s: %v", name, err)
			}
		}
		succeed(t, speedtest.Config{Rate: mbit / 2, Duration: time.Second, Latency: true}, dialer)
		succeed(t, speedtest.Config{Rate: 100_000, Bytes: 500_000}, dialer)
		results.Wait()
	})
}

func TestANewKeyHoldsForNewLinesOnly(t *testing.T) {
	eachLine(t, func(t *testing.T, serve serveFunc) {
		server := &speedtest.Server{Key: []byte("old")}
		dialer, config := serve(t, server, shortPath()), brief
		config.Key, config.OnStart = server.Key, func() { server.SetKey([]byte("new")) }
		succeed(t, config, dialer)
		if _, err := attempt(t.Context(), t, config, dialer); !errors.Is(err, speedtest.ErrRefused) {
			t.Errorf("with the old key: %v", err)
		}
		config.Key = []byte("new")
		succeed(t, config, dialer)
	})
}

func TestAPingThatIsStoppedHasBeenServed(t *testing.T) {
	for _, stopper := range []string{"client", "server"} {
		virtual(t, stopper, func(t *testing.T) {
			results := make(chan *speedtest.Result, 100)
			server := &speedtest.Server{OnTest: func(res *speedtest.Result) { results <- res }}
			dialer := serveStreams(t, server, shortPath())
			if stopper == "server" {
				time.AfterFunc(time.Second, func() { _ = server.Shutdown(t.Context()) })
			}
			ctx, cancel := context.WithTimeout(t.Context(), 2500*ms)
			defer cancel()
			_, _ = speedtest.Ping(ctx, speedtest.PingConfig{}, dialer)
			if res := <-results; !res.Success || server.Stats().Failed != 0 {
				t.Errorf("%q, with %+v", res.Error, server.Stats())
			}
		})
	}
}

func TestAServerWithNoMemoryForATestDoesNotStart(t *testing.T) {
	virtual(t, "1 MiB is the least", func(t *testing.T) {
		succeed(t, speedtest.Config{Direction: speedtest.Bidirectional, Latency: true, Duration: time.Second, Rate: mbit},
			serveDatagrams(t, &speedtest.Server{Limits: speedtest.Limits{MaxMemory: 1 << 20}}, shortPath()))
		_, far := shortPath().Pipe()
		_, err := (&speedtest.Server{Limits: speedtest.Limits{MaxMemory: 1<<20 - 1}}).ServeLine(t.Context(), far)
		if bad, ok := errors.AsType[*speedtest.ConfigError](err); !ok || bad.Field != "MaxMemory" {
			t.Error(err)
		}
	})
}
