package survey

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
)

// A proxy near the client takes megabytes of each stream at once, and a slow link then needs
// minutes to carry what a few seconds have sent. So this file ends such uploads by their size.
// A proxy near the server does the same to a download, behind which the server's reports wait.

const (
	// A trial upload begins with firstTrialBytes for each stream, and grows until it lasts
	// trialTime and trialTrips round trips.
	firstTrialBytes = 8 << 10
	trialGrowth     = 8
	trialTime       = 400 * time.Millisecond
	trialTrips      = 8
	// At drainsAtOnce, a proxy's buffers last about a second.
	drainsAtOnce = 500 * speedtest.MbitPerSecond
)

// sizeUploads returns about how many bytes the path uploads in a load's time. It returns 0 if
// there is no proxy on the way, the path is fast, or the trials fail.
func (s *surveyor) sizeUploads(ctx context.Context, config speedtest.Config) int64 {
	if s.monitor == nil || s.noDatagrams == nil && !lineconn.DialerOf(s.path.Streams).Relayed {
		return 0 // a plain server takes no size, and a forwarded port has no datagrams
	}
	rtt, most := s.res.idleRTT(), cmp.Or(config.Bytes/4, 1<<40)
	enough := max(trialTime, trialTrips*rtt)
	config.Direction, config.OnInterval, config.Trial = speedtest.Upload, nil, true
	for config.Bytes = firstTrialBytes * int64(config.Streams); config.Bytes <= most; {
		t := s.fillQueues(ctx, config)
		if t.err != nil && !errors.Is(t.err, errTooLittle) {
			return 0
		}
		if hop := t.Upload.Path; hop != nil && hop.MinRTT >= max(time.Millisecond, rtt/2) {
			return 0 // the client's own connection covers most of the way
		}
		took := t.Upload.Elapsed
		if t.Upload.Rate >= drainsAtOnce && took >= enough/4 {
			return 0
		}
		if took >= enough && t.Upload.Rate >= nearLimit*s.server.limits().rate {
			return 0 // the path keeps up with the server's limit, so no buffer fills
		}
		if took >= enough {
			// The trial spent some round trips in slow start, which the load must make up for.
			return int64(float64(config.Bytes) * float64(config.Duration) / float64(took) * (1 + 4*float64(rtt)/float64(took)))
		}
		if t.Upload.Receiver.Bytes < config.Bytes {
			return 0 // the server's limits ended it
		}
		config.Bytes = int64(float64(config.Bytes) * min(1.5*float64(enough)/float64(took), trialGrowth))
	}
	return 0
}

// fillBehindProxy is fillQueues with the upload ended by its size, if it has one. A load in both
// directions is two tests, so that each has its own size, and the upload's reports their own lines.
func (s *surveyor) fillBehindProxy(ctx context.Context, config speedtest.Config) transfer {
	up, down := config, config
	if up.Direction = speedtest.Upload; s.uploadSize > 0 {
		up.Bytes = min(cmp.Or(config.Bytes, s.uploadSize), s.uploadSize)
	}
	if config.Direction == speedtest.Upload {
		return s.fillQueues(ctx, up)
	}
	down.Direction, up.OnInterval = speedtest.Download, nil
	uploaded, uploader := make(chan transfer), *s // each keeps its own accounts
	go func() { uploaded <- uploader.fillQueues(ctx, up) }()
	t, upload := s.fillQueues(ctx, down), <-uploaded
	if upload.Upload != nil {
		s.budget.spendOn(upload.Upload)
	}
	if t.err = cmp.Or(t.err, upload.err); errors.Is(t.err, speedtest.ErrBusy) {
		// It takes one test at a time. One may do, if the upload needs no size and there is no cap.
		if up.Bytes == 0 {
			s.awaitDrain()
			return s.fillQueues(ctx, config)
		}
		t.err = ruledOutError{t.err}
	}
	if upload.began.IsZero() {
		t.began = time.Time{}
	}
	t.Upload, t.stoppedByServer = upload.Upload, t.stoppedByServer || upload.stoppedByServer
	t.Findings = slices.DeleteFunc(append(t.Findings, upload.Findings...), withCode(speedtest.FindingOtherTests))
	return t
}
