package main

import (
	"bytes"
	"context"
	"encoding/hex"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/irtt"
	"github.com/speedtest/speedtest/report"
	"github.com/speedtest/speedtest/stats"
	"github.com/speedtest/speedtest/transport"
)

// irttClientFlags are the options of ping that only IRTT has. Where irtt spells
// one differently, its spelling is an alias.
type irttClientFlags struct {
	Loose         bool               `help:"Accept the server's restrictions instead of failing."`
	NoTest        bool               `short:"n" help:"Only ask whether the server would run the test."`
	Timestamps    irtt.Timestamps    `aliases:"tstamp" placeholder:"WHEN" field:"Timestamps" help:"Server stamps: none, send, receive, midpoint or both (default)."`
	Clocks        irtt.Clocks        `aliases:"clock" placeholder:"KIND" field:"Clocks" help:"Server clocks: wall, monotonic or both (default)."`
	ReceivedStats irtt.ReceivedStats `aliases:"stats" placeholder:"KIND" field:"ReceivedStats" help:"Server's report of arrivals: none, count, window or both (default)."`
	Fill          string             `placeholder:"FILL" field:"Fill" help:"Payload of probes: none (default), rand or pattern:HEX."`
	ServerFill    string             `aliases:"sfill" placeholder:"FILL" field:"ServerFill" help:"Payload of replies, likewise."`
}

func (f irttClientFlags) irttConfig(cfg speedtest.PingConfig) irtt.Config {
	return irtt.Config{
		Interval: cfg.Interval, Duration: cfg.Duration, Length: cfg.Length, DSCP: cfg.DSCP, Key: cfg.Key, OnProbe: cfg.OnProbe,
		Timestamps: f.Timestamps, Clocks: f.Clocks, ReceivedStats: f.ReceivedStats,
		Fill: f.Fill, ServerFill: f.ServerFill, Loose: f.Loose, ConnectTimeout: cfg.ConnectTimeout, NoFastPaths: cfg.NoFastPaths,
	}
}

func (f irttClientFlags) pingIRTT(ctx context.Context, con *console, cfg speedtest.PingConfig, target report.PingTarget, dialer transport.Dialer) (stats.Latency, error) {
	config := f.irttConfig(cfg)
	config.OnRestriction = func(r irtt.Restriction) { con.notef("%v: the server changed %v", target, r) }
	if !f.NoTest {
		return irtt.Ping(ctx, config, dialer)
	}
	err := irtt.Check(ctx, config, dialer)
	if err == nil {
		con.notef("%v would run the test", target)
	}
	return stats.Latency{}, err
}

// irttKey reads a key as irtt's --hmac does: as text, or as hex after "0x".
func irttKey(key []byte) ([]byte, error) {
	digits, isHex := bytes.CutPrefix(key, []byte("0x"))
	if !isHex {
		return key, nil
	}
	key, err := hex.AppendDecode(nil, digits)
	if err != nil || len(key) == 0 {
		return nil, usagef("an IRTT key that starts with 0x must go on in pairs of hex digits")
	}
	return key, nil
}
