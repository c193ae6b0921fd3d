package linetest

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/testpeer"
	"github.com/speedtest/speedtest/transport"
)

var runPrograms = flag.Bool("programs", false, "run TestPrograms, which needs Debian's proxies")

// A program is a real proxy. In its command and config, PORT is where it listens,
// TARGET where it forwards to, and DIR a folder with the config in DIR/config.
type program struct {
	name, command, config string
	udp                   bool
	// prepare runs first, and returns the value of EXTRA.
	prepare func(tb testing.TB, dir string) string
	// handshake asks the proxy for a target.
	handshake func(conn io.ReadWriter, target netip.AddrPort) error
	// breaks names the rules that it fails.
	breaks string
}

const (
	haproxyConfig = "defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\nlisten relay\n bind 127.0.0.1:PORT\n server target TARGET\n"
	nginxCommand  = "nginx -e stderr -c DIR/config"
	nginxConfig   = "load_module /usr/lib/nginx/modules/ngx_stream_module.so; daemon off; pid DIR/pid; events {} stream { server { proxy_pass TARGET; listen 127.0.0.1:PORT %s; } }"
)

// These are the rows of the table in docs/linetest.md.
var programs = []program{
	{name: "haproxy", command: "haproxy -db -f DIR/config", config: haproxyConfig},
	{name: "nginx", command: nginxCommand, config: fmt.Sprintf(nginxConfig, ""), breaks: "HalfClose"},
	{name: "nginx half-close", command: nginxCommand, config: fmt.Sprintf(nginxConfig, "; proxy_half_close on")},
	{name: "socat", command: "socat TCP4-LISTEN:PORT,bind=127.0.0.1,fork TCP4:TARGET", breaks: "SmallWrites"},
	{name: "socat nodelay", command: "socat TCP4-LISTEN:PORT,bind=127.0.0.1,fork,nodelay TCP4:TARGET,nodelay"},
	{name: "microsocks", command: "microsocks -i 127.0.0.1 -p PORT", handshake: socksConnect, breaks: "HalfClose SmallWrites"},
	{name: "tinyproxy", command: "tinyproxy -d -c DIR/config", handshake: httpConnect, breaks: "HalfClose SmallWrites",
		config: "Listen 127.0.0.1\nPort PORT\nTimeout 600\nMaxClients 100\nLogLevel Error\n"},
	{name: "ssh", prepare: startSSHD, command: "ssh -F DIR/config -N -L 127.0.0.1:PORT:TARGET 127.0.0.1", breaks: "SmallWrites",
		config: "Port EXTRA\nIdentityFile DIR/key\nIdentityAgent none\nBatchMode yes\nUserKnownHostsFile DIR/hosts\nStrictHostKeyChecking accept-new\n"},
	{name: "nginx UDP", udp: true, command: nginxCommand, config: fmt.Sprintf(nginxConfig, "udp")},
	{name: "socat UDP", udp: true, command: "socat UDP4-LISTEN:PORT,bind=127.0.0.1,fork,reuseaddr UDP4:TARGET"},
	{name: "socat RECVFROM", udp: true, command: "socat UDP4-RECVFROM:PORT,bind=127.0.0.1,fork UDP4-SENDTO:TARGET", breaks: "Idle"},
}

func TestPrograms(t *testing.T) {
	if !*runPrograms {
		t.Skip("run with -programs")
	}
	for _, p := range programs {
		rules := proxyRules
		if p.udp {
			rules = datagramProxyRules
		}
		for _, rule := range rules {
			t.Run(p.name+"/"+rule.name, func(t *testing.T) {
				v := verdictOf(t, rule.name, p.start)
				t.Log(v.failure, v.logged)
				if want := slices.Contains(strings.Fields(p.breaks), rule.name); want != (v.failure != "") {
					t.Errorf("the rule is broken: %v, want %v", !want, want)
				} else if v.skipped != "" {
					t.Skip(v.skipped)
				}
			})
		}
	}
}

