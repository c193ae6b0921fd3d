package exchange

import (
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
)

// maxQueued bounds the replies of one Test that wait for a shared socket.
const maxQueued = 256

// A queued is a reply that waits for a shared socket.
type queued struct {
	request message
	socket  *line.Socket
	to      line.Path
}

// Datagram takes a request from a shared socket, and does not block. It reports false for
// one that is not valid.
func (d *Desk) Datagram(b []byte, socket *line.Socket, from line.Path) bool {
	t, _ := d.find(b)
	if t == nil || !t.Spec.Lossy {
		return false
	}
	sender := admit.Client{IP: from.Addr.Addr().WithZone("")}
	if from.Name != "" {
		sender = admit.ClientAt(from.Name)
	}
	var request message
	t.mu.Lock()
	damage, err := t.requests.parseDatagram(b, &request)
	proven := frame.HeaderSize+t.Spec.ReplySize <= line.Amplification*len(b) || sender == t.Client() || from.IsLocal()
	if err == nil && !proven {
		t.trouble = errUnproven.Error()
	}
	t.mu.Unlock()
	if err != nil || !proven || !t.allow() {
		return false
	}
	t.Host.Hear()
	t.seen.note(damage)
	t.count(&request)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.Spec.ReplySize <= maxBrief && len(t.queue) == 0 {
		if datagram := t.direct.prepare(t, &request, socket); t.direct.writer.TryWriteTo(datagram, &from) {
			return true
		}
	}
	if t.queue == nil && t.ctx.Err() == nil {
		t.queue = make(chan queued, maxQueued)
		go t.sendQueued(t.queue)
	}
	select {
	case t.queue <- queued{request, socket, from}:
	default:
		if !request.warmup {
			t.answers.Count, t.answers.Dropped = t.answers.Count-1, t.answers.Dropped+1
		}
	}
	return true
}

// sendQueued writes what might hold up the socket's reader, which has other lines to serve.
func (t *Test) sendQueued(queue <-chan queued) {
	for q, r := new(queued), new(replier); ; {
		select {
		case *q = <-queue:
			datagram := r.prepare(t, &q.request, q.socket)
			_ = r.writer.WriteTo(datagram, len(datagram), &q.to) // it is lost, as the path might have lost it
		case <-t.ctx.Done():
			return
		}
	}
}

// A replier makes replies for shared sockets, for one goroutine at a time.
type replier struct {
	replies codec
	buf     []byte
	socket  *line.Socket
	writer  *line.Writer
}

// prepare returns a reply, and readies the writer for its socket.
func (r *replier) prepare(t *Test, request *message, socket *line.Socket) []byte {
	if r.buf == nil {
		r.replies, r.buf = newCodec(t.Spec, measure.Download), make([]byte, frame.HeaderSize+t.Spec.ReplySize)
	}
	if socket != r.socket {
		if r.socket, r.writer = socket, socket.NewWriter(); t.Tuning.TOS != 0 {
			_ = r.writer.SetTOS(t.Tuning.TOS) // the host has done the same
		}
	}
	return r.replies.put(r.buf, request)
}
