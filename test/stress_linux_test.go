package test

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/quic"
)

var (
	stress       = flag.Bool("stress", false, "run TestStress")
	stressCgroup = flag.String("stress-cgroup", "", "the directory of a cgroup to put TestStress's servers in")
)

// statedMemory is the total in docs/limits.md.
const statedMemory = 800 << 20

// A siege is some of the worst clients that the default limits admit, all at once. Each has
// an address of its own.
type siege struct {
	name    string
	clients []string
	// stopped has the clients stop reading and acknowledging, once their tests are running.
	stopped bool
	// outstays keeps them so until the server has given up on them.
	outstays bool
	// idle connections say nothing.
	idle int
	// harmless is set if the clients send so little that a bystander must not notice them.
	harmless bool
}

func sieges(kind string) []siege {
	times := func(n int, args string) []string { return slices.Repeat([]string{args}, n) }
	all := []siege{
		{name: "reports", harmless: true, clients: []string{"run -P 1000 -b 1k -i 1ms", "run -P 10 -b 1k -i 1ms", "run -P 1000 -b 1k", "ping -q -i 1us"}},
	}
	if kind == "quic datagrams" { // each line is a connection, and one address may have about 260
		all = append(all,
			siege{name: "connections", clients: append(times(1, "run -P 250 --bidir --verify -b 200k"), "run -P 40 -R -b 0")},
			siege{name: "stopped connections", stopped: true, clients: times(2, "run -P 120 -R -b 1M")},
		)
	}
	if kind == "udp" || kind == "quic datagrams" {
		return append(all,
			siege{name: "lines", clients: times(4, "run -P 1000 --bidir --verify -b 200k")},
			siege{name: "exchanges", clients: append(times(2, "run --rr -P 500 --per-second 1000 --reply 1100"), times(2, "run --crr -P 200")...)},
			siege{name: "floods", clients: append(times(2, "run -P 16 --bidir -b 0"), "run -P 1000 -R -b 1M -l 64000")},
			siege{name: "stopped downloads", stopped: true, clients: times(4, "run -P 500 -R -b 1M")},
		)
	}
	return append(all,
		siege{name: "lines", idle: 2000, clients: times(4, "run -P 1000 --bidir --verify")},
		siege{name: "exchanges", clients: append(times(2, "run --rr -P 700 --verify -l 1M"), times(2, "run --crr -P 500 --reply 1M")...)},
		siege{name: "stopped exchanges", stopped: true, outstays: true, clients: times(3, "run --rr -P 700 --per-second 20 --reply 16M")},
		siege{name: "large frames", clients: append(times(2, "run -P 200 --bidir --verify --zeros -l 16M"), times(8, "run -P 16 --bidir --verify")...)},
		siege{name: "stopped downloads", stopped: true, clients: append(times(2, "run -P 1000 -R -l 1M"), times(12, "run -P 16 -R")...)},
		siege{name: "abandoned downloads", stopped: true, outstays: true, clients: times(2, "run -P 16 -R")},
	)
}

