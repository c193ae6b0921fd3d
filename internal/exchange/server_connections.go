package exchange

import (
	"context"
	"fmt"

	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

// maxBrief is a message so small that the kernel may be left to deliver it.
const maxBrief = 4 << 10

// IsBrief reports whether each new connection of a test carries only such messages.
func IsBrief(spec *measure.Spec) bool {
	return spec.Workload == measure.Connections && max(spec.PayloadSize, spec.ReplySize) <= maxBrief
}

// Join keeps the test from closing until leave is called. It reports false if that is too late.
func (t *Test) Join() (leave func(), ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ok = t.ctx.Err() == nil; ok {
		t.serving.Add(1)
	}
	return t.serving.Done, ok
}

// Serve makes the one exchange of a line that has joined, until ctx ends. It calls cancel to end that.
// Only the client can tell whether the line ended too soon.
func (t *Test) Serve(ctx context.Context, cancel context.CancelCauseFunc, l *line.Line, slot *admit.Slot) {
	if !t.Tuning.Brief {
		l.ResetOnClose()
	}
	defer context.AfterFunc(t.ctx, func() { cancel(errEnded) })()
	w, release := t.newWire(l, nil)
	defer release()
	_, err := line.Await(ctx, l, func() (request message, err error) {
		if err = w.read(&request); err != nil || !t.allow(&request) {
			return request, err
		}
		defer t.takeStream(request.stream, &cancel)()
		// Its place is free before the client can dial the next.
		if t.Tuning.Brief {
			slot.Finish(0)
		}
		if err = w.write(&request); err == nil && !t.Tuning.Brief {
			slot.Finish(l.Queued())
		}
		if err == nil {
			t.awaitClose(w)
		}
		return request, err
	})
	if measure.CodeOf(err) == measure.ProtocolError {
		t.Host.Fail(fmt.Errorf("a new connection: %w", err))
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
	w.unread = nil
	_ = w.fill(1)
}

// takeStream ends any line that a stream had before, since its client has left that.
func (t *Test) takeStream(stream uint32, cancel *context.CancelCauseFunc) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if before := t.lines[stream]; before != nil {
		(*before)(line.ErrReplaced)
	}
	t.lines[stream] = cancel
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.lines[stream] == cancel {
			delete(t.lines, stream)
		}
	}
}
