package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/speedtest/speedtest/internal/testpeer"
)

// waterwallVariable names a WaterWall binary to test against, by its full path.
const waterwallVariable = "SPEEDTEST_WATERWALL"

// startWaterWall runs one chain in WaterWall. It is kept from changing the
// host: it would set sysctls to enable BBR, and use any iptables on its PATH.
func startWaterWall(t *testing.T, nodes []string) *process {
	dir := filepath.Dir(tempFile(t, "core.json",
		`{"configs": ["nodes.json"], "misc": {"workers": 1, "ram-profile": "client", "try-enabling-bbr": false}}`))
	list := `{"name": "test", "nodes": [` + chainNodes("n", nodes...) + `]}`
	if err := os.WriteFile(filepath.Join(dir, "nodes.json"), []byte(list), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(os.Getenv(waterwallVariable))
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir}
	return launch(t, cmd)
}

func TestChainAgainstWaterWall(t *testing.T) {
	if os.Getenv(waterwallVariable) == "" {
		t.Skip(waterwallVariable + " does not name a WaterWall binary")
	}
	shapes := map[string]string{
		"simple":   ``,
		"verified": `, "verify-payload": true`,
		"warm-up":  `, "verify-payload": true, "warmup-ms": 100, "connection-count": 3`,
	}
	for _, p := range placements(t) {
		for _, direction := range []string{"upload", "download", "both"} {
			for shape, settings := range shapes {
				node := fmt.Sprintf(`SpeedTestClient "duration-ms": 200, "json-summary": true, "direction": %q%s`, direction, settings)
				name := p.name + "/" + direction + "/" + shape
				check := func(t *testing.T, client outcome, server *process) {
					got := expectAgreement(t, client.expect(exitOK).stdout+client.stderr, server)
					if (got.SentBytes > 0) != (direction != "download") || (got.ReceivedBytes > 0) != (direction != "upload") {
						t.Errorf("got %+v", got)
					}
				}
				t.Run("its server/"+name, func(t *testing.T) {
					port := testpeer.Port(t)
					server := startWaterWall(t, p.server(port))
					server.await("listening on")
					check(t, execute(t, "chain", chainFile(t, p.client(node, port)...)), server)
				})
				t.Run("its client/"+name, func(t *testing.T) {
					node := node
					if p.name == "tls" && direction != "download" {
						// Unpaced, WaterWall 1.46.9's TlsClient overflows its own write
						// queue and gives up, also against a WaterWall server.
						node += `, "target-megabits-per-sec": 100`
					}
					server := start(t, "chain", chainFile(t, p.server(0)...), "--trust", "127.0.0.1/32")
					check(t, startWaterWall(t, p.client(node, server.await(chainListening))).wait(), server)
				})
			}
		}
	}
}
