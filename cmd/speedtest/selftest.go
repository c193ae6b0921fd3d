package main

import (
	"context"
	"math"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/quic"
)

type selftestCmd struct {
	Unix bool `help:"Use a Unix socket instead of loopback."`
	clientFlags
}

func (*selftestCmd) Help() string {
	return `Client and server share this process, so the figures are those of this host's own network stack.

Examples:

	speedtest selftest -t 3 --bidir --verify
	speedtest selftest -u -b 0
	speedtest selftest --quic --latency`
}

func (c *selftestCmd) Run(ctx context.Context, con *console) error {
	address := "127.0.0.1:0"
	switch {
	case c.Unix:
		dir, err := os.MkdirTemp("", "speedtest")
		if err != nil {
			return usagef("--unix: %w", err)
		}
		defer os.RemoveAll(dir)
		address = unixPrefix + filepath.Join(dir, "socket")
	case c.IPv6:
		address = "[::1]:0"
	}
	// The server is there for this test alone, so it sets the test no limits.
	server := &speedtest.Server{
		Limits: speedtest.Limits{
			MaxDuration: math.MaxInt64, MaxSocketBuffers: math.MaxInt64, MaxMemory: math.MaxInt64, MaxReports: math.MaxInt32,
			MaxLines: math.MaxInt32, MaxLinesPerAddress: math.MaxInt32,
		},
		Trusted: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")},
	}
	defer server.Close()

	return c.test(ctx, con, c.streamsOnly(address), func(ctx context.Context, cfg speedtest.Config) (transport.Dialer, error) {
		end, err := listenFlags{TLS: c.TLS, QUIC: c.QUIC, socketFlags: c.socketFlags}.listen(ctx, address, quic.ListenConfig{MaxMemory: 64 << 30})
		if err != nil {
			return nil, err
		}
		server.Key = cfg.Key
		end.serve(server, func(error) {}) // the client reports a server that has gone
		if !c.choosesTrust() {
			c.Pin = end.fingerprint
		}
		return c.dialer(ctx, end.address, c.UDP)
	})
}
