package linetest

import (
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
)

// A buffers function gives a relay's new connection its memory for each direction.
type buffers func() (up, down []byte)

func newBuffer() []byte { return make([]byte, 32<<10) }

func ownBuffers() (up, down []byte) { return newBuffer(), newBuffer() }

// sharedBuffers returns the ways in which a relay can share what it must not.
func sharedBuffers() map[string]buffers {
	one, other := ownBuffers()
	return map[string]buffers{
		"both directions":  func() (up, down []byte) { b := newBuffer(); return b, b },
		"everything":       func() (up, down []byte) { return one, one },
		"each direction":   func() (up, down []byte) { return one, other },
		"downloads, alone": func() (up, down []byte) { return newBuffer(), other },
		"uploads, alone":   func() (up, down []byte) { return one, newBuffer() },
	}
}

// startRelay returns a dialer that reaches a server through a TCP relay.
func startRelay(tb testing.TB, memory buffers) transport.Dialer {
	target := Listen(tb)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	var running sync.WaitGroup
	tb.Cleanup(func() {
		ln.Close()
		running.Wait()
	})
	running.Go(func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			server, err := net.Dial("tcp", target)
			if err != nil {
				client.Close()
				continue
			}
			up, down := memory()
			running.Go(func() { pump(server, client, up) })
			running.Go(func() { pump(client, server, down) })
		}
	})
	return transport.TCP(ln.Addr().String())
}

func pump(to, from net.Conn, buf []byte) {
	defer to.Close()
	for n, err := from.Read(buf); err == nil; n, err = from.Read(buf) {
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

func TestCheckPassesASoundRelay(t *testing.T) {
	for _, config := range []speedtest.Config{{}, {Plain: true}, {Direction: speedtest.Download}} {
		res := Check(t, startRelay(t, ownBuffers), Options{Config: config})
		if res.Settings.Incompressible == config.Plain {
			t.Errorf("settings %+v", res.Settings)
		}
	}
}

func TestCheckFailsARelayThatSharesBuffers(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("these relays race on purpose")
	}
	// On one core, only a Write that blocks lets another goroutine at its buffer.
	for _, procs := range []int{1, 2} {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
		for shares, memory := range sharedBuffers() {
			t.Run(shares, func(t *testing.T) {
				if procs > 1 && shares == "uploads, alone" {
					t.Skip("a server on a core of its own may keep up, and only Proxy can stall its target")
				}
				d := startRelay(t, memory)
				if failureOf(t, func(tb testing.TB) { Check(tb, d, Options{}) }) == "" {
					t.Errorf("it passed with GOMAXPROCS=%d", procs)
				}
			})
		}
	}
}
