package main

import (
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/examples/internal/demo"
	"github.com/speedtest/speedtest/linetest"
	"github.com/speedtest/speedtest/transport"
)

func TestChannels(t *testing.T) {
	server := new(speedtest.Server)
	client := connect(serveWith(server))
	defer client.Close()
	linetest.Check(t, dialer(client), linetest.Options{})
	if err := server.Shutdown(t.Context()); err != nil || server.Stats().Served != 4 {
		t.Errorf("the server counts %+v: %v", server.Stats(), err)
	}
}

func TestRules(t *testing.T) {
	linetest.Proxy(t, func(t *testing.T, target string) transport.Dialer {
		client := connect(func(channel ssh.Channel) { demo.Forward(channel, "tcp", target) })
		t.Cleanup(func() { client.Close() })
		return dialer(client)
	}, linetest.ProxyOptions{})
}
