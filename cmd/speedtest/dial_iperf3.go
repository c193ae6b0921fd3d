package main

import (
	"context"

	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/internal/iperf"
	"github.com/speedtest/speedtest/iperf3"
	"github.com/speedtest/speedtest/transport"
)

// iperf3Dialer is [dialFlags.dialer] for an iperf3 server, as [iperf3.NewClient] makes it.
func (f *dialFlags) iperf3Dialer(ctx context.Context, address string, udp bool) (_ transport.Dialer, err error) {
	switch {
	case f.QUIC:
		return nil, usagef("--iperf3: its servers do not speak QUIC")
	case udp && f.streamsOnly(address):
		return nil, usagef("--iperf3: -u needs real UDP, which TLS, WebSocket, --exec, HTTP CONNECT and Unix sockets do not carry")
	case address != "" && !isUnix(address) && !isWeb(address):
		address = hostport.WithPort(address, iperf3.DefaultPort)
	}
	flags, client := *f, new(iperf.Client)
	flags.iperf3 = false
	if client.Data, err = flags.dialer(ctx, address, udp); err != nil {
		return nil, err
	}
	flags.Nagle = false // it is for the streams
	client.Control, err = flags.dialer(ctx, address, false)
	f.command = flags.command
	return client, err
}
