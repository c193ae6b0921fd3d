package exchange

import (
	"context"
	"fmt"
	"net"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

// maxBrief is a message so small that the kernel may be left to deliver it.
const maxBrief = 4 << 10

// IsBrief reports whether each new connection of a test carries only such messages.
func IsBrief(spec *measure.Spec) bool {
	return spec.Workload == measure.Connections && max(spec.PayloadSize, spec.ReplySize) <= maxBrief
}

// IsQuick reports whether a connection that has just been accepted is best served at once, by the
// goroutine that accepts: it holds a whole request, so that nothing waits, and its client has
// no other. buf is for the Desk's own use.
func (d *Desk) IsQuick(conn net.Conn, buf *[]byte) bool {
	if d.oneAtATime.Load() == 0 {
		return false
	}
	if *buf == nil {
		*buf = make([]byte, frame.HeaderSize+maxBrief)
	}
	arrived := line.Arrived(conn, *buf)
	t, stream := d.find(arrived)
	return t != nil && t.isOneAtATime() && stream == 0 && len(arrived) == frame.HeaderSize+t.Spec.PayloadSize
}

func (t *Test) isOneAtATime() bool {
	return t.Tuning.Brief && maxLanes(t.Spec) == 1 && t.Spec.SocketBuffer == 0
}

// A Visit is a new line, which carries one exchange.
type Visit struct {
	*Test
	stream uint32
	cancel context.CancelCauseFunc
	left   chan struct{}
}

// Join returns the Visit of a line that begins with a request, or nil if its test is not running.
// The line must end when cancel is called, and then [Visit.Leave] must follow.
//
// A stream has one line at a time, which bounds them. So Join ends any older one, and waits
// for its place while ctx lasts.
func (d *Desk) Join(ctx context.Context, cancel context.CancelCauseFunc, first []byte) *Visit {
	t, stream := d.find(first)
	if t == nil || !t.key.anyStream || stream >= uint32(maxLanes(t.Spec)) {
		return nil
	}
	v := &Visit{t, stream, cancel, make(chan struct{})}
	t.mu.Lock()
	if t.ctx.Err() != nil {
		t.mu.Unlock()
		return nil
	}
	t.serving.Add(1)
	older := t.lines[stream]
	t.lines[stream] = v
	if t.mu.Unlock(); older != nil {
		older.cancel(line.ErrReplaced)
		select {
		case <-older.left:
		case <-ctx.Done():
		}
	}
	return v
}

// Leave is for a line that has closed, and given up its place.
func (v *Visit) Leave() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.lines[v.stream] == v {
		delete(v.lines, v.stream)
	}
	close(v.left)
	v.serving.Done()
}

// Serve makes the exchange, unless ctx ends first. Only the client can tell whether the
// line ended too soon.
func (v *Visit) Serve(ctx context.Context, l *line.Line) {
	if !v.allow() {
		return
	}
	if !v.Tuning.Brief {
		l.ResetOnClose()
	}
	w, release := v.newWire(l, nil)
	defer release()
	_, err := line.Await(ctx, l, func() (request message, err error) {
		if err = w.read(&request); err != nil {
			return request, err
		}
		v.count(&request)
		if err = w.write(&request); err == nil {
			v.awaitClose(w)
		}
		return request, err
	})
	if measure.CodeOf(err) == measure.ProtocolError {
		v.Host.Fail(fmt.Errorf("a new connection: %w", err))
	}
}

// awaitClose follows a line's only exchange. Closing first spares the client's ports. But
// other lines may discard what they have not delivered, and a socket's buffer would outlast
// the line's place in the limits.
func (t *Test) awaitClose(w *wire) {
	if w.MaxDatagram > 0 {
		_ = w.read(new(message))
		return
	}
	if w.HasSocket() && t.Tuning.Brief {
		return
	}
	w.CloseWrite()
	w.awaitEnd()
}
