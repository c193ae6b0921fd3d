package eyeballs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestResolve(t *testing.T) {
	for given, want := range map[string]string{
		"udp 192.0.2.1:9":          "[192.0.2.1:9]",
		"udp [::ffff:192.0.2.1]:9": "[192.0.2.1:9]",
		"udp6 [fe80::1%eth0]:9":    "[[fe80::1%eth0]:9]",
		"udp :9":                   "[127.0.0.1:9]",
		"udp6 :9":                  "[[::1]:9]",
		"udp 0.0.0.0:9":            "[127.0.0.1:9]",
		"udp [::]:9":               "[[::1]:9 127.0.0.1:9]",
		"udp4 [::]:9":              "[127.0.0.1:9]",
		"udp4 localhost:9":         "[127.0.0.1:9]",
		"udp6 192.0.2.1:9":         "no suitable address",
		"udp 192.0.2.1":            "missing port",
		"udp 192.0.2.1:65536":      "invalid port",
	} {
		network, address, _ := strings.Cut(given, " ")
		if got := fmt.Sprint(Resolve(t.Context(), network, address)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}

func TestFamiliesAlternate(t *testing.T) {
	var addrs []netip.AddrPort
	for s := range strings.FieldsSeq("[::1]:1 [::2]:1 [::3]:1 [::4]:1 0.0.0.1:1 0.0.0.2:1") {
		addrs = append(addrs, netip.MustParseAddrPort(s))
	}
	if got := fmt.Sprint(interleave(addrs)); got != "[[::1]:1 0.0.0.1:1 [::2]:1 0.0.0.2:1 [::3]:1 [::4]:1]" {
		t.Error(got)
	}
}

func TestRace(t *testing.T) {
	const ms, limit = time.Millisecond, 500 * time.Millisecond
	type attempt struct {
		takes time.Duration
		err   error
		deaf  bool // to its context
	}
	silent, noRoute := attempt{takes: time.Hour}, attempt{err: fmt.Errorf("send: %w", syscall.ENETUNREACH)}
	for name, c := range map[string]struct {
		attempts     []attempt
		winner, made int
		err          error
		took         time.Duration
		discarded    []int
	}{
		"alone":          {attempts: []attempt{{takes: ms}}, made: 1, took: ms},
		"first answers":  {attempts: []attempt{{takes: 299 * ms}, {}}, made: 1, took: 299 * ms},
		"first silent":   {attempts: []attempt{silent, {takes: ms}, {}}, winner: 1, made: 2, took: 301 * ms},
		"first refuses":  {attempts: []attempt{{takes: ms, err: io.EOF}, {takes: ms}}, winner: 1, made: 2, took: 2 * ms},
		"first is slow":  {attempts: []attempt{{takes: 400 * ms}, silent}, made: 2, took: 400 * ms},
		"late success":   {attempts: []attempt{{takes: 400 * ms, deaf: true}, {}}, winner: 1, made: 2, took: 400 * ms, discarded: []int{0}},
		"first error":    {attempts: []attempt{{takes: 400 * ms, err: io.EOF}, {err: io.ErrNoProgress}}, made: 2, err: io.EOF, took: 400 * ms},
		"telling error":  {attempts: []attempt{noRoute, {err: io.EOF}}, made: 2, err: io.EOF},
		"no route":       {attempts: []attempt{noRoute, {err: syscall.EAFNOSUPPORT}}, made: 2, err: syscall.ENETUNREACH},
		"context ending": {attempts: []attempt{silent, silent, {}}, made: 2, err: context.DeadlineExceeded, took: limit},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			var made atomic.Int64
			var discarded []int
			start := time.Now()
			winner, err := Race(ctx, len(c.attempts), func(ctx context.Context, i int) (int, error) {
				made.Add(1)
				a := c.attempts[i]
				if a.deaf {
					ctx = context.WithoutCancel(ctx)
				}
				select {
				case <-time.After(a.takes):
					return i, a.err
				case <-ctx.Done():
					return 0, ctx.Err()
				}
			}, func(i int) { discarded = append(discarded, i) })
			took := time.Since(start)
			if winner != c.winner || !errors.Is(err, c.err) || int(made.Load()) != c.made || took != c.took || !slices.Equal(discarded, c.discarded) {
				t.Errorf("%s: got %d, %v after %v and %d attempts, and discarded %v", name, winner, err, took, made.Load(), discarded)
			}
		})
	}
}
