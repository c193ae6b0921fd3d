package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/speedtest/speedtest"
)

// gateFlags set the bounds that a result must meet for the command to exit 0.
type gateFlags struct {
	MinRate      gateRate    `placeholder:"RATE" field:"MinRate" help:"Fail if a direction's total rate is lower, such as 90M."`
	MinPerSecond *float64    `placeholder:"N" field:"MinPerSecond" help:"Fail if fewer exchanges are answered in a second."`
	MaxLoss      *percentage `placeholder:"PERCENT" field:"MaxLoss" help:"Fail if more exchanges fail, or a direction loses more, which needs datagrams: -u, without --tls."`
	MaxP99       gateTime    `name:"max-p99" placeholder:"TIME" field:"MaxP99" help:"Fail if the 99th percentile of latency under load is higher, such as 50ms. In a bulk test, it turns on --latency."`
}

func (f gateFlags) Validate() error {
	if isZero(f.MinPerSecond) {
		return errors.New("--min-per-second: must be greater than 0")
	}
	return nil
}

func (f gateFlags) bounds() speedtest.Bounds {
	return speedtest.Bounds{MinRate: speedtest.Rate(f.MinRate), MinPerSecond: orZero(f.MinPerSecond), MaxLoss: (*float64)(f.MaxLoss), MaxP99: time.Duration(f.MaxP99)}
}

// judge puts the gates' outcomes in res, and returns an error for each that was
// missed, under its flag's name.
func (f gateFlags) judge(res *speedtest.Result) (err error) {
	if res.Gates, err = res.Judge(f.bounds()); err != nil {
		return err
	}
	return missedGates(res.Gates)
}

func missedGates(gates []speedtest.Gate) error {
	var missed []error
	for _, gate := range gates {
		missed = append(missed, missedGate(gate))
	}
	return errors.Join(missed...)
}

// missedGate is nil for a gate that was met.
func missedGate(gate speedtest.Gate) error {
	if gate.Met {
		return nil
	}
	return fmt.Errorf("--%s: %s", strings.ReplaceAll(gate.Name, "_", "-"), gate.Message)
}

// A gateRate is a rate with a unit, and a gateTime a time with one. Read as bits
// per second or as seconds, a bare number would let nearly anything pass.
type (
	gateRate speedtest.Rate
	gateTime time.Duration
)

func (r *gateRate) UnmarshalText(text []byte) error {
	if err := (*speedtest.Rate)(r).UnmarshalText(text); err != nil {
		return err
	}
	return checkGate(string(text), *r == 0, "M", "bit/s")
}

func (t *gateTime) UnmarshalText(text []byte) error {
	d, err := parseDuration(string(text))
	if err != nil {
		return err
	}
	*t = gateTime(d)
	return checkGate(string(text), d == 0, "ms", "s")
}

func checkGate(text string, zero bool, likelyUnit, baseUnit string) error {
	switch {
	case zero:
		return errors.New("must be greater than 0")
	case isBare(text):
		return fmt.Errorf("%[1]q needs a unit, such as %[1]s%[2]s or %[1]s%[3]s", text, likelyUnit, baseUnit)
	}
	return nil
}
