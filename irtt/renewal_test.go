package irtt

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/netsim"
)

func TestASessionIsReplacedOnlyIfTheServerHasLostIt(t *testing.T) {
	for outage, reconnects := range map[time.Duration]int64{20 * time.Second: 0, 200 * time.Second: 1} {
		synctest.Test(t, func(t *testing.T) {
			link := netsim.Link{Delay: 5 * ms}
			broken := link
			broken.Outage = netsim.OutageUnreachable
			path := newPath(t, link, link)
			conn, dialer := path.ListenPacket()
			serve(t, new(Server), conn)
			time.AfterFunc(5*time.Second, func() { _ = path.SetLinks(broken, link) })
			time.AfterFunc(5*time.Second+outage, func() { _ = path.SetLinks(link, link) })
			got, err := Ping(t.Context(), Config{Interval: 100 * ms, Duration: 240 * time.Second}, dialer)
			if late := time.Duration(got.Lost)*100*ms - outage; err != nil || got.Sent != 2400 || got.Reconnects != reconnects || late < 0 || late > time.Second {
				t.Errorf("after an outage of %v: %v, with %+v", outage, err, got)
			}
		})
	}
}