func TestStress(t *testing.T) {
	if !*stress {
		t.Skip("it runs only when asked, as with -stress -timeout 30m")
	}
	command := buildCommand(t)
	insecure := &tls.Config{InsecureSkipVerify: true}
	for _, c := range []struct {
		kind, server, client string
		dial                 func(addr string) transport.Dialer
	}{
		{"tcp", "", "", transport.TCP},
		{"udp", "", "-u", transport.UDP},
		{"tls", "--tls", "--tls --insecure", func(addr string) transport.Dialer { return transport.TLS(transport.TCP(addr), insecure) }},
		{"quic", "--quic", "--quic --insecure", func(addr string) transport.Dialer { return quic.Dialer(addr, quic.Streams, insecure) }},
		{"quic datagrams", "--quic", "--quic --insecure -u", func(addr string) transport.Dialer { return quic.Dialer(addr, quic.Datagrams, insecure) }},
	} {
		t.Run(c.kind, func(t *testing.T) {
			server := startStalled(t, command, c.server)
			before := server.usage()
			for _, s := range sieges(c.kind) {
				t.Run(s.name, func(t *testing.T) {
					stop := server.besiege(t, s, command, c.client)
					peak := server.watchMemory()
					checkBystander(t, c.dial(server.addr), s.harmless)
					t.Logf("%v lines ran, in at most %d MiB", server.metric("speedtest_server_active_lines"), peak()>>20)
					if s.outstays {
						server.awaitIdle(t)
						if now := server.usage(); now.ClosedSockets > 0 {
							t.Errorf("the server is idle, and has left %+v", now)
						}
					}
					if stop(); peak() > statedMemory {
						t.Errorf("the server took %d MiB", peak()>>20)
					}
					server.awaitIdle(t)
				})
			}
			after := server.usage()
			for end := time.Now().Add(2 * time.Minute); !after.near(before) && time.Now().Before(end); after = server.usage() {
				time.Sleep(time.Second)
			}
			if t.Logf("before %+v, after %+v", before, after); !after.near(before) {
				t.Error("the server is not back where it began")
			}
			// The defaults admit one test of 1,000 streams.
			if c.kind != "quic datagrams" {
				succeed(t, speedtest.Config{Streams: 1000, Direction: speedtest.Bidirectional, Verify: true, Rate: 10_000, Duration: time.Second}, c.dial(server.addr))
			}
		})
	}
}

func checkBystander(t *testing.T, dialer transport.Dialer, harmless bool) {
	const rate = 5 * mbit
	res, err := attempt(t.Context(), t, speedtest.Config{Direction: speedtest.Bidirectional, Rate: rate, Duration: 5 * time.Second}, dialer)
	worst := min(res.Upload.Rate, res.Download.Rate)
	var codes []string
	for _, f := range res.Findings {
		codes = append(codes, f.Code)
	}
	told := errors.Is(err, speedtest.ErrBusy) || slices.ContainsFunc(codes, func(code string) bool {
		return code == speedtest.FindingOtherTests || code == speedtest.FindingCPUBound || code == speedtest.FindingLocalDrops
	})
	if t.Logf("a bystander got %v, with %v and the error %v", worst, codes, err); worst < 0.95*rate && (harmless || !told) {
		t.Error("that is over 5% short")
	}
}

// A stalledServer is the command, with a log that nobody reads.
type stalledServer struct {
	pid           int
	addr, metrics string
}

func startStalled(t *testing.T, command, flags string) *stalledServer {
	log, toLog, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), command, strings.Fields("serve --listen 127.0.0.1:0 --metrics 127.0.0.1:0 -i 1 "+flags)...)
	cmd.Stdout, cmd.Stderr = toLog, toLog
	must(0, cmd.Start())
	t.Cleanup(func() { _, _, _ = cmd.Wait(), log.Close(), toLog.Close() })
	s := &stalledServer{pid: cmd.Process.Pid}
	if *stressCgroup != "" {
		must(0, os.WriteFile(filepath.Join(*stressCgroup, "cgroup.procs"), fmt.Append(nil, s.pid), 0))
	}
	for lines := bufio.NewScanner(log); (s.addr == "" || s.metrics == "") && lines.Scan(); {
		if addr := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(lines.Text()); strings.Contains(lines.Text(), "/metrics") {
			s.metrics = "http://" + addr + "/metrics"
		} else {
			s.addr = cmp.Or(s.addr, addr)
		}
	}
	must(toLog.Write(make([]byte, 32<<10))) // which leaves the pipe room for few lines
	return s
}

