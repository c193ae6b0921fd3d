package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/survey"
)

// surveyGateFlags are the gates that only a survey has.
type surveyGateFlags struct {
	MinDownload gateRate `placeholder:"RATE" help:"Fail if a survey's download is slower. It overrides --min-rate."`
	MinUpload   gateRate `placeholder:"RATE" help:"Fail if a survey's upload is slower. It overrides --min-rate."`
	MaxAdded    gateTime `placeholder:"TIME" help:"Fail if a survey's load adds more to the median round trip, such as 30ms."`
	MinDatagram gateSize `placeholder:"SIZE" help:"Fail if a survey's largest datagram is smaller in either direction, such as 1472."`
}

// judge puts the gates' outcomes in res, and returns an error for each that was missed, under
// its flag's name. It takes the two gates that a survey shares with a test.
func (f surveyGateFlags) judge(res *survey.Result, minRate gateRate, maxP99 gateTime) error {
	res.Gates = res.Judge(survey.Bounds{
		MinDownload: speedtest.Rate(cmp.Or(f.MinDownload, minRate)), MinUpload: speedtest.Rate(cmp.Or(f.MinUpload, minRate)),
		MaxAdded: time.Duration(f.MaxAdded), MaxP99: time.Duration(maxP99), MinDatagram: byteSize(f.MinDatagram).int(),
	})
	own := map[speedtest.Direction]gateRate{speedtest.Download: f.MinDownload, speedtest.Upload: f.MinUpload}
	var missed []error
	for _, gate := range res.Gates {
		if gate.Name == "min_rate" && own[gate.Direction] != 0 {
			gate.Name = "min_" + string(gate.Direction)
		}
		missed = append(missed, missedGate(gate))
	}
	return errors.Join(missed...)
}

// A gateSize is a number of bytes above zero.
type gateSize byteSize

func (s *gateSize) UnmarshalText(text []byte) error {
	if err := (*byteSize)(s).UnmarshalText(text); err != nil || *s > 0 {
		return err
	}
	return errors.New("must be greater than 0")
}
