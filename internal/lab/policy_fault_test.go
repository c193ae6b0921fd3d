package lab

import (
	"testing"
	"time"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lab/testbed"
	"github.com/speedtest/speedtest/stats"
)

// survived is a made-up test that sent a datagram each way every 10 ms.
func survived(finding string) *Disturbed {
	return &Disturbed{Test: speedtest.Result{
		Success: true, Settings: speedtest.Settings{PayloadSize: 1250}, Upload: losing(0), Download: losing(0),
		Streams: []speedtest.Stream{{}}, Findings: []speedtest.Finding{{Code: finding}},
	}}
}

func losing(lost int64) *speedtest.Flow {
	return &speedtest.Flow{
		Sender: stats.Sent{Packets: 500}, Receiver: stats.Received{Packets: 500 - lost, Lost: lost},
		LongestStall: &stats.Stall{Length: time.Duration(lost+1) * 10 * ms},
	}
}

// A spoiler changes a sound run, and names the rules that this must break.
type spoiler struct {
	broken string
	spoil  func(*Disturbed)
}

func eachSpoiler(t *testing.T, sound func() *Disturbed, judge func(*Disturbed) Checks, spoilers map[string]spoiler) {
	spoilers["sound"] = spoiler{"", func(*Disturbed) {}}
	spoilers["no finding"] = spoiler{"fail finding", func(d *Disturbed) { d.Test.Findings[0].Code = "other" }}
	for name, s := range spoilers {
		t.Run(name, func(t *testing.T) {
			got := sound()
			s.spoil(got)
			wantBroken(t, judge(got), s.broken)
		})
	}
}

func TestLostRouteRules(t *testing.T) {
	w := scenario(t, "route-lost-server").work.(lostRoute)
	eachSpoiler(t, func() *Disturbed {
		d := survived(speedtest.FindingOutage)
		d.Outage, d.Test.Download = time.Second, losing(100)
		return d
	}, func(d *Disturbed) Checks { return judgeLostRoute(w, d) }, map[string]spoiler{
		"aborted":          {"fail run", func(d *Disturbed) { d.ExitCode, d.Test.Success = 1, false }},
		"no figures":       {"fail run", func(d *Disturbed) { d.Test.Download = nil }},
		"too short":        {"fail outage-loss, fail outage-stall", func(d *Disturbed) { d.Test.Download = losing(70) }},
		"too long":         {"fail outage-loss, fail outage-stall", func(d *Disturbed) { d.Test.Download = losing(130) }},
		"no stall":         {"fail outage-stall", func(d *Disturbed) { d.Test.Download.LongestStall = nil }},
		"miscounted":       {"fail packets", func(d *Disturbed) { d.Test.Download.Sender.Packets-- }},
		"the lab was late": {"", func(d *Disturbed) { d.Outage, d.Test.Download = 1500*ms, losing(150) }},
		"the sender was late": {"warn sender-stall", func(d *Disturbed) {
			d.Test.Download = losing(50)
			d.Test.Download.Sender.Forgiven = 500 * ms
		}},
	})
}

func TestRebindingRules(t *testing.T) {
	w := scenario(t, "nat-rebinding").work.(rebinding)
	eachSpoiler(t, func() *Disturbed {
		d := survived(speedtest.FindingClientMoved)
		d.NATDrops, d.Test.Download, d.Test.Streams[0].Moves = 5, losing(4), 1
		return d
	}, func(d *Disturbed) Checks { return judgeRebinding(w, d) }, map[string]spoiler{
		"timed out":      {"fail run", func(d *Disturbed) { d.Test.Error = "timed out" }},
		"no move":        {"fail moves", func(d *Disturbed) { d.Test.Streams[0].Moves = 0 }},
		"two moves":      {"fail moves", func(d *Disturbed) { d.Test.Streams[0].Moves = 2 }},
		"lost up":        {"fail move-loss", func(d *Disturbed) { d.Test.Upload = losing(1) }},
		"lost down":      {"fail move-loss", func(d *Disturbed) { d.Test.Download = losing(6) }},
		"slow to follow": {"fail move-time", func(d *Disturbed) { d.NATDrops, d.Test.Download = 101, losing(101) }},
	})
}

func TestBlackHoleRules(t *testing.T) {
	sound := func() *Disturbed {
		return &Disturbed{ExitCode: 1, Took: 4 * time.Second, Test: speedtest.Result{
			Error: "likely over the MTU", Findings: []speedtest.Finding{{Code: speedtest.FindingOverMTU}},
		}}
	}
	eachSpoiler(t, sound, func(d *Disturbed) Checks { return judgeBlackHole(d, testbed.Count{Delivered: 5, QueueDrops: 9}) }, map[string]spoiler{
		"succeeded": {"fail diagnosis", func(d *Disturbed) { d.ExitCode = 0 }},
		"no cause":  {"fail diagnosis", func(d *Disturbed) { d.Test.Error = "timed out" }},
		"slow":      {"fail diagnosis-time", func(d *Disturbed) { d.Took = 11 * time.Second }},
	})
	wantBroken(t, judgeBlackHole(sound(), testbed.Count{Delivered: 5}), "fail black-hole")
}
