package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/irtt"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func TestASilentResolverIsNotASilentServer(t *testing.T) {
	dialer := net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}}
	const limit = 100 * time.Millisecond
	_, err := attempt(t.Context(), t, speedtest.Config{ConnectTimeout: limit}, transport.DialContext(dialer.DialContext, "tcp", "name.invalid:9"))
	if !errors.Is(err, speedtest.ErrTimeout) || !errors.As(err, new(*net.DNSError)) || strings.Contains(err.Error(), "no reply") {
		t.Errorf("a test: %v", err)
	}
	_, err = irtt.Ping(t.Context(), irtt.Config{ConnectTimeout: limit}, transport.DialContext(dialer.DialContext, "udp", "name.invalid:9"))
	if !errors.As(err, new(*net.DNSError)) {
		t.Errorf("IRTT: %v", err)
	}
}

func TestAnUndeclaredDatagramLineIsNamedAtBothEnds(t *testing.T) {
	type undeclared struct{ io.ReadWriteCloser }
	for name, c := range map[string]struct {
		config   speedtest.Config
		declared bool // at the server
	}{
		"the client's":     {declared: true},
		"both, uploading":  {},
		"both, in reverse": {config: speedtest.Config{Direction: speedtest.Download}},
	} {
		virtual(t, name, func(t *testing.T) {
			near, far := symmetric(netsim.Link{Delay: ms, MTU: 1400, Rate: 1e7}).DatagramPipe()
			server := transport.Line(undeclared{far})
			if c.declared {
				server = far
			}
			served := make(chan error)
			go func() {
				_, err := new(speedtest.Server).ServeLine(t.Context(), server)
				served <- err
			}()
			res, err := attempt(t.Context(), t, c.config, transport.Single(undeclared{near}))
			for _, err := range []error{err, <-served} {
				if !strings.Contains(fmt.Sprint(err), "transport.Datagrams") {
					t.Errorf("got %v", err)
				}
			}
			if strings.Contains(fmt.Sprint(res.Findings), "MTU") {
				t.Errorf("the path is blamed: %v", res.Findings)
			}
		})
	}
}

func TestBusyIsSaidOnce(t *testing.T) {
	for refusal, want := range map[error]string{
		speedtest.ErrBusy: "the server is busy",
		fmt.Errorf("%w: try at noon", speedtest.ErrBusy): "the server is busy: try at noon",
	} {
		virtual(t, want, func(t *testing.T) {
			server := &speedtest.Server{Admit: func(context.Context, *speedtest.Request) error { return refusal }}
			if _, err := attempt(t.Context(), t, speedtest.Config{}, serveStreams(t, server, shortPath())); fmt.Sprint(err) != want {
				t.Errorf("got %v", err)
			}
		})
	}
}
