package lineconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"syscall"

	"github.com/speedtest/speedtest/internal/sock"
)

// A Preset is what a socket needs before it connects. Only a private dialer applies
// it: any other might open a socket that is not the test's to change.
type Preset struct {
	// Set after the handshake, TCP's Congestion control would inherit BBR's pacing, and
	// the size of each Buffer could not change the window's scale.
	Congestion string
	Buffer     int
	// MSS, if set, limits TCP's segments in both directions, since the handshake announces it.
	MSS int
	// Brief is set if the line will carry one exchange, and so needs no keepalives.
	Brief bool
	// Addr, if set, is the one to dial of the name's addresses.
	Addr netip.AddrPort
}

// Apply sets up a TCP socket. The test sets the same options again once it is
// connected, and reports a failure then.
func (p Preset) Apply(c syscall.Conn) {
	if p.Congestion != "" {
		_ = sock.SetCongestion(c, p.Congestion)
	}
	if p.MSS > 0 {
		_ = sock.SetMSS(c, p.MSS)
	}
	_ = sock.SetBuffers(c, p.Buffer, p.Buffer)
}

// An OpenFunc dials a line. It never returns a nil line without an error.
type OpenFunc func(context.Context, Preset) (io.ReadWriteCloser, error)

// A Dialer is a dialer with all that is known of it.
type Dialer struct {
	Open OpenFunc
	// Resolve is set if a dial sends nothing, so that only an answer shows which of a
	// name's addresses works. It returns them in the order to try.
	Resolve func(context.Context) ([]netip.AddrPort, error)
	// Name describes the path, and Host is the name to verify a certificate against.
	// Either may be empty.
	Name, Host string
	// Private is set if each line is a new socket that nothing else holds. No other
	// module can name this type, and so make that promise by accident.
	Private bool
	// Relayed is set if a proxy or a command carries the lines, with buffers of its own.
	Relayed bool
}

// Dial calls Open.
func (d *Dialer) Dial(ctx context.Context) (io.ReadWriteCloser, error) { return d.Open(ctx, Preset{}) }

func (d *Dialer) String() string { return d.Name }

// DialerOf returns dialer itself if it is a Dialer, and otherwise an adapter.
func DialerOf(dialer interface {
	Dial(context.Context) (io.ReadWriteCloser, error)
},
) *Dialer {
	if d, ok := dialer.(*Dialer); ok {
		return d
	}
	d := &Dialer{Open: Checked(func(ctx context.Context, _ Preset) (io.ReadWriteCloser, error) { return dialer.Dial(ctx) })}
	if named, ok := dialer.(fmt.Stringer); ok {
		d.Name = named.String()
	}
	return d
}

// Checked makes a caller's function keep the promise of an [OpenFunc].
func Checked(open OpenFunc) OpenFunc {
	return func(ctx context.Context, preset Preset) (io.ReadWriteCloser, error) {
		line, err := open(ctx, preset)
		if err != nil {
			return nil, err
		}
		if line == nil {
			return nil, errors.New("the dialer returned neither a line nor an error")
		}
		return line, nil
	}
}

// Over returns the dialer of a layer on d. To dial, it calls open with a function
// that dials d. A layer with no name keeps d's.
func (d *Dialer) Over(layer string, open func(ctx context.Context, under func() (io.ReadWriteCloser, error)) (io.ReadWriteCloser, error)) *Dialer {
	over := *d
	if over.Name = layer + d.Name; layer != "" && d.Name != "" {
		over.Name = layer + " over " + d.Name
	}
	over.Open = func(ctx context.Context, preset Preset) (io.ReadWriteCloser, error) {
		return open(ctx, func() (io.ReadWriteCloser, error) { return d.Open(ctx, preset) })
	}
	return &over
}
