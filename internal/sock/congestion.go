package sock

import (
	"context"
	"fmt"
	"syscall"
)

// SetCongestion selects a TCP congestion control by name.
func SetCongestion(c syscall.Conn, name string) error {
	return set(c, fmt.Sprintf("congestion control %q", name), func(fd descriptor) error { return setCongestion(fd, name) })
}

type congestionKey struct{}

// WithCongestion tells the TCP sockets that are dialled with the context which
// congestion control is coming. Chosen only after connecting, it would inherit
// the default's pacing: Linux never turns BBR's off.
func WithCongestion(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, congestionKey{}, name)
}

// PresetCongestion applies [WithCongestion] to a socket that is about to connect.
// [SetCongestion] must follow, and reports any failure.
func PresetCongestion(ctx context.Context, c syscall.Conn) {
	if name, _ := ctx.Value(congestionKey{}).(string); name != "" {
		_ = SetCongestion(c, name)
	}
}
