package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/stats"
)

// netemLink is a veth pair, impaired where packets leave each end.
type netemLink struct{ client, server vethEnd }

// The queueing disciplines of an end, from the root down. Adding 1 to a handle
// names the class that holds its child.
const splitterHandle, netemHandle, bottleneckHandle = 1 << 16, 2 << 16, 3 << 16

type vethEnd struct {
	*Namespace
	device netlink.Link
}

func joinByNetem(client, server *Namespace, config Config) (link, error) {
	const clientName, serverName = "veth-client", "veth-server"
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.PeerName, pair.MTU = clientName, serverName, MTU
	pair.PeerNamespace = netlink.NsFd(server.file.Fd())
	if err := client.netlink.LinkAdd(pair); err != nil {
		return nil, netemError("making a veth pair", err)
	}
	l := netemLink{vethEnd{Namespace: client}, vethEnd{Namespace: server}}
	var err error
	if l.client.device, err = client.raise(clientName); err != nil {
		return nil, err
	}
	if l.server.device, err = server.raise(serverName); err != nil {
		return nil, err
	}
	if err := errors.Join(l.client.awaitCarrier(), l.server.awaitCarrier()); err != nil {
		return nil, err
	}
	if err := errors.Join(l.client.impair(config.Up, l.server), l.server.impair(config.Down, l.client)); err != nil {
		return nil, netemError("setting up netem", err)
	}
	return l, nil
}

// awaitCarrier waits until the kernel has noticed that the peer is up. Until then
// the device drops what it is given, and its route cannot be added again.
func (e vethEnd) awaitCarrier() error {
	const limit = 10 * time.Second // the kernel may put off such news for a second
	for start := time.Now(); time.Since(start) < limit; time.Sleep(time.Millisecond) {
		device, err := e.netlink.LinkByIndex(e.device.Attrs().Index)
		if err != nil || device.Attrs().OperState == netlink.OperUp {
			return err
		}
	}
	return fmt.Errorf("%s has no carrier after %v", e.device.Attrs().Name, limit)
}

func netemError(doing string, err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		return errNoNetem
	}
	return advise(fmt.Errorf("%s: %w", doing, err))
}

func (e vethEnd) impair(link Link, peer vethEnd) error {
	index := e.device.Attrs().Index
	err := errors.Join(
		// ARP would add packets to the counts, and a round trip to the first probe.
		e.netlink.NeighAdd(&netlink.Neigh{
			LinkIndex: index, State: netlink.NUD_PERMANENT,
			IP: net.ParseIP(peer.ip), HardwareAddr: peer.device.Attrs().HardwareAddr,
		}),
		// netem would treat a bundle of TCP segments as one packet.
		e.netlink.LinkSetGSOMaxSegs(e.device, 1))
	if err != nil || link.Delay == 0 && link.Loss == 0 && link.Rate == 0 {
		return err
	}
	parent := uint32(netlink.HANDLE_ROOT)
	if link.Loss > 0 {
		// netem would lose a bundle of UDP datagrams as one, and count it so. A
		// bucket above it, ten times as fast as any link, splits them first.
		splitter := Link{Rate: 100 * stats.GbitPerSecond, Queue: time.Millisecond}
		if err := e.netlink.QdiscAdd(bucket(netlink.QdiscAttrs{LinkIndex: index, Parent: parent, Handle: splitterHandle}, splitter)); err != nil {
			return err
		}
		parent = splitterHandle + 1
	}
	err = e.netlink.QdiscAdd(netlink.NewNetem(
		netlink.QdiscAttrs{LinkIndex: index, Parent: parent, Handle: netemHandle},
		netlink.NetemQdiscAttrs{
			Latency: uint32(link.Delay.Microseconds()), Jitter: uint32(link.Jitter.Microseconds()),
			Loss: float32(100 * link.Loss), Limit: 200_000, // packets, those being delayed included
		}))
	if err != nil || link.Rate == 0 {
		return err
	}
	// netem's own rate will not do: its limit is in packets, and is shared by the
	// queue and the delay.
	return e.netlink.QdiscAdd(bucket(netlink.QdiscAttrs{LinkIndex: index, Parent: netemHandle + 1, Handle: bottleneckHandle}, link))
}

// bucket is a token bucket with the link's rate, queue and MTU.
func bucket(attrs netlink.QdiscAttrs, link Link) *netlink.Tbf {
	const catchUp = 0.005 // seconds of a late timer that cost no capacity
	frame, rate := float64(cmp.Or(link.MTU, MTU)+Netem.Overhead()), float64(link.Rate)/8
	return &netlink.Tbf{
		QdiscAttrs: attrs,
		Rate:       uint64(rate),
		Limit:      uint32(min(rate*link.Queue.Seconds()+frame, math.MaxUint32)),
		Buffer:     netlink.Xmittime(uint64(rate), uint32(rate*catchUp+2*frame)),
		// The peak rate is too high to matter. Its one-frame bucket makes tbf
		// split bundles of UDP datagrams, and so drop and count them singly.
		// A single packet that does not fit it is dropped.
		Peakrate: 1e12,
		Minburst: uint32(frame),
	}
}

func (l netemLink) counts() (Counts, error) {
	up, upErr := l.client.count()
	down, downErr := l.server.count()
	return Counts{up, down}, errors.Join(upErr, downErr)
}

func (e vethEnd) count() (Count, error) {
	device, err := e.statistics(e.device)
	if err != nil {
		return Count{}, err
	}
	qdiscs, err := e.netlink.QdiscList(e.device)
	drops := make(map[uint32]int64)
	for _, qdisc := range qdiscs {
		drops[qdisc.Attrs().Handle] = int64(qdisc.Attrs().Statistics.Queue.Drops)
	}
	// netem's figure includes the drops of the queue under it.
	queueDrops := drops[bottleneckHandle]
	return Count{Delivered: int64(device.TxPackets), Lost: max(drops[netemHandle]-queueDrops, 0), QueueDrops: queueDrops}, err
}

// close has nothing to do: the devices go with their namespaces.
func (netemLink) close() {}
