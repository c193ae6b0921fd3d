package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/internal/testpeer"
)

var meshTime = flag.Duration("mesh", 0, "how long to run the shipped mesh on a real Prometheus; 12m gives enough overlaps")

// A mesh is five hosts at two sites. Each has a link to its site's router, and the routers
// share one uplink. Hosts 1 and 3 reach each other by a link of their own.
//
//	1, 2 ── west ══ east ── 3, 4, 5
type mesh struct {
	t      *testing.T
	prefix string
}

const (
	meshHosts = 5
	meshLink  = "rate 10mbit burst 8k latency 20ms"
)

func meshIP(host int) string { return fmt.Sprintf("10.88.%d.2", host) }

func meshSite(ip string) string {
	if ip <= meshIP(2) {
		return "west"
	}
	return "east"
}

func (m mesh) command(node string, args ...string) *exec.Cmd {
	return exec.Command("ip", append([]string{"netns", "exec", m.prefix + node}, args...)...)
}

func (m mesh) output(cmd *exec.Cmd) string {
	m.t.Helper()
	return launch(m.t, cmd).wait().expect(0).stdout
}

func (m mesh) do(node, format string, args ...any) {
	m.t.Helper()
	m.output(m.command(node, words(fmt.Sprintf(format, args...))...))
}

// join links two nodes, of which the first gets the address .1 in the subnet and the
// second .2. Each device is named after the node that it leads to.
func (m mesh) join(a, b string, subnet int) {
	m.do(a, "ip link add to-%s type veth peer to-%s netns %s", b, a, m.prefix+b)
	for i, end := range [][2]string{{a, b}, {b, a}} {
		m.do(end[0], "ip address add 10.88.%d.%d/24 dev to-%s", subnet, i+1, end[1])
		m.do(end[0], "ip link set to-%s gso_max_segs 1 up", end[1])
	}
	m.shape(a, b, meshLink)
}

func (m mesh) shape(a, b, tbf string) {
	m.do(a, "tc qdisc replace dev to-%s root tbf %s", b, tbf)
	m.do(b, "tc qdisc replace dev to-%s root tbf %s", a, tbf)
}

func newMesh(t *testing.T, name string) mesh {
	m := mesh{t, fmt.Sprintf("mesh%d-%s-", os.Getpid(), name)}
	for _, node := range words("west east 1 2 3 4 5") {
		m.output(exec.Command("ip", "netns", "add", m.prefix+node))
		t.Cleanup(func() { _ = exec.Command("ip", "netns", "delete", m.prefix+node).Run() })
		m.do(node, "ip link set lo up")
		m.do(node, "sysctl -w net.ipv4.ip_forward=1")
	}
	m.join("west", "east", 100)
	m.do("west", "ip route add default via 10.88.100.2")
	m.do("east", "ip route add default via 10.88.100.1")
	for host := 1; host <= meshHosts; host++ {
		node := strconv.Itoa(host)
		m.join(meshSite(meshIP(host)), node, host)
		m.do(node, "ip route add default via 10.88.%d.1", host)
		serve := "serve"
		if host == meshHosts {
			serve += " --max-tests 1" // the others let tests overlap
		}
		launch(t, m.command(node, append([]string{binary}, words(serve)...)...)).await("Listening on")
		// CUBIC fills queues, so that overlaps cost the pings packets too.
		launch(t, m.command(node, binary, "exporter", "--listen", meshIP(host)+":9516", "--allow", "10.88.0.0/16",
			"--module", "default=-t 2 -C cubic", "--module", "ping=ping -t 300ms -i 5ms -l 600 --connect-timeout 1")).await("Listening on")
	}
	m.join("1", "3", 101)
	m.do("1", "ip route add %s via 10.88.101.2 src %s", meshIP(3), meshIP(1))
	m.do("3", "ip route add %s via 10.88.101.1 src %s", meshIP(1), meshIP(3))
	return m
}

// watch starts Prometheus with the shipped files, changed only in their addresses and their
// pace. Rate tests come 30 times as often and last 2 s in place of 5, so the links are
// twelve times as busy. Pings come five times as often.
func (m mesh) watch() {
	changes := []string{"evaluation_interval: 1m", "evaluation_interval: 2s",
		"15m", "30s", "timeout: 10m", "timeout: 20s", "[90m]", "[180s]", "for: 20m", "for: 40s", "for: 30m", "for: 60s",
		"interval: 30s", "interval: 6s", "timeout: 20s", "timeout: 6s", "[10m]", "[120s]", "[3m]", "[36s]", "for: 5m", "for: 60s"}
	for host := 1; host <= meshHosts; host++ {
		changes = append(changes, fmt.Sprintf("edge%d.example.net", host), meshIP(host))
	}
	dir := m.t.TempDir()
	for _, name := range []string{"prometheus.yml", "rules.yml"} {
		shipped, err := os.ReadFile(filepath.Join("../../exporter/mesh", name))
		check(m.t, err)
		check(m.t, os.WriteFile(filepath.Join(dir, name), []byte(strings.NewReplacer(changes...).Replace(string(shipped))), 0o600))
	}
	launch(m.t, m.command("east", "prometheus", "--config.file", filepath.Join(dir, "prometheus.yml"),
		"--storage.tsdb.path", dir, "--web.listen-address", "127.0.0.1:9090")).await("ready to receive")
}

type meshSample struct {
	labels    map[string]string
	at, value float64
}