func (p program) start(tb testing.TB, target string) transport.Dialer {
	addr := "127.0.0.1:" + p.launch(tb, tb.TempDir(), target)
	if p.udp {
		return transport.UDP(addr)
	}
	return transport.DialerFunc(func(ctx context.Context) (transport.Line, error) {
		line, err := transport.TCP(addr).Dial(ctx)
		if err == nil && p.handshake != nil {
			if err = p.handshake(line, netip.MustParseAddrPort(target)); err != nil {
				line.Close()
			}
		}
		return line, err
	})
}

// launch runs the program until the test ends, and returns its port once it listens.
func (p program) launch(tb testing.TB, dir, target string) string {
	var extra string
	if p.prepare != nil {
		extra = p.prepare(tb, dir)
	}
	port := testpeer.Port(tb)
	fill := strings.NewReplacer("PORT", fmt.Sprint(port), "TARGET", target, "DIR", dir, "EXTRA", extra).Replace
	if err := os.WriteFile(filepath.Join(dir, "config"), []byte(fill(p.config)), 0o600); err != nil {
		tb.Fatal(err)
	}
	args := strings.Fields(fill(p.command))
	cmd := exec.Command(args[0], args[1:]...)
	var output bytes.Buffer
	cmd.Stderr, cmd.SysProcAttr, cmd.WaitDelay = &output, &syscall.SysProcAttr{Setpgid: true}, time.Second
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		if _ = cmd.Wait(); tb.Failed() {
			tb.Logf("%s said: %.1000s", args[0], &output)
		}
	})

	// A probe would take a place in the proxy, so this asks the kernel.
	table := "/proc/net/tcp"
	if p.udp {
		table = "/proc/net/udp"
	}
	for range defaultPatience / tick {
		if sockets, _ := os.ReadFile(table); bytes.Contains(sockets, fmt.Appendf(nil, ":%04X 00000000:0000", port)) {
			return fmt.Sprint(port)
		}
		time.Sleep(tick)
	}
	tb.Fatalf("%s is not listening", args[0])
	return ""
}

// startSSHD returns the port of a server that admits only DIR/key, which it makes.
// As root, sshd needs the folder /run/sshd.
func startSSHD(tb testing.TB, dir string) string {
	if out, err := exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, "key")).CombinedOutput(); err != nil {
		tb.Fatalf("ssh-keygen: %v: %s", err, out)
	}
	return program{
		command: "/usr/sbin/sshd -D -e -f DIR/config -h " + dir + "/key",
		config:  "ListenAddress 127.0.0.1:PORT\nAuthenticationMethods publickey\nStrictModes no\nPidFile none\nAuthorizedKeysFile " + dir + "/key.pub\n",
	}.launch(tb, tb.TempDir(), "")
}

// socksConnect follows RFC 1928.
func socksConnect(conn io.ReadWriter, target netip.AddrPort) error {
	request := binary.BigEndian.AppendUint16(append([]byte{5, 1, 0, 1}, target.Addr().AsSlice()...), target.Port())
	for _, turn := range [][2][]byte{{{5, 1, 0}, make([]byte, 2)}, {request, make([]byte, 10)}} {
		_, _ = conn.Write(turn[0]) // the Read fails too
		if _, err := io.ReadFull(conn, turn[1]); err != nil {
			return err
		}
		if code := turn[1][1]; code != 0 {
			return fmt.Errorf("SOCKS reply %d", code)
		}
	}
	return nil
}

// httpConnect reads a byte at a time, so as to leave what the target sends.
func httpConnect(conn io.ReadWriter, target netip.AddrPort) error {
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
	var head strings.Builder
	for !strings.HasSuffix(head.String(), "\r\n\r\n") {
		if _, err := io.CopyN(&head, conn, 1); err != nil {
			return err
		}
	}
	if status, _, _ := strings.Cut(head.String(), "\r\n"); !strings.Contains(status, " 200 ") {
		return fmt.Errorf("CONNECT: %s", status)
	}
	return nil
}
