package waterwall

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/speedtest/speedtest/internal/udp"
	"github.com/speedtest/speedtest/transport"
)

// isolated reports whether the test has a network namespace of its own. If not,
// it runs the test in a process that has: a run dials from any thread.
func isolated(t *testing.T) bool {
	const variable = "SPEEDTEST_TEST_ISOLATED"
	if os.Getenv(variable) != "" {
		return true
	}
	var out strings.Builder
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$", "-test.timeout=1m", "-test.v")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), variable+"=1"), &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := cmd.Start(); err != nil {
		t.Skip("a network namespace needs root:", err)
	}
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
	t.Log(&out)
	return false
}

// fragments returns how many IPv4 and IPv6 fragments the namespace has made.
func fragments() (total int) {
	rows := strings.Split(string(must(os.ReadFile("/proc/net/snmp"))), "\n")
	for i, name := range strings.Fields(rows[0]) {
		if name == "FragCreates" {
			total = must(strconv.Atoi(strings.Fields(rows[1])[i]))
		}
	}
	snmp6, _ := os.ReadFile("/proc/net/snmp6") // IPv6 may be absent
	if match := regexp.MustCompile(`Ip6FragCreates\s+(\d+)`).FindSubmatch(snmp6); match != nil {
		total += must(strconv.Atoi(string(match[1])))
	}
	return total
}

func TestDefaultPayloadFitsThePathMTU(t *testing.T) {
	if !isolated(t) {
		return
	}
	builtin := func(addr net.Addr) Node {
		to := addr.(*net.UDPAddr)
		return newUDPConnector(settingsOf(t, fmt.Sprintf(`"address": %q, "port": %d`, to.IP, to.Port)))
	}
	custom := func(limit int) func(net.Addr) Node {
		return func(addr net.Addr) Node {
			return Connector{Dialer: transport.UDP(addr.String()), MaxDatagramSize: limit}
		}
	}
	explicit := strings.NewReplacer(`"mode"`, `"payload-size": 3800, "mode"`).Replace
	lo := must(netlink.LinkByName("lo"))
	for _, c := range []struct {
		name, host, text string
		connect          func(net.Addr) Node
		mtu, want        int
	}{
		{"IPv4", "127.0.0.1", barePair, builtin, 1500, 1424},
		{"IPv6", "::1", barePair, builtin, 1500, 1404},
		{"sealed IPv4", "127.0.0.1", sealedPair, builtin, 1500, 1391},
		{"sealed IPv6", "::1", sealedPair, builtin, 1500, 1371},
		{"small records", "127.0.0.1", sealedPairOf(`, "max-frame-size": 1000`), builtin, 1500, 952},
		{"custom", "127.0.0.1", barePair, custom(udp.MaxPayload), 1500, 1424},
		{"custom with a limit", "127.0.0.1", barePair, custom(1000), 1500, 952},
		{"jumbo", "127.0.0.1", barePair, builtin, 9000, 3800},
		{"explicit", "127.0.0.1", explicit(barePair), builtin, 1500, 3800},
		{"explicit and sealed", "127.0.0.1", explicit(sealedPair), builtin, 1500, 3800},
	} {
		t.Run(c.name, func(t *testing.T) {
			if err := errors.Join(netlink.LinkSetMTU(lo, c.mtu), netlink.LinkSetUp(lo)); err != nil {
				t.Fatal(err)
			}
			before := fragments()
			res := expectPayload(t, c.text, udpPair(t, c.host, c.connect), c.want)
			if made := fragments() - before; (made > 0) != (c.want > c.mtu) || (made > 0) != strings.Contains(fmt.Sprint(res.Findings), "over_mtu") {
				t.Errorf("the kernel made %d fragments, and the findings are %v", made, res.Findings)
			}
		})
	}
}
