package waterwall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/measure"
)

// shutdownGrace lets a server finish with, and report, the lines whose client
// in the same list has just ended.
const shutdownGrace = 2 * time.Second

// Options are what a run needs beyond its list. The zero value prints nothing.
type Options struct {
	// Output receives the nodes' reports as lines of text, and the JSON
	// summaries that their settings ask for.
	Output io.Writer
	// Logger receives the servers' refusals, and debug records.
	Logger *slog.Logger
	// Limits are those of each SpeedTestServer, for which a list has no settings.
	Limits speedtest.Limits
	// Trusted lists where a WaterWall client's UDP download may go: see
	// [speedtest.Server].
	Trusted []netip.Prefix
	// OnListen is called with each listener's address, before any client starts.
	OnListen func(node string, addr net.Addr)
}

// Run opens every listener, and then runs all the clients at once. If one of
// them has terminate-on-complete, it returns when the last has finished.
// Otherwise it serves until ctx ends, which is not an error in itself.
//
// It returns each client's result by node name, partial if need be, and the
// errors of those that failed. A node that could not be set up is an [*Error].
func (l *List) Run(ctx context.Context, opts Options) (map[string]*speedtest.Result, error) {
	r := &run{
		opts:    opts,
		out:     &output{w: cmp.Or(opts.Output, io.Discard), labelled: l.reporters() > 1},
		servers: map[*entry]*speedtest.Server{},
		results: map[string]*speedtest.Result{},
	}
	r.ctx, r.cancel = context.WithCancel(ctx)
	defer r.cancel()

	if err := l.prepare(ctx); err != nil {
		return nil, err
	}
	if err := r.open(l.chains); err != nil {
		for _, door := range r.doors {
			door.Close()
		}
		return nil, err
	}
	r.serve()
	var testing sync.WaitGroup
	for _, t := range r.tests {
		testing.Go(func() { r.test(t) })
	}
	testing.Wait()
	if !slices.ContainsFunc(r.tests, func(t test) bool { return t.client.terminate }) {
		<-r.ctx.Done()
	}
	r.shutDown()
	return r.results, errors.Join(append(r.errs, r.out.err)...)
}

