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
	t := d.find(b)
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
	if err != nil || !proven || !t.allow(&request) {
		return false
	}
	t.seen.note(damage)
	t.mu.Lock()
	defer t.mu.Unlock()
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

// sendQueued writes for the reader of shared sockets, which has other lines to serve.
func (t *Test) sendQueued(queue <-chan queued) {
	replies, buf := newCodec(t.Spec, measure.Download), make([]byte, frame.HeaderSize+t.Spec.ReplySize)
	var socket *line.Socket
	var writer *line.Writer
	for q := new(queued); ; {
		select {
		case *q = <-queue:
		case <-t.ctx.Done():
			return
		}
		if q.socket != socket {
			if socket, writer = q.socket, q.socket.NewWriter(); t.Tuning.TOS != 0 {
				_ = writer.SetTOS(t.Tuning.TOS) // the host has done the same
			}
		}
		datagram := replies.put(buf, &q.request)
		_ = writer.WriteTo(datagram, len(datagram), &q.to) // it is lost, as the path might have lost it
	}
}
