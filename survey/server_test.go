package survey

import (
	"testing"
	"time"

	"github.com/speedtest/speedtest"
)

func TestEachLimitIsLearnedOnce(t *testing.T) {
	server := newKnownServer()
	server.learn(&speedtest.PeerError{Field: "Rate", Limit: 1}) // at which a trial would take hours
	for _, limit := range []int64{0, 5000, 4999} {
		for _, field := range []string{"Rate", "Duration", "Bytes", "Streams"} {
			server.learn(&speedtest.PeerError{Field: field, Limit: limit})
		}
	}
	if got := server.limits(); got != (serverLimits{5000, 5 * time.Microsecond, 5000}) {
		t.Errorf("%+v", got)
	}
}
