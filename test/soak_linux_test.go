package test

import (
	"context"
	"flag"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
)

var soak = flag.Duration("soak", 0, "how long TestSoak runs clients for")

func buildCommand(t *testing.T) (path string) {
	path = filepath.Join(t.TempDir(), "speedtest")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", path, "../cmd/speedtest").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return path
}

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("it runs only when asked, as with -soak 10m -timeout 15m")
	}
	command := buildCommand(t)
	server := &speedtest.Server{Trusted: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}
	addr := serveLoopback(t, server)
	time.Sleep(100 * ms) // for the server's own goroutines
	files, goroutines, memory := openFiles(), runtime.NumGoroutine(), liveMemory()

	var clients sync.WaitGroup
	var finished, killed atomic.Int64
	end := time.Now().Add(*soak)
	for worker := range uint64(6) {
		clients.Go(func() {
			for random := rand.New(rand.NewPCG(worker, 0)); time.Now().Before(end); {
				args := "run " + addr + " -t 1 " + pick(random, "", "-R", "--bidir") + " " + pick(random, "", "--verify") + " " + pick(random,
					"-b 50M", "-n 20M -P 3", "-b 1M -P 40", "-b 100M -l 4M", "-u", "-u -P 8 -b 2M -l 300", "--plain -b 20M", "--plain -u", "--latency -b 10M", "-u --latency")
				life, kill := time.Minute, random.IntN(3) == 0
				if kill {
					life = time.Duration(1+random.IntN(1200)) * ms
				}
				ctx, cancel := context.WithTimeout(t.Context(), life)
				out, err := exec.CommandContext(ctx, command, strings.Fields(args)...).CombinedOutput()
				switch {
				case err == nil:
					finished.Add(1)
				case kill && ctx.Err() != nil:
					killed.Add(1)
				default:
					t.Errorf("%s: %v\n%s", args, err, out)
				}
				cancel()
			}
		})
	}
	clients.Wait()
	settle(t, files, goroutines, time.Minute)
	grown := int64(liveMemory()-memory) >> 10
	t.Logf("%d clients finished and %d were killed; the server has %+v, and holds %d KiB more than at first", finished.Load(), killed.Load(), server.Stats(), grown)
	if grown > 2048 {
		t.Error("memory did not return")
	}
}
