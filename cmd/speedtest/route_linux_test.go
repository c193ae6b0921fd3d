package main

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/internal/lab/program"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/internal/testpeer"
)

// The servers listen on the loopback of a gateway's namespace, so a client in another
// can reach them only through a program on the gateway.
const (
	gatewayIP    = testbed.ServerIP
	hiddenServer = "127.0.0.1:9000"
	hiddenTLS    = "127.0.0.1:9001"
	hiddenWeb    = "127.0.0.1:9002"
	hiddenWebTLS = "127.0.0.1:9003"
	hiddenIRTT   = "127.0.0.1:2112"
	hiddenClosed = "127.0.0.1:9"
	testPassword = "s3cr3t-w0rd"
)

type gateway struct {
	t   *testing.T
	bed *testbed.Testbed
	dir string
}

// newTestbed is for a test that needs namespaces and some programs.
func newTestbed(t *testing.T, programs ...string) *testbed.Testbed {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("network namespaces and sshd need root")
	}
	for _, name := range programs {
		testpeer.Need(t, name)
	}
	bed, err := testbed.New(testbed.Config{Backend: testbed.Relay})
	if os.Getenv("CI") == "" && (errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EROFS)) {
		t.Skip(err)
	}
	check(t, err)
	t.Cleanup(bed.Close)
	return bed
}

