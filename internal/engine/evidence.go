package engine

import (
	"math"
	"net"
	"time"

	"github.com/speedtest/speedtest/internal/cpu"
	"github.com/speedtest/speedtest/internal/extension"
)

// stallTick is how often a test's first line makes sure that its process is running.
const stallTick = 100 * time.Millisecond

// A witness gathers what an end knows of the circumstances of its traffic.
type witness struct {
	cpu cpu.Meter
	// othersBefore is Env.OtherTraffic at the start.
	othersBefore int64
	settled      bool
	extension.Evidence
}

func (e *Endpoint) startWitness() {
	e.witness.cpu = cpu.Start()
	if e.env.OtherTraffic != nil {
		e.witness.othersBefore = e.env.OtherTraffic()
	}
}

// advanceWitness takes how much later the supervisor woke than it asked to.
func (e *Endpoint) advanceWitness(a *alarm, late time.Duration) {
	w := &e.witness
	if w.settled || e.probes != nil || !e.has(extension.Started) {
		return
	}
	if late >= stallTick {
		w.Stalled = max(w.Stalled, late)
	}
	if !e.trafficOver() {
		if e.params.Stream == 0 {
			a.due(a.now.Add(stallTick))
		}
		return
	}
	w.settled = true
	if cores := w.cpu.Cores(); cores != nil {
		w.CPU, w.CPULimit = new(thousandths(*cores)), thousandths(e.env.Group.cpuLimit())
		w.Process = cpu.ProcessID(e.params.TestID)
	}
	if e.env.OtherTraffic != nil {
		w.OtherTraffic = e.env.OtherTraffic() - w.othersBefore
	}
}

func thousandths(cores float64) int64 { return int64(math.Round(cores * 1000)) }

// tcpPorts returns a line's two ports, the lower first, or 0.
func tcpPorts(line any) int64 {
	conn, ok := line.(net.Conn)
	if !ok {
		return 0
	}
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	if local == nil || remote == nil {
		return 0
	}
	return int64(min(local.Port, remote.Port))<<16 | int64(max(local.Port, remote.Port))
}
