// Package testbed joins two anonymous network namespaces by an impaired link.
//
// The namespaces have no names and no mounts. They, and their devices, last only
// while this process or a program started in them does.
package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/stats"
)

// The two ends share a /24, and the link carries IP packets of up to MTU bytes.
const (
	ClientIP = "10.10.0.1"
	ServerIP = "10.10.0.2"
	MTU      = 1500
)

// A Backend is a way to impair the link.
type Backend string

const (
	// Netem is a veth pair with the kernel's netem, and tbf for a rate.
	Netem Backend = "netem"
	// Relay is two TUN devices, with netsim's model between them.
	Relay Backend = "relay"
)

// Overhead is how many bytes the back end's rate counts besides an IP packet's.
func (b Backend) Overhead() int {
	if b == Netem {
		return 14 // the Ethernet header
	}
	return 0
}

// A Link is the impairment of one direction. The fields that it shares with
// [netsim.Link] have the same meanings, except that Rate counts packet headers,
// and Queue has no default.
type Link struct {
	Delay, Jitter time.Duration
	Loss          float64
	Rate          stats.Rate
	Queue         time.Duration
	// MTU, if set, drops larger IP packets on the way, and tells neither end.
	MTU int
	// DropsFragments discards IP fragments at the far end, as a firewall there
	// would. The link's counts have them as delivered.
	DropsFragments bool
}

func (l Link) model() netsim.Link {
	return netsim.Link{Delay: l.Delay, Jitter: l.Jitter, Loss: l.Loss, Rate: l.Rate, Queue: l.Queue, MTU: l.MTU}
}

// Validate returns an error that names the first bad field, if there is one.
func (l Link) Validate() error {
	// These keep the kernel's 32-bit tick and byte counts from overflowing.
	const maxTime, minRate, maxRate = 10 * time.Second, 8 * stats.KbitPerSecond, 10 * stats.GbitPerSecond
	switch {
	case l.Delay > maxTime || l.Queue > maxTime:
		return fmt.Errorf("delay and queue may each be at most %v", maxTime)
	case l.Rate != 0 && (l.Rate < minRate || l.Rate > maxRate):
		return fmt.Errorf("rate is %v, but must be from %v to %v", l.Rate, minRate, maxRate)
	case l.Rate != 0 && l.Queue == 0:
		return errors.New("a rate needs a queue")
	case l.MTU != 0 && l.Rate == 0:
		return errors.New("an MTU needs a rate") // on netem, the rate's bucket enforces it
	}
	return l.model().Validate()
}

// String describes the link, such as "50ms ± 5ms, 5% loss".
func (l Link) String() string {
	var parts []string
	if l.Jitter > 0 {
		parts = append(parts, fmt.Sprintf("%v ± %v", l.Delay, l.Jitter))
	} else if l.Delay > 0 {
		parts = append(parts, l.Delay.String())
	}
	if l.Loss > 0 {
		parts = append(parts, fmt.Sprintf("%.4g%% loss", 100*l.Loss))
	}
	if l.Rate > 0 {
		parts = append(parts, fmt.Sprintf("%v, %v queue", l.Rate, l.Queue))
	}
	if l.MTU > 0 {
		parts = append(parts, fmt.Sprintf("drops over %d bytes", l.MTU))
	}
	if l.DropsFragments {
		parts = append(parts, "drops fragments")
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// MarshalText returns the description.
func (l Link) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// Config describes a testbed.
type Config struct {
	Backend Backend
	// Up is from client to server.
	Up, Down Link
	// Seed fixes the relay's luck. The kernel draws its own.
	Seed uint64
}

// A Count is the link's own record of the packets of one direction. Those over
// its MTU are among QueueDrops.
type Count struct {
	Delivered  int64 `json:"delivered"`
	Lost       int64 `json:"lost"`
	QueueDrops int64 `json:"queue_drops"`
}

// Dropped is the number of packets lost at random or to a full queue.
func (c Count) Dropped() int64 { return c.Lost + c.QueueDrops }

// Sent is the number of packets whose fate is known.
func (c Count) Sent() int64 { return c.Delivered + c.Dropped() }

// Counts holds both directions.
type Counts struct {
	Up   Count `json:"up"`
	Down Count `json:"down"`
}

// A Testbed is a client's and a server's namespace, and the link between them.
type Testbed struct {
	Client, Server *Namespace
	link           link
}

// A link is a back end at work.
type link interface {
	counts() (Counts, error)
	close()
}

// Counts returns what the link has done so far.
func (t *Testbed) Counts() (Counts, error) { return t.link.counts() }

var errNoNetem = errors.New("this kernel lacks veth, sch_netem or sch_tbf; load those modules, or use --backend relay")

// Choose returns Netem if the kernel has it, and otherwise Relay.
func Choose() (Backend, error) {
	bed, err := New(Config{Backend: Netem, Up: Link{Delay: time.Millisecond, Rate: stats.MbitPerSecond, Queue: time.Second}})
	if errors.Is(err, errNoNetem) {
		return Relay, nil
	} else if err != nil {
		return "", err
	}
	bed.Close()
	return Netem, nil
}

// advise adds the remedy to an error that comes of missing privilege.
func advise(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; %s", err, privilegeAdvice)
	}
	return err
}

const privilegeAdvice = "run it with sudo, or allow unprivileged user namespaces; " +
	"a container needs --cap-add SYS_ADMIN --cap-add NET_ADMIN"
