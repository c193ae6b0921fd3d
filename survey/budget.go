package survey

import (
	"time"

	"github.com/speedtest/speedtest"
)

const (
	// payloadShare leaves room for headers and acknowledgements, which add about 8%.
	payloadShare = 0.88
	// monitorTraffic is the bytes a second of probes and their echoes, with all headers.
	monitorTraffic = 2 * 160 * float64(time.Second/monitorInterval)
	fullSegment    = 1448
)

// A budget is the payload that a survey may still send. The zero value has no cap.
type budget struct {
	capped bool
	left   int64
}

func newBudget(config Config) budget {
	probing := 3 * (config.Duration + replyPatience)
	total := float64(config.MaxBytes)
	return budget{config.MaxBytes > 0, int64(payloadShare*total - min(monitorTraffic*probing.Seconds(), total/4))}
}

// share returns the payload for each of so many transfers that are yet to run, or 0 if there is no cap.
func (b *budget) share(transfers int) (int64, error) {
	if !b.capped {
		return 0, nil
	}
	if share := b.left / int64(transfers); share >= leastPayload {
		return share, nil
	}
	return 0, ErrMaxBytes
}

func (b *budget) spend(bytes int64) { b.left -= bytes }

// spendOn counts what a flow sent, and what it sent again.
func (b *budget) spendOn(flow *speedtest.Flow) {
	if b.spend(max(flow.Sender.Bytes, flow.Receiver.Bytes)); flow.Path != nil {
		b.spend(flow.Path.Retransmits * fullSegment)
	}
}

// share returns the payload for each direction of a step. What one leaves goes to the rest.
func (s *surveyor) share(step StepName) (int64, error) {
	loads := map[StepName]int{StepMaxDatagram: 4, StepDownload: 4, StepUpload: 3, StepBoth: 2}[step]
	switch {
	case step == StepUDPUpload:
		return s.budget.share(1)
	case s.noDatagrams != nil:
		return s.budget.share(loads)
	}
	return s.budget.share(loads + 2)
}
