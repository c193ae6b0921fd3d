package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// ErrMaxBytes means that the cap on bytes ran out before a search had an answer.
var ErrMaxBytes = errors.New("the cap on bytes is used up")

// A busy server is asked again for busyPatience, after pauses that double. It may only have
// yet to notice the end of the trial before.
const (
	firstBusyPause, longestBusyPause = 50 * time.Millisecond, time.Second
	busyPatience                     = 3 * time.Second
)

// A trialRunner runs the short tests of one search, within the caller's cap on bytes
// and the server's limits. It is safe for concurrent use.
type trialRunner struct {
	// base has the settings that all the trials share.
	base     speedtest.Config
	dialer   transport.Dialer
	maxBytes int64
	server   *knownServer

	stoppedOne atomic.Bool

	mu    sync.Mutex
	spent int64
	line  lineFacts
}

// lineFacts are what a dialer's lines show of themselves.
type lineFacts struct {
	// maxDatagram is the declared limit, or 0 on a stream.
	maxDatagram int
	// ipHeaders is the size of the IP and UDP headers round a datagram, or 0 if that is unknown.
	ipHeaders int
	// hasSocket is set if there is a kernel socket under the line, and seesFragments if
	// the line is that socket, on a system that reports them.
	hasSocket, seesFragments bool
}

func newTrialRunner(ctx context.Context, base speedtest.Config, maxBytes int64, dialer transport.Dialer, server *knownServer) (*trialRunner, error) {
	base.Direction, base.Mode, base.Trial = cmp.Or(base.Direction, speedtest.Upload), speedtest.UDP, true
	switch _, err := speedtest.NewClient(base, dialer); {
	case err != nil:
		return nil, err
	case base.Direction == speedtest.Bidirectional:
		return nil, &speedtest.ConfigError{Field: "Direction", Problem: "a search takes one direction at a time"}
	case maxBytes < 0:
		return nil, &speedtest.ConfigError{Field: "MaxBytes", Problem: fmt.Sprint(maxBytes, " is negative")}
	}
	pinned, err := pinAddress(ctx, base, lineconn.DialerOf(dialer))
	if err != nil {
		return nil, err
	}
	r := &trialRunner{base: base, maxBytes: cmp.Or(maxBytes, math.MaxInt64), server: server}
	r.dialer = pinned.Over("", func(_ context.Context, dial func() (io.ReadWriteCloser, error)) (io.ReadWriteCloser, error) {
		conn, err := dial()
		if err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.line = factsOf(conn)
		}
		return conn, err
	})
	return r, nil
}

// pinAddress returns a dialer of one of a name's addresses, so that every trial takes
// the same path.
func pinAddress(ctx context.Context, base speedtest.Config, d *lineconn.Dialer) (*lineconn.Dialer, error) {
	at := func(addrs ...netip.AddrPort) *lineconn.Dialer {
		pinned := *d
		pinned.Resolve = func(context.Context) ([]netip.AddrPort, error) { return addrs, nil }
		return &pinned
	}
	if d.Resolve == nil {
		return d, nil
	}
	addrs, _ := d.Resolve(ctx) // the first dial then gives the error
	if len(addrs) < 2 {
		return at(addrs...), nil
	}
	ping := speedtest.PingConfig{Duration: 1, Key: base.Key, ConnectTimeout: base.ConnectTimeout}
	return line.Reach(ctx, at(addrs...), new(line.Route), func(ctx context.Context, addr netip.AddrPort) (*lineconn.Dialer, error) {
		_, err := speedtest.Ping(ctx, ping, at(addr))
		if isAnswer(err) || errors.Is(err, speedtest.ErrNoData) {
			err = nil // each comes after an answer
		}
		return at(addr), err
	}, func(*lineconn.Dialer) {})
}

// The headers round a datagram.
const udpOverIPv4, udpOverIPv6 = 20 + 8, 40 + 8

func factsOf(conn transport.Line) lineFacts {
	facts := lineFacts{maxDatagram: lineconn.MaxDatagram(conn, udp.MaxPayload)}
	_, kernelUDP := conn.(*net.UDPConn)
	facts.hasSocket, facts.seesFragments = sock.Find(conn) != nil, kernelUDP && runtime.GOOS == "linux"
	// Any other line, such as QUIC's or a proxy's, has headers of its own.
	if _, bare := conn.(net.PacketConn); bare {
		if peer, ok := lineconn.Of(conn).RemoteAddr().(*net.UDPAddr); ok {
			if facts.ipHeaders = udpOverIPv6; peer.IP.To4() != nil {
				facts.ipHeaders = udpOverIPv4
			}
		}
	}
	return facts
}

// run runs one test, which was made to suit the known limits. It returns [errNewLimit] if the
// server has since named a lower one. While the server is busy it tries again, if patient is set.
func (r *trialRunner) run(ctx context.Context, config speedtest.Config, known serverLimits, patient bool) (*speedtest.Result, error) {
	client, err := speedtest.NewClient(config, r.dialer)
	if err != nil {
		return nil, err
	}
	most := plannedBytes(config.Rate, config.Duration, config.PayloadSize)
	if !r.spend(most) {
		return nil, ErrMaxBytes
	}
	res, err := r.server.run(ctx, client)
	for began, pause := time.Now(), firstBusyPause; patient && errors.Is(err, speedtest.ErrBusy) && time.Since(began) < r.patience(); {
		_ = measure.Sleep(ctx, pause) // the next try gives the error
		res, err = r.server.run(ctx, client)
		pause = min(2*pause, longestBusyPause)
	}
	if errors.Is(err, context.Canceled) {
		r.stoppedOne.Store(true)
	}
	r.spend(min(sentAtMost(res, err), most) - most)
	if r.server.learn(err); isRefusal(err) && r.server.limits() != known {
		return res, fmt.Errorf("%w%w", errNewLimit, err)
	}
	return res, err
}

// patience is longer once a trial has been stopped. If the path lost the news, the server keeps
// that trial's place until it times out.
func (r *trialRunner) patience() time.Duration {
	if r.stoppedOne.Load() {
		return busyPatience + control.MaxSilence
	}
	return busyPatience
}

// errNewLimit adds nothing to the text of the refusal that it marks.
var errNewLimit = errors.New("")

// plannedBytes returns the most payload that a paced test sends.
func plannedBytes(rate speedtest.Rate, length time.Duration, payload int) int64 {
	bytes := float64(rate) / 8 * length.Seconds()
	if payload == 0 {
		return int64(bytes) + udp.SafePayload
	}
	return int64(math.Ceil(bytes/float64(payload))) * int64(payload)
}

// sentAtMost bounds the payload of a test. A download that was cut short goes on until
// the server hears of it.
func sentAtMost(res *speedtest.Result, err error) int64 {
	flow := cmp.Or(res.Upload, res.Download)
	if res.Download != nil && len(res.Streams) > 0 && res.Streams[0].RTT != nil && res.Streams[0].Error != "" && !errors.As(err, new(*speedtest.PeerError)) {
		return plannedBytes(res.Settings.Rate, time.Since(res.Start), res.Settings.PayloadSize)
	}
	return cmp.Or(flow, new(speedtest.Flow)).Sender.Bytes
}

// spend counts bytes against the cap, unless they would pass it.
func (r *trialRunner) spend(bytes int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if bytes > r.maxBytes-r.spent {
		return false
	}
	r.spent += bytes
	return true
}

// state returns what the trials so far have spent and learned.
func (r *trialRunner) state() (spent int64, limits serverLimits, facts lineFacts) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.spent, r.server.limits(), r.line
}