// besiege returns once the clients have had time to begin.
func (s *stalledServer) besiege(t *testing.T, g siege, command, flags string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var pids []int
	for i, args := range g.clients {
		if strings.HasPrefix(args, "ping") && !strings.Contains(flags, "-u") {
			args += " --tcp"
		}
		cmd := exec.CommandContext(ctx, "nice", append([]string{command}, strings.Fields(fmt.Sprintf("%s %s %s -t 60 -B 127.0.1.%d", args, flags, s.addr, i+1))...)...)
		must(0, cmd.Start())
		pids = append(pids, cmd.Process.Pid)
		running.Go(func() { _ = cmd.Wait() }) // some are refused, and the rest are killed
		time.Sleep(4 * time.Second / time.Duration(len(g.clients)))
	}
	for range g.idle {
		if conn, err := net.DialTimeout("tcp", s.addr, time.Second); err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		}
	}
	for _, pid := range pids {
		if g.stopped {
			_ = syscall.Kill(pid, syscall.SIGSTOP) // it may have been refused
		}
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (s *stalledServer) metric(name string) float64 {
	response := must(http.Get(s.metrics)) //nolint:noctx,bodyclose // the test's own timeout bounds it, and must hides the close
	defer response.Body.Close()
	found := regexp.MustCompile(`(?m)^` + name + ` (.*)$`).FindSubmatch(must(io.ReadAll(response.Body)))
	return must(strconv.ParseFloat(string(found[1]), 64))
}

func (s *stalledServer) awaitIdle(t *testing.T) {
	for end := time.Now().Add(2 * time.Minute); s.metric("speedtest_server_active_lines") > 0; time.Sleep(500 * ms) {
		if time.Now().After(end) {
			t.Fatal("its places were not freed")
		}
	}
	time.Sleep(2 * time.Second)
}

type usage struct{ Files, Goroutines, ResidentMiB, ClosedSockets int }

func (u usage) near(before usage) bool {
	return u.Files <= before.Files+2 && u.Goroutines <= before.Goroutines+2 && u.ResidentMiB <= before.ResidentMiB+48 && u.ClosedSockets == 0
}

func (s *stalledServer) usage() usage {
	goroutines := s.metric("go_goroutines")
	closed, _ := closedSockets(s.addr)
	return usage{len(must(os.ReadDir(fmt.Sprint("/proc/", s.pid, "/fd")))), int(goroutines), s.status("VmRSS") >> 20, closed}
}

// status returns one of the process's sizes, in bytes.
func (s *stalledServer) status(name string) int {
	found := regexp.MustCompile(name + `:\s+(\d+) kB`).FindSubmatch(must(os.ReadFile(fmt.Sprint("/proc/", s.pid, "/status"))))
	return must(strconv.Atoi(string(found[1]))) << 10
}

// watchMemory returns a function that stops the watch. That gives the most that the process
// has held, plus the most that its sockets were seen to.
func (s *stalledServer) watchMemory() (peak func() int) {
	ctx, cancel := context.WithCancel(context.Background())
	sockets := make(chan int)
	go func() {
		most := 0
		for ; ctx.Err() == nil; time.Sleep(200 * ms) {
			most = max(most, s.socketMemory())
		}
		sockets <- most
	}()
	return sync.OnceValue(func() int {
		cancel()
		peak := <-sockets + s.status("VmHWM")
		must(0, os.WriteFile(fmt.Sprint("/proc/", s.pid, "/clear_refs"), []byte("5"), 0)) // the next peak starts afresh
		return peak
	})
}

// socketMemory asks each of the server's sockets, through a copy of its descriptor, and adds
// those that it has closed.
func (s *stalledServer) socketMemory() (bytes int) {
	process := must(unix.PidfdOpen(s.pid, 0))
	defer unix.Close(process)
	for _, entry := range must(os.ReadDir(fmt.Sprint("/proc/", s.pid, "/fd"))) {
		fd, err := unix.PidfdGetfd(process, must(strconv.Atoi(entry.Name())), 0)
		if errors.Is(err, unix.EBADF) {
			continue // it has been closed since
		}
		var info [unix.SK_MEMINFO_VARS]uint32
		size := uint32(unsafe.Sizeof(info))
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(must(fd, err)), unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		bytes += int(info[unix.SK_MEMINFO_RMEM_ALLOC] + info[unix.SK_MEMINFO_WMEM_QUEUED]) // 0 for what is no socket
		_ = unix.Close(fd)
	}
	_, closed := closedSockets(s.addr)
	return bytes + closed
}
