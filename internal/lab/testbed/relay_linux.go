package testbed

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/pacing"
)

// relayLink copies packets between a TUN device in each namespace.
type relayLink struct {
	client, server tunEnd
	up, down       relay
	running        sync.WaitGroup
}

type tunEnd struct {
	*Namespace
	device netlink.Link
	file   *os.File
}

func joinByRelay(client, server *Namespace, config Config) (link, error) {
	l := &relayLink{client: tunEnd{Namespace: client}, server: tunEnd{Namespace: server}}
	err := l.client.open("tun-client")
	if err == nil {
		err = l.server.open("tun-server")
	}
	if err == nil {
		err = errors.Join(
			l.up.start(&l.running, config.Up, 2*config.Seed, &l.client, &l.server),
			l.down.start(&l.running, config.Down, 2*config.Seed+1, &l.server, &l.client))
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (e *tunEnd) open(name string) (err error) {
	tun := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TUN,
		Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	// The device appears in the namespace of the thread that opens it.
	if err := e.do(func() error { return e.netlink.LinkAdd(tun) }); err != nil {
		return fmt.Errorf("opening /dev/net/tun: %w; the relay needs it: run with sudo, "+
			"or give it the usual mode 0666, or give a container --device /dev/net/tun", err)
	}
	e.file = tun.Fds[0]
	if e.device, err = e.raise(name); err != nil {
		return err
	}
	return e.netlink.LinkSetTxQLen(e.device, 10_000) // packets that can wait while the relay is off the CPU
}

func (l *relayLink) counts() (Counts, error) {
	up, upErr := l.up.count()
	down, downErr := l.down.count()
	return Counts{up, down}, errors.Join(upErr, downErr)
}

func (l *relayLink) close() {
	_, _ = l.client.file.Close(), l.server.file.Close()
	l.running.Wait()
}

// A relay is one direction: a goroutine that feeds the model, and one that
// delivers from it on a precise timer.
type relay struct {
	from    *tunEnd
	sleeper *pacing.Sleeper

	mu     sync.Mutex
	model  *netsim.Model
	wakeAt time.Time
	closed bool
}

func (r *relay) start(running *sync.WaitGroup, link Link, seed uint64, from, to *tunEnd) (err error) {
	r.model, err = netsim.NewModel(link.model(), seed, func(packet []byte) bool {
		_, err := to.file.Write(packet)
		return err == nil
	})
	if err != nil {
		return err
	}
	r.from, r.sleeper = from, pacing.NewSleeper(true)
	running.Go(r.read)
	running.Go(r.deliver)
	return nil
}

func (r *relay) read() {
	buffer := make([]byte, 1<<16)
	for {
		n, err := r.from.file.Read(buffer)
		now := time.Now()
		r.mu.Lock()
		if err != nil {
			r.closed = true
			r.mu.Unlock()
			r.sleeper.Wake()
			return
		}
		r.model.Send(now, buffer[:n])
		if next, ok := r.model.Deliver(now); ok && next.Before(r.wakeAt) {
			r.wakeAt = next
			r.sleeper.Wake()
		}
		r.mu.Unlock()
	}
}

func (r *relay) deliver() {
	defer r.sleeper.Close()
	for {
		r.mu.Lock()
		next, ok := r.model.Deliver(time.Now())
		if !ok {
			next = time.Now().Add(time.Hour)
		}
		r.wakeAt = next
		closed := r.closed
		r.mu.Unlock()
		if closed {
			return
		}
		r.sleeper.Sleep(next)
	}
}

func (r *relay) count() (Count, error) {
	device, err := r.from.statistics(r.from.device)
	if err != nil {
		return Count{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	model := r.model.Counts()
	return Count{
		Delivered: model.Delivered, Lost: model.Lost,
		QueueDrops: model.QueueDrops + model.Oversize + model.ReceiverDrops + int64(device.TxDropped),
	}, nil
}