// prepare does the nodes' slow work, so that none of it counts as a dial's time.
func (l *List) prepare(ctx context.Context) error {
	for _, c := range l.chains {
		for _, e := range c {
			if e.prepare == nil {
				continue
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			e.prepare()
		}
	}
	return nil
}

// Listens reports whether the list has a listener, and so serves other programs.
func (l *List) Listens() bool {
	return slices.ContainsFunc(l.chains, func(c chain) bool { return c.head().node.role() != roleClient })
}

// reporters counts the nodes that print reports.
func (l *List) reporters() int {
	found := map[*entry]bool{}
	for _, c := range l.chains {
		if s, ok := c.end().node.(*server); ok && !s.quiet {
			found[c.end()] = true
		}
		if c.head().node.role() == roleClient {
			found[c.head()] = true
		}
	}
	return len(found)
}

// A run is one execution of a list.
type run struct {
	opts   Options
	out    *output
	ctx    context.Context
	cancel context.CancelFunc

	servers map[*entry]*speedtest.Server
	doors   []door
	tests   []test
	serving sync.WaitGroup

	mu      sync.Mutex
	results map[string]*speedtest.Result
	errs    []error
}

// A door is an open way into a server.
type door struct {
	io.Closer
	name  string
	addr  net.Addr // nil if the chain's client is joined to it directly
	serve func() error
}

// A test is a client that is ready to run.
type test struct {
	name   string
	client *client
	chain  chain
	path   Connector
}

// open sets up every chain, and starts none.
func (r *run) open(chains []chain) error {
	var m mistakes
	for _, c := range chains {
		var err error
		switch head := c.head().node.(type) {
		case Listener:
			var ln net.Listener
			if ln, err = head(r.ctx); err == nil {
				r.addStreams(c, ln, ln.Addr())
			}
		case PacketListener:
			var conn net.PacketConn
			if conn, err = head(r.ctx); err == nil {
				r.addPackets(c, conn)
			}
		case *client:
			direct := newPipeListener()
			if c.end().node.role() == roleServer {
				r.addStreams(c, direct, nil)
			}
			path, _ := c.connector(Connector{Dialer: direct}, &m)
			r.tests = append(r.tests, test{c.head().name, head, c, path})
		}
		if err != nil {
			m.addf(c.head().name, "", "%w", err)
		}
	}
	return m.err()
}

func (r *run) addStreams(c chain, ln net.Listener, addr net.Addr) {
	srv, ln := r.server(c.end()), c.wrapStreams(ln)
	r.doors = append(r.doors, door{ln, c.head().name, addr, func() error { return srv.Serve(ln) }})
}

func (r *run) addPackets(c chain, conn net.PacketConn) {
	srv, conn := r.server(c.end()), c.wrapPackets(conn)
	r.doors = append(r.doors, door{conn, c.head().name, conn.LocalAddr(), func() error { return srv.ServePacket(conn) }})
}

// server returns the server of a node, which all its chains share.
func (r *run) server(e *entry) *speedtest.Server {
	if r.servers[e] == nil {
		srv := &speedtest.Server{Limits: r.opts.Limits, Trusted: r.opts.Trusted}
		if settings := e.node.(*server); !settings.quiet {
			srv.Logger = r.opts.Logger
			r.out.watchServer(e.name, settings, srv)
		}
		r.servers[e] = srv
	}
	return r.servers[e]
}

// serve starts the servers. One that fails ends the run.
func (r *run) serve() {
	for _, door := range r.doors {
		if door.addr != nil {
			r.out.listening(door.name, door.addr)
			if r.opts.OnListen != nil {
				r.opts.OnListen(door.name, door.addr)
			}
		}
		r.serving.Go(func() {
			defer door.Close()
			if err := door.serve(); !errors.Is(err, speedtest.ErrServerClosed) {
				r.fail(fmt.Errorf("node %q: %w", door.name, err))
				r.cancel()
			}
		})
	}
}

// config fits a default UDP payload to the path MTU. To do so it waits out the
// start delay itself, since the route may come up in that time.
func (t test) config(ctx context.Context) speedtest.Config {
	config := t.client.configFor(t.path)
	end, ok := t.chain.udpConnector()
	if !ok || !t.client.shrink {
		return config
	}
	if measure.Sleep(ctx, config.StartDelay) != nil {
		return config
	}
	fits, _ := t.chain.fitting(ctx, end)
	config.StartDelay, config.PayloadSize = 0, min(fits, defaultUDPPayload)
	return config
}

func (r *run) test(t test) {
	config := t.config(r.ctx)
	config.Logger = r.opts.Logger
	finish := r.out.watchClient(t.name, &config)
	client, err := speedtest.NewClient(config, t.path.Dialer)
	if err == nil {
		var res *speedtest.Result
		res, err = client.Run(r.ctx)
		t.chain.explainFragments(r.ctx, res)
		finish(res)
		r.mu.Lock()
		r.results[t.name] = res
		r.mu.Unlock()
	}
	if key := t.client.keyOf(err); key != "" {
		r.fail(&Error{Node: t.name, Key: key, Err: err})
	} else if err != nil {
		r.fail(fmt.Errorf("node %q: %w", t.name, err))
	}
}

func (r *run) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs = append(r.errs, err)
}

// shutDown stops the servers, at once if the run was cancelled.
func (r *run) shutDown() {
	ctx, cancel := context.WithTimeout(r.ctx, shutdownGrace)
	defer cancel()
	for _, srv := range r.servers {
		r.serving.Go(func() {
			_ = srv.Shutdown(ctx) // Close ends whatever is left
			_ = srv.Close()
		})
	}
	r.serving.Wait()
}
