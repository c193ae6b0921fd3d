package survey_test

import (
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/survey"
	"github.com/speedtest/speedtest/transport"
)

func TestEachDirectionHasItsOwnSizeAndRate(t *testing.T) {
	up := netsim.Link{Delay: 25 * time.Millisecond, Rate: 5e6, MTU: 1371, MTUPolicy: netsim.MTUSilent}
	down := netsim.Link{Delay: 25 * time.Millisecond, Rate: 20e6, MTU: 1472, MTUPolicy: netsim.MTUSilent}
	onDatagramPath(t, netsim.Config{Up: up, Down: down}, new(speedtest.Server), func(t *testing.T, _ *netsim.Path, dialer transport.Dialer) {
		for direction, link := range map[speedtest.Direction]netsim.Link{speedtest.Upload: up, speedtest.Download: down} {
			size, err := survey.LargestDatagram(t.Context(), survey.DatagramConfig{Direction: direction}, dialer)
			if t.Log(size); err != nil || size.Size != link.MTU || size.Larger != survey.FateLost {
				t.Errorf("%s: %+v, %v", direction, size, err)
			}
			capacity, err := survey.Capacity(t.Context(), survey.CapacityConfig{Direction: direction}, dialer)
			if share := capacity.Rate / (link.Rate * 1152 / 1200); err != nil || share < 0.98 || share > 1.02 {
				t.Errorf("%s: %+v, %v", direction, capacity, err)
			}
		}
	})
}
