package linetest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/speedtest/speedtest/internal/lineconn"
)

// A streamRig is a rig with a TCP target.
//
// Each client begins with a greeting of its own, by which the target tells its
// connection from the others and from a health check. So a proxy that waits for the
// client's first bytes breaks only the rule about that.
type streamRig struct {
	*rig
	ln net.Listener
	// awaited maps a greeting to the channel that takes the target's side.
	awaited   sync.Map
	greetings atomic.Int64
	// garbled takes first bytes that are no greeting.
	garbled chan []byte
}

func greeting(n int64) []byte { return fmt.Appendf(nil, "hello from client %06d\r\n", n) }

func overTCP(rule func(*streamRig)) func(*rig) {
	return func(base *rig) {
		r := &streamRig{rig: base, garbled: make(chan []byte, 1)}
		r.ln = r.listen(r.identify)
		defer r.ln.Close()
		r.startProxy(r.ln.Addr().String())
		rule(r)
	}
}

// listen opens a target that calls handle with each connection.
func (r *rig) listen(handle func(*side)) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		r.tb.Fatalf("linetest: %v", err)
	}
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go handle(r.adopt("target", conn, func() {}))
		}
	}()
	return ln
}

func (r *streamRig) identify(target *side) {
	got := greeting(0)
	if _, err := io.ReadFull(target.raw, got); err != nil {
		target.close()
	} else if found, ok := r.awaited.LoadAndDelete(string(got)); ok {
		found.(chan *side) <- target
	} else {
		select {
		case r.garbled <- got:
		default:
		}
	}
}

func (r *rig) dialStream() (*side, error) {
	client, err := r.dial()
	if err == nil && lineconn.IsDatagram(client.raw) {
		return nil, errors.New("the line carries datagrams: use DatagramProxy")
	}
	return client, err
}

// open makes a connection, on which the target answers the client's greeting.
func (r *streamRig) open() (*side, *side, error) {
	client, err := r.dialStream()
	if err != nil {
		return nil, nil, err
	}
	hello, found := greeting(r.greetings.Add(1)), make(chan *side, 1)
	r.awaited.Store(string(hello), found)
	answer := client.content(len(hello))
	var target *side
	if err := together(
		func() error { return client.send(hello) },
		func() error { return client.expect(answer) },
		func() error {
			select {
			case target = <-found:
				return target.send(answer)
			case got := <-r.garbled:
				return fmt.Errorf("the client sent %q, but the target got %q", hello, got)
			case <-r.ctx.Done():
				return r.ctx.Err()
			}
		},
	); err != nil {
		return nil, nil, err
	}
	return client, target, nil
}

// connect is open as a step.
func (r *streamRig) connect() (client, target *side) {
	if r.greetings.Load() > 0 {
		return r.connectAs("while the last connection was still open or closing, another client connected and sent a greeting",
			"the proxy serves one connection at a time: each needs a goroutine of its own")
	}
	return r.connectAs("a client connected and sent a greeting, for the target to answer",
		"the proxy is not listening yet, forwards elsewhere, or holds back or changes the first bytes")
}

func (r *streamRig) connectAs(did, cause string) (*side, *side) {
	var client, target *side
	r.step(did, cause, func() (err error) {
		client, target, err = r.open()
		return err
	})
	return client, target
}

// eachWay calls f from client to target, and on another connection the other way.
func (r *streamRig) eachWay(f func(from, to *side)) {
	f(r.connect())
	client, target := r.connect()
	f(target, client)
}

// carry sends n bytes, and waits for them to arrive.
func carry(from, to *side, n int) error {
	content := from.content(n)
	return together(
		func() error { return from.send(content) },
		func() error { return to.expect(content) },
	)
}

// converse sends a short message each way.
func converse(client, target *side) error {
	if err := carry(client, target, 100); err != nil {
		return err
	}
	return carry(target, client, 100)
}
