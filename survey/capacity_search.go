package survey

import (
	"cmp"
	"context"
	"time"

	"github.com/speedtest/speedtest"
)

type rateSearch struct {
	*trialRunner
	maxLoss float64
	maxRate speedtest.Rate
	onTrial func(CapacityTrial)
	trials  []CapacityTrial
}

type foundRate struct {
	rate  speedtest.Rate
	limit CapacityLimit
	loss  float64
}

// search raises the rate until the path falls behind, and takes what it then delivers.
func (s *rateSearch) search(ctx context.Context) (foundRate, error) {
	config := s.base
	config.Duration = 250 * time.Millisecond
	for config.Rate = min(2*speedtest.MbitPerSecond, s.maxRate); ; config.Rate = min(3*config.Rate, s.maxRate) {
		res, err := s.run(ctx, config, true)
		if err != nil {
			return foundRate{}, err
		}
		flow := cmp.Or(res.Upload, res.Download)
		loss, _ := flow.Receiver.Loss()
		trial := CapacityTrial{config.Rate, flow.Rate, loss, flow.Rate < (0.9-speedtest.Rate(s.maxLoss))*config.Rate, time.Since(res.Start)}
		if s.trials, s.base.PayloadSize = append(s.trials, trial), res.Settings.PayloadSize; s.onTrial != nil {
			s.onTrial(trial)
		}
		if trial.Overloaded {
			return foundRate{flow.Rate, LimitPath, loss}, nil
		} else if config.Rate == s.maxRate {
			return foundRate{flow.Rate, LimitMaxRate, loss}, nil
		}
	}
}
