package linetest

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/speedtest/speedtest/transport"
)

// A starter starts a proxy.
type starter func(tb testing.TB, target string) transport.Dialer

// A copier moves one direction of a connection.
type copier func(to, from net.Conn) error

// accepting calls handle with each connection of a new listener, until the test ends.
func accepting(tb testing.TB, handle func(client net.Conn)) transport.Dialer {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { ln.Close() })
	go func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			go handle(client)
		}
	}()
	return transport.TCP(ln.Addr().String())
}

// forward dials target for a client, and closes both when join returns.
func forward(client net.Conn, target string, join func(client, server net.Conn)) {
	defer client.Close()
	if server, err := net.Dial("tcp", target); err == nil {
		defer server.Close()
		join(client, server)
	}
}

func joining(join func(client, server net.Conn)) starter {
	return func(tb testing.TB, target string) transport.Dialer {
		return accepting(tb, func(client net.Conn) { forward(client, target, join) })
	}
}

func bothWays(client, server net.Conn, f func(to, from net.Conn)) {
	var copying sync.WaitGroup
	copying.Go(func() { f(server, client) })
	f(client, server)
	copying.Wait()
}

// soundly passes EOF on as a half-close, and closes both sides after an error.
func soundly(move copier) func(client, server net.Conn) {
	return func(client, server net.Conn) {
		bothWays(client, server, func(to, from net.Conn) {
			if move(to, from) != nil || to.(halfCloser).CloseWrite() != nil {
				to.Close()
				from.Close()
			}
		})
	}
}

func copying(move copier) starter { return joining(soundly(move)) }