// newGateway starts the servers, and moves the test's goroutine to the client's namespace.
func newGateway(t *testing.T, programs ...string) *gateway {
	bed := newTestbed(t, programs...)
	runtime.LockOSThread() // for good, so the thread ends with the test
	check(t, bed.Server.Enter())
	plain := start(t, words("serve --listen "+hiddenServer+" --ws "+hiddenWeb+" --irtt "+hiddenIRTT)...)
	secure := start(t, words("serve --tls --listen "+hiddenTLS+" --ws "+hiddenWebTLS)...)
	plain.await("Listening on")
	secure.await("Listening on")
	check(t, bed.Client.Enter())
	execute(t, "run", hiddenServer).expect(exitFailed, "refused")
	return &gateway{t, bed, t.TempDir()}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve runs a program where enter leads, and waits until it listens.
func (g *gateway) serve(port int, enter func() error, args ...string) {
	p, err := program.Start(g.t.Context(), program.Spec{Args: args, Log: filepath.Join(g.dir, "gateway"), Enter: enter})
	check(g.t, err)
	g.t.Cleanup(p.Stop)
	check(g.t, p.Await(func() bool { return g.bed.Server.Listening(port) || g.bed.Client.Listening(port) }))
}

var (
	streamRuns = []string{
		"run -n 100K -P 2 --bidir --verify --latency " + hiddenServer,
		"run -n 256 --rr " + hiddenServer,
		"run -n 128 --crr " + hiddenServer,
		"run -n 100K --tls --insecure " + hiddenTLS,
		"run -n 100K ws://" + hiddenWeb,
		"run -n 100K --insecure wss://" + hiddenWebTLS,
		"ping -c 2 -i 10ms --tcp " + hiddenServer,
	}
	datagramRuns = []string{
		"run -u -n 20K -P 2 --bidir --verify --latency " + hiddenServer,
		"run -u -n 640 --rr " + hiddenServer,
		"run -u -n 640 --crr localhost",
		"ping -c 5 -i 10ms localhost",
		"ping -c 5 -i 10ms --irtt " + hiddenIRTT,
	}
)

// carries runs each line through a route at once. Each must succeed, and name the route.
func (g *gateway) carries(lines []string, name string, route ...string) {
	g.t.Helper()
	var running []*process
	for _, line := range lines {
		running = append(running, start(g.t, words(line+" -J --connect-timeout 50", route...)...))
	}
	for _, p := range running {
		p.wait().expect(exitOK, `"(peer|route)": ?"[^"]*`+regexp.QuoteMeta(name)+`"`).lacks(testPassword)
	}
}

// exports runs one probe of a module.
func (g *gateway) exports(target, flags string) {
	g.t.Helper()
	_, address := startExporter(g.t, "--allow", target, "--module", "default=-n 1000 --connect-timeout 50 "+flags)
	conn, err := net.Dial("tcp", address) // an http.Client would dial from another thread
	check(g.t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET /probe?target=%s HTTP/1.0\r\n\r\n", target)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(g.t, err)
	defer answer.Body.Close()
	if body, _ := io.ReadAll(answer.Body); !strings.Contains(string(body), "probe_success 1") {
		g.t.Errorf("%s:\n%s", flags, body)
	}
}

func (g *gateway) fails(line, says string) {
	g.t.Helper()
	execute(g.t, words(line+" -J")...).expect(exitFailed, says).lacks(testPassword)
}

func TestRouteThroughMicrosocks(t *testing.T) {
	g := newGateway(t, "microsocks")
	g.serve(1080, g.bed.Server.Enter, "microsocks", "-i", gatewayIP, "-u", "me", "-P", testPassword)
	const name, right = "via socks5h://" + gatewayIP + ":1080", " --proxy socks5h://me:" + testPassword + "@" + gatewayIP
	g.carries(streamRuns, name, words(right)...)
	g.carries([]string{"run -n 128 --crr localhost"}, "via socks5://"+gatewayIP+":1080",
		"--proxy", "socks5://me@"+gatewayIP, "--proxy-password-file", tempFile(t, "password", testPassword+"\n"))
	fromVariable := command(t, "run", "-n1", hiddenServer, "--debug", "--proxy", "socks5://me@"+gatewayIP)
	fromVariable.Env = append(fromVariable.Env, proxyPasswordVariable+"="+testPassword)
	launch(t, fromVariable).wait().expect(exitOK).lacks(testPassword)
	g.exports(hiddenServer, right)
	g.exports(hiddenWebTLS, "wss://%h:%p/path --insecure"+right)

	g.fails("run "+hiddenServer+right+":1", "proxy .*:1 is unreachable")
	g.fails("run "+hiddenServer+" --proxy socks5://me:not-"+testPassword+"@"+gatewayIP, "password is wrong.*\n.*--proxy-password-file")
	g.fails("run "+hiddenServer+" --proxy socks5://"+gatewayIP, "names no user")
	g.fails("run "+hiddenClosed+right, "cannot reach the target: connection refused")
	g.fails("run -u "+hiddenServer+right, "does not carry UDP.*\n.*leave out -u")
	g.fails("ping "+hiddenServer+right, "does not carry UDP.*\n.*--tcp")
}

func TestRouteThroughDante(t *testing.T) {
	g := newGateway(t, "danted")
	g.serve(1080, g.bed.Server.Enter, "danted", "-p", filepath.Join(g.dir, "pid"), "-f", tempFile(t, "danted.conf", `
logoutput: stderr
internal: `+gatewayIP+` port = 1080
external: 127.0.0.1
clientmethod: none
socksmethod: none
client pass { from: 0/0 to: 0/0 }
socks block { from: 0/0 to: 0/0 port = 25 }
socks pass { from: 0/0 to: 0/0 }
`))
	for scheme, lines := range map[string][]string{"socks5": datagramRuns, "socks5h": {datagramRuns[3], streamRuns[1]}} {
		url := scheme + "://" + gatewayIP + ":1080"
		g.carries(lines, "via "+url, "--proxy", url)
	}
	g.exports(hiddenServer, "-u -l 100 --proxy socks5://"+gatewayIP)
	g.fails("run 127.0.0.1:25 --proxy socks5://"+gatewayIP, "refused: its rules do not allow")
}

func TestRouteThroughTinyproxy(t *testing.T) {
	g := newGateway(t, "tinyproxy")
	g.serve(8888, g.bed.Server.Enter, "tinyproxy", "-d", "-c", tempFile(t, "tinyproxy.conf", `
Port 8888
Listen `+gatewayIP+`
Timeout 600
MaxClients 100
BasicAuth me `+testPassword+`
ConnectPort 9
ConnectPort 9000
ConnectPort 9001
ConnectPort 9002
ConnectPort 9003
`))
	const proxy = gatewayIP + ":8888"
	const right = " --proxy http://me:" + testPassword + "@" + proxy
	g.carries(append(streamRuns, "ping -c 2 -i 10ms "+hiddenServer), "via http://"+proxy, words(right)...)
	g.fails("run "+hiddenServer+" --proxy http://me:not-"+testPassword+"@"+proxy, "password is wrong")
	g.fails("run "+hiddenServer+" --proxy http://"+proxy, "names no user")
	g.fails("run 127.0.0.1:25"+right, "refused: it answered 403")
	g.fails("run "+hiddenClosed+right, "cannot reach the target")
}

// startSSHD returns the start of a command that logs in to the gateway.
func (g *gateway) startSSHD(passphrase string) string {
	key, hostKey := filepath.Join(g.dir, "key"), filepath.Join(g.dir, "host")
	for path, phrase := range map[string]string{key: passphrase, hostKey: ""} {
		check(g.t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", phrase, "-f", path).Run())
	}
	// sshd needs /run/sshd, which it gets in a mount namespace of its own.
	enter := func() error {
		for _, step := range []func() error{
			g.bed.Server.Enter,
			func() error { return unix.Unshare(unix.CLONE_NEWNS) },
			func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
			func() error { return unix.Mount("tmpfs", "/run", "tmpfs", 0, "") },
		} {
			if err := step(); err != nil {
				return err
			}
		}
		return os.Mkdir("/run/sshd", 0o755)
	}
	g.serve(22, enter, testpeer.Need(g.t, "sshd"), "-D", "-e", "-f", tempFile(g.t, "sshd_config", fmt.Sprintf(`
ListenAddress %s
HostKey %s
AuthorizedKeysFile %s.pub
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
KexAlgorithms curve25519-sha256
MaxStartups 100
SetEnv HOME=%s GORACE=atexit_sleep_ms=0
`, gatewayIP, hostKey, key, g.dir)))
	return "ssh -F " + tempFile(g.t, "ssh_config", fmt.Sprintf(`
HostName %s
IdentityFile %s
IdentityAgent none
UserKnownHostsFile %s
`, gatewayIP, key, tempFile(g.t, "known_hosts", gatewayIP+" "+readText(g.t, hostKey+".pub"))))
}

func TestRouteThroughOpenSSH(t *testing.T) {
	g := newGateway(t, "sshd", "ssh", "ssh-keygen")
	ssh := g.startSSHD("")
	jump, stdio := ssh+" -W %h:%p jump", ssh+" jump "+binary+" serve --stdio"
	g.carries(streamRuns, "via exec ssh", "--exec", jump)
	g.carries([]string{"run -n 100K -P 2 --bidir --verify --latency", "run --rr -P 2 -n 640"}, "exec ssh", "--exec", stdio)
	g.exports(hiddenServer, "--exec '"+jump+"'")
	execute(t, "run", hiddenClosed, "--exec", jump).expect(exitFailed, "ssh failed: exit status 255; it said: .*Connection refused")

	g.serve(1081, g.bed.Client.Enter, words(ssh+" -N -D 127.0.0.1:1081 jump")...)
	g.fails("run --proxy socks5://127.0.0.1:1081 "+hiddenClosed, "cannot reach the target")
	g.fails("run --proxy socks5://127.0.0.1:1081 -u "+hiddenServer, "does not carry UDP")
}

func TestRouteThroughOpenSSHAsksOnTheTerminal(t *testing.T) {
	g := newGateway(t, "sshd", "ssh", "ssh-keygen")
	cmd := command(t, "run", hiddenServer, "-P2", "-t60", "-b1M", "--json-lines", "--connect-timeout=50", "--exec", g.startSSHD(testPassword)+" -W %h:%p jump")
	keyboard, terminal := openTerminal(t)
	cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p := launch(t, cmd)
	var screen lockedBuffer
	go io.Copy(&screen, keyboard) //nolint:errcheck // it ends with the terminal
	for line := range 2 {
		eventually(t, func() (string, bool) {
			return screen.String() + p.stderr.String(), strings.Count(screen.String(), "Enter passphrase") > line
		})
		fmt.Fprintln(keyboard, testPassword)
	}
	// Ctrl-C reaches the client again, and not ssh.
	p.await(`"interval"`)
	fmt.Fprint(keyboard, "\x03")
	p.wait().expect(exitFailed, "speedtest: interrupted").lacks("ssh failed")
	if strings.Contains(screen.String(), testPassword) {
		t.Errorf("the terminal showed the passphrase:\n%s", &screen)
	}
}

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	check(t, err)
	keyboard = os.NewFile(uintptr(fd), "keyboard")
	t.Cleanup(func() { keyboard.Close() })
	check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	check(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { terminal.Close() })
	return keyboard, terminal
}

func TestExecLeavesNoProcess(t *testing.T) {
	t.Parallel()
	// The grandchild ignores all that it can, and so does the child once it has served.
	const stubborn = `sh -c 'trap "" HUP INT TERM; sleep 600 & "$0" serve --stdio; sleep 600' `
	mark := "EXEC_TEST=" + rand.Text()
	running := map[syscall.Signal]*process{}
	for signal, length := range map[syscall.Signal]string{0: "-n1", syscall.SIGINT: "-t60", syscall.SIGKILL: "-t60"} {
		cmd := command(t, "run", length, "-b1M", "--json-lines", "--exec", stubborn+binary)
		cmd.Env = append(cmd.Env, fmt.Sprint(mark, int(signal)))
		running[signal] = launch(t, cmd)
	}
	for signal, p := range running {
		if p.await(`"start"`); signal != 0 {
			p.signal(signal)
		}
	}
	// A client that is not killed has waited for its children. Theirs may still be dying.
	for signal, code := range map[syscall.Signal]int{0: exitOK, syscall.SIGINT: exitFailed} {
		running[signal].wait().expect(code)
		for _, dir := range marked(fmt.Sprint(mark, int(signal))) {
			if name, _ := os.ReadFile(dir + "/comm"); string(name) == "sh\n" {
				t.Errorf("after signal %d, a shell outlived the client", signal)
			}
		}
	}
	eventually(t, func() (string, bool) { return fmt.Sprint(marked(mark)), marked(mark) == nil })
}
