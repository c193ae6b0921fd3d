package linetest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

// breaches returns the error of each rule that open's lines break.
func breaches(t *testing.T, open opener, names ...string) map[string]string {
	t.Helper()
	rules, err := rulesFor(open)
	if err != nil {
		t.Fatal(err)
	}
	found := map[string]string{}
	for _, r := range rules {
		if len(names) > 0 && !slices.Contains(names, r.name) {
			continue
		}
		if err := r.apply(open); err != nil {
			found[r.name] = err.Error()
		}
	}
	return found
}

func TestConformAsksNoMoreThanTheContract(t *testing.T) {
	t.Run("no deadlines or addresses", func(t *testing.T) {
		Conform(t, broken(t, pipe, func(*hooked, func() (int, error)) {}))
	})
	synctest.Test(t, func(t *testing.T) {
		bad := netsim.Link{Delay: 20 * time.Millisecond, Jitter: 10 * time.Millisecond, Loss: 0.2, Duplicate: 0.2, MTU: 1400}
		if found := breaches(t, datagrams(bad)); len(found) > 0 {
			t.Errorf("loss, duplicates and reordering break %v", found)
		}
		time.Sleep(time.Second) // for what is still on the path
	})
}

func TestConformFailsBrokenLines(t *testing.T) {
	type hang = func() (int, error)
	small := netsim.Link{MTU: 1400}
	var first transport.Line
	for _, c := range []struct {
		name       string
		datagrams  bool
		fault      fault
		rule, want string
	}{
		{"flips a bit", false, flipsBit(10_000), "Bytes", "byte 17933 is"},
		{"drops the rest of a message", false, func(h *hooked, _ hang) {
			h.read = func(b []byte) (int, error) {
				message := make([]byte, 1024)
				n, err := h.line.Read(message)
				return copy(b, message[:n]), err
			}
		}, "Bytes", "server to client: byte"},
		{"writes short", false, func(h *hooked, _ hang) {
			h.write = func(b []byte) (int, error) { return h.line.Write(b[:min(len(b), 16<<10)]) }
		}, "Bytes", "a Write of 16385 bytes returned 16384 and no error"},
		{"masks in place", false, func(h *hooked, _ hang) {
			h.write = func(b []byte) (int, error) {
				defer func() { b[0] ^= 1 }()
				return h.line.Write(b)
			}
		}, "Bytes", "changed the caller's buffer"},
		{"keeps the buffer", false, func(h *hooked, _ hang) {
			var kept []byte
			h.write = func(b []byte) (int, error) {
				_, err := h.line.Write(kept)
				kept = b
				return len(b), err
			}
		}, "Bytes", "byte 0 is"},
		{"miscounts a read", false, func(h *hooked, _ hang) {
			h.read = func(b []byte) (int, error) { return len(b) + 1, nil }
		}, "Bytes", "a Read into 1 bytes returned 2"},
		{"reads nothing for ever", false, func(h *hooked, _ hang) {
			h.read = func([]byte) (int, error) { return 0, nil }
		}, "Bytes", "no data or error"},
		{"never flushes", false, func(h *hooked, _ hang) { h.write = bufio.NewWriter(h.line).Write }, "PingPong", "still blocked"},
		{"has one lock", false, func(h *hooked, _ hang) {
			lock := make(chan struct{}, 1)
			locked := func(f func([]byte) (int, error)) func([]byte) (int, error) {
				return func(b []byte) (int, error) {
					lock <- struct{}{}
					defer func() { <-lock }()
					return f(b)
				}
			}
			h.read, h.write = locked(h.read), locked(h.write)
		}, "Duplex", "still blocked"},
		{"closes its neighbour", false, func(h *hooked, _ hang) {
			first = h.line
			h.close = func() error { return first.Close() }
		}, "Independent", "after another line was closed"},
		{"loses the tail", false, func(h *hooked, _ hang) {
			h.after(60<<10, func(b []byte) (int, error) { return len(b), nil })
		}, "WriteThenClose", "of 65536 bytes: EOF"},
		{"ignores Close", false, func(h *hooked, hang hang) {
			h.read = func([]byte) (int, error) { return hang() }
		}, "CloseFreesRead", "still blocked"},
		{"stays in Write", false, func(h *hooked, hang hang) {
			h.write = func([]byte) (int, error) { return hang() }
		}, "CloseFreesWrite", "still blocked"},
		{"hides write errors", true, func(h *hooked, _ hang) {
			h.write = func(b []byte) (int, error) {
				_, _ = h.line.Write(b)
				return len(b), nil
			}
		}, "CloseFreesWrite", "writes still succeed"},
		{"cuts datagrams", true, func(h *hooked, _ hang) {
			h.write = func(b []byte) (int, error) {
				_, err := h.line.Write(b[:min(len(b), 1399)])
				return len(b), err
			}
		}, "Boundaries", "a datagram of 1399 bytes arrived that was never written"},
		{"overstates its limit", true, func(h *hooked, _ hang) {
			h.write = func(b []byte) (int, error) {
				if len(b) > 1399 {
					return len(b), nil
				}
				return h.line.Write(b)
			}
		}, "Boundaries", "of trying: [1400]"},
		{"damages datagrams late", true, flipsBit(10_000), "SpeedTest", "corrupt upload"},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				open := opener(pipe)
				if c.datagrams {
					open = datagrams(small)
				}
				if c.rule == "Duplex" {
					open = bothEnds(t, c.fault)
				} else {
					open = broken(t, open, c.fault)
				}
				wantText(t, breaches(t, open, c.rule)[c.rule], c.want)
			})
		})
	}
}

