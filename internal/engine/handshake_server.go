package engine

import (
	"context"
	"fmt"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/extension"
	"github.com/speedtest/speedtest/transport"
)

// NewServerLink is [NewLink] for a server, which sends little on a datagram line
// until the client has proven its address.
func NewServerLink(line transport.Line, fastPaths bool) *Link {
	l := NewLink(line, fastPaths)
	l.unproven.Store(l.MaxDatagram > 0)
	return l
}

// Welcome waits for a client's request on a line of its own. After an error, the
// link must be closed.
func (l *Link) Welcome(ctx context.Context, key []byte) (*Request, error) {
	var request *Request
	done := make(chan error, 1)
	l.running.Go(func() {
		var err error
		request, err = l.awaitRequest(&gate{key: key})
		done <- err
	})
	select {
	case err := <-done:
		if err != nil {
			return nil, fmt.Errorf("handshake: %w", err)
		}
		l.opened(request)
		return request, nil
	case <-ctx.Done():
		return nil, Ended(ctx)
	}
}

func (l *Link) awaitRequest(g *gate) (*Request, error) {
	for {
		h, whole, err := l.reader.peek()
		if CodeOf(err) == extension.ProtocolError {
			return &Request{Params: noTest(), Refusal: err}, nil
		}
		if err != nil {
			return nil, err
		}
		reply, request := g.screen(h, whole, nil, l.reader.arrived())
		l.reader.skip()
		switch {
		case request != nil:
			return request, nil
		case reply != nil:
			if err := l.write(reply, len(reply)); err != nil {
				return nil, err
			}
		case l.MaxDatagram == 0:
			return &Request{Params: noTest(), Refusal: protocolError("an invalid or misplaced %v in the handshake", h.Type)}, nil
		}
	}
}

// opened notes what a request says of the link, and what the link says of it.
func (l *Link) opened(r *Request) {
	if r.Has(frame.Extended) {
		l.ackEcho = r.header.Time
		l.Trust()
	}
	r.OverStream = r.lossy() && l.MaxDatagram == 0
	switch {
	case r.Refusal != nil || l.MaxDatagram == 0:
	case !r.lossy():
		r.Refusal = Fail(extension.Refused, "TCP mode cannot run over a datagram line")
	case frame.HeaderSize+r.PayloadSize > l.MaxDatagram:
		r.Refusal = Fail(extension.Refused, "a payload of %d bytes and its header exceed the server's datagram limit of %d", r.PayloadSize, l.MaxDatagram)
	}
}

// Accept prepares to serve a request that came on link.
func (r *Request) Accept(link *Link, env Env) *Endpoint {
	env.Server = true
	link.idle.observe(&r.header, r.arrived.Sub(env.Group.epoch))
	return NewEndpoint(link, r.Params, env)
}