// splice uses the system call of that name on Linux.
func splice(to, from net.Conn) error {
	_, err := io.Copy(to, from)
	return err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func copyWith(write writerFunc, from io.Reader, buf []byte) error {
	_, err := io.CopyBuffer(write, struct{ io.Reader }{from}, buf)
	return err
}

func plainCopy(to, from net.Conn) error { return copyWith(to.Write, from, newBuffer()) }

// tlsHop is a relay whose clients speak TLS.
func tlsHop(tb testing.TB, target string) transport.Dialer {
	cert, err := transport.SelfSigned()
	if err != nil {
		tb.Fatal(err)
	}
	pinned, _ := transport.Pinned(transport.Fingerprint(cert))
	config := &tls.Config{Certificates: []tls.Certificate{cert}}
	pinned.CurvePreferences = []tls.CurveID{tls.X25519}
	return transport.TLS(accepting(tb, func(client net.Conn) {
		forward(tls.Server(client, config), target, soundly(plainCopy))
	}), pinned)
}

var soundRelays = map[string]starter{
	"copy":         copying(plainCopy),
	"splice":       copying(splice),
	"small buffer": copying(func(to, from net.Conn) error { return copyWith(to.Write, from, make([]byte, 2000)) }),
	"TLS hop":      tlsHop,
}

// idleTimer is longer than a busy machine stalls.
const idleTimer = 3 * time.Second

// sharedIdleTimer ends a connection that is silent both ways, as a sound proxy may.
func sharedIdleTimer(to, from net.Conn) error {
	return copyWith(func(b []byte) (int, error) {
		_, _ = to.SetReadDeadline(time.Now().Add(idleTimer)), from.SetReadDeadline(time.Now().Add(idleTimer))
		return to.Write(b)
	}, from, newBuffer())
}

// A brokenRelay has one bug, which a rule must name.
type brokenRelay struct {
	rule, bug string
	start     starter
	want      []string
}

// only gives one direction a bug: that from the client, or that from the target.
func only(from string, bug copier) starter {
	return joining(func(client, server net.Conn) {
		soundly(func(to, source net.Conn) error {
			if (source == client) == (from == "client") {
				return bug(to, source)
			}
			return plainCopy(to, source)
		})(client, server)
	})
}

// oneWayBugs returns the relays whose direction from the named side is broken.
func oneWayBugs(from string) []brokenRelay {
	return []brokenRelay{
		{"HalfClose", "closes both at EOF", only(from, func(to, from net.Conn) error {
			_ = plainCopy(to, from)
			return io.EOF
		}), []string{"the " + from + " half-closed", "closes both directions at the first EOF"}},
		{"HalfClose", "swallows EOF", func(tb testing.TB, target string) transport.Dialer {
			return only(from, func(to, from net.Conn) error {
				defer func() { <-tb.Context().Done() }()
				return plainCopy(to, from)
			})(tb, target)
		}, []string{"nothing happened for 5s", "swallows EOF"}},
		{"Close", "drops its queue at EOF", only(from, func(to, from net.Conn) error {
			queue := make(chan []byte, 1000)
			defer close(queue)
			go func() {
				for b := range queue {
					if _, err := to.Write(b); err == nil {
						time.Sleep(50 * time.Millisecond)
					}
				}
			}()
			return copyWith(enqueue(queue), from, newBuffer())
		}), []string{"the " + from + " sent 1048576 bytes and closed", "before it has written all"}},
		{"Close", "ignores a reset", only(from, func(to, from net.Conn) error {
			if plainCopy(to, from) != nil {
				_, _ = io.Copy(io.Discard, to)
			}
			return nil
		}), []string{"the " + from + " reset", "passes on EOF but not an error"}},
		{"Bytes", "drops the rest of a short write", only(from, func(to, from net.Conn) error {
			return copyWith(func(b []byte) (int, error) {
				if len(b) > len(greeting(0)) {
					_ = to.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
				}
				_, _ = to.Write(b)
				return len(b), nil
			}, from, newBuffer())
		}), []string{"short write"}},
		{"BackPressure", "queues without bound", only(from, func(to, from net.Conn) error {
			queue := make(chan []byte, 1<<16)
			defer close(queue)
			go func() {
				for b := range queue {
					_, _ = to.Write(b)
				}
			}()
			return copyWith(enqueue(queue), from, newBuffer())
		}), []string{"the " + from + " kept writing", "took 128 MiB", "queue with no bound"}},
		{"Independent", "writes under one lock", func(tb testing.TB, target string) transport.Dialer {
			var mu sync.Mutex
			return only(from, func(to, from net.Conn) error {
				return copyWith(func(b []byte) (int, error) {
					mu.Lock()
					defer mu.Unlock()
					return to.Write(b)
				}, from, newBuffer())
			})(tb, target)
		}, []string{"head-of-line blocking"}},
		{"OneWay", "has an idle timer for each direction", only(from, func(to, from net.Conn) error {
			return copyWith(func(b []byte) (int, error) {
				_ = from.SetReadDeadline(time.Now().Add(idleTimer))
				return to.Write(b)
			}, from, newBuffer())
		}), []string{"the " + from + " had been silent", "idle timer of its own"}},
		{"SmallWrites", "leaves Nagle on", only(from, func(to, from net.Conn) error {
			_ = to.(*net.TCPConn).SetNoDelay(false)
			return plainCopy(to, from)
		}), []string{"message from the " + from, "TCP_NODELAY"}},
	}
}

func enqueue(queue chan<- []byte) writerFunc {
	return func(b []byte) (int, error) {
		queue <- append([]byte(nil), b...)
		return len(b), nil
	}
}

// limited serves so many connections at once, and refuses more.
func limited(places int, frees bool) starter {
	return func(tb testing.TB, target string) transport.Dialer {
		taken := make(chan struct{}, places)
		return accepting(tb, func(client net.Conn) {
			select {
			case taken <- struct{}{}:
				if forward(client, target, soundly(plainCopy)); frees {
					<-taken
				}
			default:
				client.Close()
			}
		})
	}
}

var otherBugs = []brokenRelay{
	{"Close", "leaves the client when the target is down", func(tb testing.TB, target string) transport.Dialer {
		return accepting(tb, func(client net.Conn) {
			context.AfterFunc(tb.Context(), func() { client.Close() })
			if server, err := net.Dial("tcp", target); err == nil {
				defer server.Close()
				soundly(plainCopy)(client, server)
			}
		})
	}, []string{"the target stopped listening", "its own dial fails"}},
	{"HalfClose", "writes its whole buffer", copying(func(to, from net.Conn) error {
		buf := newBuffer()
		return copyWith(func(b []byte) (int, error) { _, err := to.Write(buf); return len(b), err }, from, buf)
	}), []string{"was written", "writes its whole buffer"}},
	{"Bytes", "serves one at a time", func(tb testing.TB, target string) transport.Dialer {
		var turn sync.Mutex
		return accepting(tb, func(client net.Conn) {
			turn.Lock()
			defer turn.Unlock()
			forward(client, target, soundly(plainCopy))
		})
	}, []string{"one connection at a time"}},
	{"ServerFirst", "sniffs before it dials", sniffing, []string{"sent nothing", "sniff"}},
	{"Connections", "has a small pool", limited(64, true), []string{"64 connections were held open", "too small"}},
	{"Connections", "never frees a place", limited(400, false), []string{"400 connections were opened and closed", "not freed"}},
	{"Leaks", "leaves a goroutine", func(tb testing.TB, target string) transport.Dialer {
		return joining(func(client, server net.Conn) {
			go waitForever(tb.Context())
			soundly(plainCopy)(client, server)
		})(tb, target)
	}, []string{"more goroutines", "linetest.waitForever"}},
}

var socketLeak = brokenRelay{"Leaks", "leaves a socket", func(tb testing.TB, target string) transport.Dialer {
	return accepting(tb, func(client net.Conn) {
		defer client.Close()
		if server, err := net.Dial("tcp", target); err == nil {
			context.AfterFunc(tb.Context(), func() { server.Close() })
			soundly(plainCopy)(client, server)
		}
	})
}, []string{"20 of the proxy's sockets", "lacks a Close"}}

func waitForever(ctx context.Context) { <-ctx.Done() }

func sniffing(tb testing.TB, target string) transport.Dialer {
	return accepting(tb, func(client net.Conn) {
		first := make([]byte, 5)
		n, _ := io.ReadFull(client, first)
		forward(client, target, func(client, server net.Conn) {
			_, _ = server.Write(first[:n])
			soundly(plainCopy)(client, server)
		})
	})
}

// sharingBugs returns relays that race on purpose.
func sharingBugs() (relays []brokenRelay) {
	for shares := range sharedBuffers() {
		relays = append(relays, brokenRelay{"Bytes", "shares a buffer: " + shares, func(tb testing.TB, target string) transport.Dialer {
			memory := sharedBuffers()[shares]
			return joining(func(client, server net.Conn) {
				up, down := memory()
				go pump(server, client, up)
				pump(client, server, down)
			})(tb, target)
		}, []string{"was written", "a buffer is shared"}})
	}
	return relays
}