// bothEnds gives each end of a pipe the fault.
func bothEnds(t *testing.T, f fault) opener {
	open := broken(t, pipe, f)
	return broken(t, func() (transport.Line, transport.Line, error) {
		client, server, err := open()
		return server, client, err
	}, f)
}

// shortBatches sends only the first datagram of a batch.
type shortBatches struct {
	transport.DatagramLine
	admits bool
}

func (l shortBatches) WriteBatch(batch [][]byte) (int, error) {
	_, err := l.Write(batch[0])
	if l.admits {
		return 1, err
	}
	return len(batch), err
}

func (l shortBatches) ReadBatch(buffers [][]byte, sizes []int) (_ int, err error) {
	sizes[0], err = l.Read(buffers[0])
	return 1, err
}

func TestConformFailsBrokenBatches(t *testing.T) {
	for admits, want := range map[bool]string{true: "returned 1 and no error", false: "no datagram of these sizes"} {
		synctest.Test(t, func(t *testing.T) {
			path := newPath(netsim.Link{})
			wantText(t, breaches(t, func() (transport.Line, transport.Line, error) {
				client, server := path.DatagramPipe()
				return shortBatches{client, admits}, server, nil
			}, "Batches")["Batches"], want)
		})
	}
}

func TestConformWantsDatagramsDeclaredAtBothEnds(t *testing.T) {
	_, err := rulesFor(func() (transport.Line, transport.Line, error) {
		client, server, err := pipe()
		return transport.AsDatagrams(client, 1200), server, err
	})
	wantText(t, fmt.Sprint(err), "declare datagrams at both")
}

// A real failure can only be watched from outside the process.
func TestABrokenRuleFailsTheCallersTestAtTheCallersLine(t *testing.T) {
	const marker = "LINETEST_BROKEN_LINE"
	if os.Getenv(marker) != "" {
		Conform(t, broken(t, pipe, flipsBit(10_000)))
		Proxy(t, func(*testing.T, string) transport.Dialer {
			return transport.DialerFunc(func(context.Context) (transport.Line, error) { return nil, io.ErrClosedPipe })
		}, ProxyOptions{})
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$/Bytes")
	child.Env = append(os.Environ(), marker+"=1")
	output, err := child.CombinedOutput()
	if err == nil {
		t.Error("a line that flips bits passed")
	}
	for _, says := range []string{"bytes must arrive intact", "the proxy broke a rule"} {
		if !regexp.MustCompile(`--- FAIL: .*/Bytes.*\n +conform_test.go:\d+: linetest: ` + says).Match(output) {
			t.Errorf("%q is not at this file's line in:\n%s", says, output)
		}
	}
}
