package test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
)

func TestAServerHearsOfAStopThatAFullQueueDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := make(chan *speedtest.Result, 1)
		server := &speedtest.Server{OnResult: func(_ *speedtest.Request, res *speedtest.Result) { results <- res }}
		dialer := servePackets(t, server, symmetric(netsim.Link{Delay: 10 * ms, Rate: speedtest.MbitPerSecond}))
		ctx, cancel := context.WithTimeout(t.Context(), 1500*ms)
		defer cancel()
		began := time.Now()
		_, _ = attempt(ctx, t, speedtest.Config{Rate: 20 * speedtest.MbitPerSecond}, dialer)
		if res := <-results; time.Since(began) > 1700*ms || !strings.Contains(res.Error, "stopped by the peer") {
			t.Errorf("after %v the server had %q", time.Since(began), res.Error)
		}
	})
}