func (s meshSample) path() string { return s.labels["source"] + " to " + s.labels["target"] }

func (s meshSample) onOwnLink() bool {
	return s.path() == meshIP(1)+" to "+meshIP(3) || s.path() == meshIP(3)+" to "+meshIP(1)
}

// history returns every sample of the series that match.
func (m mesh) history(selector string) (samples []meshSample) {
	var series []struct {
		Metric map[string]string
		Values [][2]json.Number
	}
	answer := m.output(m.command("east", "promtool", "query", "instant", "-o", "json", "http://127.0.0.1:9090", selector+"[1d]"))
	check(m.t, json.Unmarshal([]byte(answer), &series))
	for _, s := range series {
		for _, pair := range s.Values {
			at, _ := pair[0].Float64()
			value, _ := pair[1].Float64()
			samples = append(samples, meshSample{s.Metric, at, value})
		}
	}
	return samples
}

// overlaps counts the pairs of rate tests that ran together, by where they met. A test takes
// at least the last two seconds of its scrape.
func (m mesh) overlaps() map[string]int {
	tests := m.history(`probe_duration_seconds{job="speedtest_mesh_rate"}`)
	counts := map[string]int{"at a server": 0, "at a client": 0, "on the uplink": 0}
	crosses := func(s meshSample) bool {
		return meshSite(s.labels["source"]) != meshSite(s.labels["target"]) && !s.onOwnLink()
	}
	for i, a := range tests {
		for _, b := range tests[:i] {
			switch apart := a.at + a.value - b.at - b.value; {
			case apart < -2 || apart > 2:
			case a.labels["target"] == b.labels["target"]:
				counts["at a server"]++
			case crosses(a) && crosses(b) && meshSite(a.labels["source"]) == meshSite(b.labels["source"]):
				counts["on the uplink"]++
			case a.labels["source"] == b.labels["target"] || a.labels["target"] == b.labels["source"]:
				counts["at a client"]++ // whose own tests take turns, while its server is in another's
			}
		}
	}
	return counts
}

// logSpoiled says how many readings of the sound paths an overlap spoiled.
func (m mesh) logSpoiled(what, selector string, spoiled func(float64) bool) {
	all := slices.DeleteFunc(m.history(selector), meshSample.onOwnLink)
	total := len(all)
	m.t.Logf("%s on the sound paths: %d of %d", what, len(slices.DeleteFunc(all, func(s meshSample) bool { return !spoiled(s.value) })), total)
}

func TestMeshAlertsNameOnlyTheBadLink(t *testing.T) {
	if *meshTime == 0 {
		t.Skip("it needs root and -mesh 12m")
	}
	if deadline, ok := t.Deadline(); ok && time.Until(deadline) < *meshTime+time.Minute {
		t.Fatal("give a longer -timeout: one that cuts the test short leaves its namespaces and programs behind")
	}
	for _, program := range words("ip tc sysctl prometheus promtool") {
		testpeer.Need(t, program)
	}
	subtests := map[string]func(*testing.T){}
	for alert, tbf := range map[string]string{
		"SpeedtestPathSlow":  "rate 3mbit burst 8k latency 20ms",
		"SpeedtestPathLossy": "rate 250kbit burst 2k limit 2k", // a third of what a ping sends
	} {
		subtests[alert] = func(t *testing.T) {
			m := newMesh(t, alert)
			m.watch()
			time.Sleep(*meshTime * 2 / 5)
			degraded := float64(time.Now().Unix())
			m.shape("1", "3", tbf)
			time.Sleep(*meshTime * 3 / 5)
			m.expectOnly(alert, degraded)
		}
	}
	together(t, subtests)
}

// expectOnly checks every alert that ever fired.
func (m mesh) expectOnly(alert string, degraded float64) {
	t := m.t
	first := map[string]meshSample{}
	for _, s := range slices.Backward(m.history(`ALERTS{alertstate="firing"}`)) {
		first[s.labels["alertname"]+" from "+s.path()] = s
	}
	named := 0
	for _, name := range slices.Sorted(maps.Keys(first)) {
		s := first[name]
		t.Logf("%s fired %.0f s after the link was degraded", name, s.at-degraded)
		if !s.onOwnLink() || s.at < degraded {
			t.Errorf("%s is false", name)
		} else if s.labels["alertname"] == alert {
			named++
		}
	}
	if named != 2 {
		t.Errorf("%s named %d of the link's two directions, whose readings were:", alert, named)
		for _, s := range m.history(`{__name__=~"speedtest_(bytes_per_second|rtt_loss_ratio|failure)"}`) {
			if s.onOwnLink() {
				t.Logf("%4.0f s: %v %v", s.at-degraded, s.labels, s.value)
			}
		}
	}
	for where, count := range m.overlaps() {
		t.Logf("overlaps %s: %d", where, count)
		if count < 10 {
			t.Errorf("too few overlaps %s to prove anything", where)
		}
	}
	m.logSpoiled("rates under 6 Mbit/s", "speedtest_bytes_per_second", func(rate float64) bool { return rate*8 < 6e6 })
	m.logSpoiled("pings with loss", "speedtest_rtt_loss_ratio", func(loss float64) bool { return loss > 0 })
	m.logSpoiled("failed tests and pings", "probe_success", func(success float64) bool { return success == 0 })
	m.logSpoiled("evaluations with an alert pending", `{__name__=~"ALERTS|path:speedtest_bytes_per_second:best"}`, func(v float64) bool { return v == 1 })
}
