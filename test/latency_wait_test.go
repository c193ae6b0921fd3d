package test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/netsim"
)

// faultOnProbe returns a path of 10 ms round trip on which one probe meets a fault.
func faultOnProbe(round uint64, sequence uint64, fault netsim.Fault) *netsim.Path {
	return symmetric(netsim.Link{Delay: 5 * ms, Script: func(d netsim.Datagram) netsim.Fault {
		if h := headerOf(d.Data); h.Type == frame.Probe && h.Aux1 == round && h.Sequence == sequence {
			return fault
		}
		return netsim.Fault{}
	}})
}

func TestALostLastProbeCostsASecondAndNoTimeout(t *testing.T) {
	for round, last := range map[uint64]uint64{measure.Idle: 99, measure.Loaded: 999} {
		for _, timeout := range []time.Duration{14 * time.Second, 10500 * ms} {
			virtual(t, fmt.Sprint("round ", round, " in ", timeout), func(t *testing.T) {
				began, path := time.Now(), faultOnProbe(round, last, netsim.Fault{Drop: true})
				config := speedtest.Config{Direction: speedtest.Download, Latency: true, Duration: 10 * time.Second, Timeout: timeout, Rate: mbit}
				l := succeed(t, config, servePackets(t, new(speedtest.Server), path)).Latency
				if took := time.Since(began); took > 12500*ms || l.Idle.Lost+l.Loaded.Lost != 1 || l.Idle.InFlight+l.Loaded.InFlight != 0 {
					t.Errorf("after %v: idle %+v, loaded %+v", took, l.Idle, l.Loaded)
				}
			})
		}
	}
}

func TestAnIdleReplyThatComesUnderLoadIsNotLost(t *testing.T) {
	virtual(t, "4 s late", func(t *testing.T) {
		path := faultOnProbe(measure.Idle, 99, netsim.Fault{Delay: 4 * time.Second})
		config := speedtest.Config{Latency: true, Duration: 10 * time.Second, Timeout: 14 * time.Second, Rate: mbit}
		if idle := succeed(t, config, servePackets(t, new(speedtest.Server), path)).Latency.Idle; idle.Received != 100 || idle.RTT.Max != 4010*ms {
			t.Errorf("idle %+v, RTT %+v", idle, idle.RTT)
		}
	})
}

func TestProbesBehindASuddenDeepQueueAreNotLost(t *testing.T) {
	eachWay(t, func(t *testing.T, direction speedtest.Direction) {
		// The load fills 4 s of the queue in 40 ms, before any reply can tell of it.
		path := symmetric(netsim.Link{Delay: 5 * ms, Rate: mbit, Queue: 10 * time.Second})
		config := speedtest.Config{Direction: direction, Latency: true, Duration: 40 * ms, Rate: 100 * mbit, PayloadSize: 1152}
		if l := succeed(t, config, servePackets(t, new(speedtest.Server), path)).Latency.Loaded; l.Received != l.Sent || l.RTT.Max < 2*time.Second {
			t.Errorf("loaded %+v, RTT %+v", l, l.RTT)
		}
	})
}

func TestTimeoutEndsAProbeLineThatDiesAlone(t *testing.T) {
	for diesAfter, limit := range map[time.Duration]time.Duration{0: 3100 * ms, 1500 * ms: 6200 * ms} {
		virtual(t, diesAfter.String(), func(t *testing.T) {
			began := time.Now()
			path := symmetric(netsim.Link{Delay: ms, Script: func(d netsim.Datagram) netsim.Fault {
				return netsim.Fault{Drop: d.Line == 0 && d.Sent.Sub(began) >= diesAfter}
			}})
			config := speedtest.Config{Latency: true, Duration: time.Second, Timeout: 3 * time.Second}
			if _, err := attempt(t.Context(), t, config, servePackets(t, new(speedtest.Server), path)); !errors.Is(err, speedtest.ErrTimeout) || time.Since(began) > limit {
				t.Errorf("after %v: %v", time.Since(began), err)
			}
		})
	}
}
