package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/speedtest/speedtest/internal/hostport"
	"github.com/speedtest/speedtest/irtt"
	"github.com/speedtest/speedtest/transport"
)

// irttServerFlags are the part of serve that answers irtt clients.
type irttServerFlags struct {
	IRTT            string        `name:"irtt" placeholder:"ADDR" help:"Also answer irtt clients on this UDP address, such as :2112."`
	IRTTMinInterval time.Duration `name:"irtt-min-interval" placeholder:"TIME" field:"MinInterval" help:"Shortest interval between one client's probes (default 1ms)."`
	IRTTMaxLength   byteSize      `name:"irtt-max-length" placeholder:"SIZE" field:"MaxLength" help:"Largest probe (default 1472)."`
	IRTTMaxDuration time.Duration `name:"irtt-max-duration" placeholder:"TIME" help:"Longest run (default: no limit)."`
	IRTTMaxClients  int           `name:"irtt-max-clients" placeholder:"N" field:"MaxClients" help:"Most clients at once (default 1024)."`
}

// serveIRTT serves in the background, if the flags ask for it, and calls stop
// with the error that ends the socket. Otherwise the server is nil.
func (f irttServerFlags) serveIRTT(ctx context.Context, announce io.Writer, socket transport.Socket, key []byte, stop func(error)) (server *irtt.Server, err error) {
	if f == (irttServerFlags{}) {
		return nil, nil
	}
	if f.IRTT == "" {
		return nil, usagef("the --irtt-* limits need --irtt")
	}
	server = &irtt.Server{
		MinInterval: f.IRTTMinInterval, MaxLength: f.IRTTMaxLength.int(), MaxDuration: f.IRTTMaxDuration, MaxClients: f.IRTTMaxClients,
	}
	if server.Key, err = irttKey(key); err != nil {
		return nil, err
	}
	if err := server.Validate(); err != nil {
		return nil, err
	}
	socket.Delay = false // it is TCP's alone
	conn, err := socket.ListenUDP(ctx, hostport.WithPort(withHost("", f.IRTT), irtt.DefaultPort))
	if err != nil {
		return nil, usagef("--irtt: %w", err)
	}
	go func() { stop(server.ServePacket(transport.Exclusive(conn))) }()
	fmt.Fprintf(announce, "Answering irtt on %s\n", conn.LocalAddr())
	return server, nil
}

// closeIRTT closes the server, and logs its counts if it has any.
func closeIRTT(server *irtt.Server, log *slog.Logger) {
	server.Close()
	if c := server.Stats(); c != (irtt.ServerStats{}) {
		log.Info("irtt totals", "sessions", c.Opened, "refused", c.Refused, "answered", c.Echoed, "malformed", c.Malformed,
			"unauthenticated", c.Unauthenticated, "stray", c.Stray, "wrong_size", c.WrongSize, "over_rate", c.RateLimited)
	}
}
