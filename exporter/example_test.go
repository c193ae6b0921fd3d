package exporter_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/exporter"
	"github.com/speedtest/speedtest/transport"
)

func ExampleProber() {
	target, stop := startServer()
	defer stop()

	prober, err := exporter.NewProber(exporter.Options{
		Allow: []string{target},
		Modules: map[string]exporter.Module{
			"default": {Config: speedtest.Config{Duration: 5 * time.Second}},
			"ping":    {Ping: &speedtest.PingConfig{Interval: 20 * time.Millisecond, Duration: 100 * time.Millisecond}},
		},
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Print(scrape(prober, "/probe?module=ping&target="+target, "speedtest_rtt_loss_ratio"))
	// Output: speedtest_rtt_loss_ratio{phase="ping"} 0
}

func ExampleCheck() {
	target, stop := startServer()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	// Target alone would do: the default is a short ping each minute.
	check, err := exporter.NewCheck(exporter.CheckOptions{
		Target: target,
		Module: &exporter.Module{Config: speedtest.Config{Bytes: 64 << 10, Verify: true}},
		Every:  time.Second,
	})
	if err != nil {
		log.Panic(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(check)
	go check.Run(ctx)

	// There are no figures until the first test has ended.
	metrics, sample := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ""
	for sample == "" {
		time.Sleep(50 * time.Millisecond)
		sample = scrape(metrics, "/metrics", "probe_success")
	}
	fmt.Print(sample)
	// Output: probe_success 1
}

func ExampleResultCollector() {
	target, stop := startServer()
	defer stop()

	var latest atomic.Pointer[speedtest.Result]
	registry := prometheus.NewRegistry()
	registry.MustRegister(exporter.ResultCollector(latest.Load))

	client, err := speedtest.NewClient(speedtest.Config{Bytes: 5000}, transport.TCP(target))
	if err != nil {
		log.Panic(err)
	}
	res, _ := client.Run(context.Background()) // a failure shows as probe_success 0
	latest.Store(res)

	fmt.Print(scrape(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), "/metrics", "speedtest_received_bytes"))
	// Output: speedtest_received_bytes{direction="upload"} 5000
}

// startServer answers tests on loopback.
func startServer() (address string, stop func()) {
	ln, packets, err := transport.Socket{}.Listen(context.Background(), "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	server := new(speedtest.Server)
	go server.Serve(ln)            //nolint:errcheck // it ends with ErrServerClosed
	go server.ServePacket(packets) //nolint:errcheck // likewise
	return ln.Addr().String(), func() { server.Close() }
}

// scrape returns the first sample of a metric, if there is one.
func scrape(handler http.Handler, url, metric string) string {
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, url, nil))
	for line := range strings.Lines(reply.Body.String()) {
		if strings.HasPrefix(line, metric) {
			return line
		}
	}
	return ""
}
