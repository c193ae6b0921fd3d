package meter

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/speedtest/speedtest/stats"
)

// serveProbes returns a server's replies to requests that arrive in this order.
func serveProbes(requests []uint64, count, window bool) []ProbeReply {
	var replies []ProbeReply
	var bits, last uint64
	for i, sequence := range requests {
		bits, last = bits<<(sequence-last)|1, sequence
		reply := ProbeReply{Sequence: sequence, Arrived: probeEpoch}
		if count {
			reply.Count = int64(i + 1)
		}
		if window {
			reply.Window = bits
		}
		replies = append(replies, reply)
	}
	return replies
}

func meterAfter(sent int, replies []ProbeReply) *LatencyMeter {
	m := new(LatencyMeter)
	for range sent {
		m.Send(probeEpoch, probeEpoch)
	}
	for i, reply := range replies {
		if i == len(replies)/2 { // the verdict must not depend on when a probe was given up
			m.Expire(probeEpoch.Add(time.Hour))
		}
		m.Receive(reply)
	}
	m.Expire(probeEpoch.Add(time.Hour))
	return m
}

func lossSplit(l stats.Latency) [3]int64 {
	return [3]int64{*l.LostUpstream, *l.LostDownstream, l.LostUndetermined}
}

func TestLossSplit(t *testing.T) {
	for name, c := range map[string]struct {
		sent        int
		requests    []uint64
		lostReplies []int // positions in requests
		// Upstream, downstream and undetermined, for each kind of report.
		count, window, both [3]int64
	}{
		"one each way":  {5, []uint64{0, 2, 3, 4}, []int{2}, [3]int64{1, 1, 0}, [3]int64{1, 1, 0}, [3]int64{1, 1, 0}},
		"at the start":  {4, []uint64{1, 2, 3}, []int{0}, [3]int64{1, 1, 0}, [3]int64{1, 1, 0}, [3]int64{1, 1, 0}},
		"at the end":    {4, []uint64{0, 1, 2}, []int{2}, [3]int64{0, 0, 2}, [3]int64{0, 0, 2}, [3]int64{0, 0, 2}},
		"duplicate":     {4, []uint64{0, 0, 2, 3}, nil, [3]int64{1, 0, 0}, [3]int64{1, 0, 0}, [3]int64{1, 0, 0}},
		"hidden double": {5, []uint64{0, 0, 1, 3, 4}, []int{1}, [3]int64{0, 0, 1}, [3]int64{1, 0, 0}, [3]int64{1, 0, 0}},
		// The same counts would come back if 2 had been doubled and 3 never arrived.
		"wiped window": {8, []uint64{0, 1, 3, 2, 4, 5, 6, 7}, []int{2}, [3]int64{0, 0, 1}, [3]int64{0, 0, 1}, [3]int64{0, 0, 1}},
		"seen swap":    {9, []uint64{1, 0, 2, 4, 5, 6, 7, 8}, []int{3}, [3]int64{1, 1, 0}, [3]int64{0, 1, 1}, [3]int64{1, 1, 0}},
	} {
		for reports, want := range map[[2]bool][3]int64{{true, false}: c.count, {false, true}: c.window, {true, true}: c.both} {
			replies := serveProbes(c.requests, reports[0], reports[1])
			for _, i := range slices.Backward(c.lostReplies) {
				replies = slices.Delete(replies, i, i+1)
			}
			if got := lossSplit(meterAfter(c.sent, replies).Summary()); got != want {
				t.Errorf("%s, count %v, window %v: got %v, want %v", name, reports[0], reports[1], got, want)
			}
		}
	}
}

// mistreat loses single items and long bursts, and may duplicate and reorder.
func mistreat[T any](random *rand.Rand, in []T, duplicate, reorder bool) (out []T) {
	for i := 0; i < len(in); i++ {
		switch n := random.IntN(1000); {
		case n == 0:
			i += 100
		case n < 100:
		case n < 150 && duplicate:
			out = append(out, in[i], in[i])
		default:
			out = append(out, in[i])
		}
	}
	for i := 0; reorder && i+3 < len(out); i += 4 + random.IntN(20) {
		j := i + 1 + random.IntN(3)
		out[i], out[j] = out[j], out[i]
	}
	return out
}

func TestLossSplitNeverOverstates(t *testing.T) {
	const sent = 600
	all := make([]uint64, sent)
	for i := range all {
		all[i] = uint64(i)
	}
	distinct := func(s []uint64) int64 { return int64(len(slices.Compact(slices.Sorted(slices.Values(s))))) }
	for seed := range uint64(1200) {
		random := rand.New(rand.NewPCG(seed, 0))
		duplicate, reorder := seed&1 != 0, seed&2 != 0
		count, window := seed%3 != 0, seed%3 != 1
		requests := mistreat(random, all, duplicate, reorder)
		replies := mistreat(random, serveProbes(requests, count, window), duplicate, reorder)
		m := meterAfter(sent, replies)
		l := m.Summary()
		up, down := sent-distinct(requests), distinct(requests)-l.Received
		got := lossSplit(l)
		about := fmt.Sprintf("seed %d: split %v, truly %d up and %d down", seed, got, up, down)
		if got[0] > up || got[1] > down || got[2] < 0 || l.Lost != up+down {
			t.Fatal(about)
		}
		if trailing := int64(sent - m.front); count && !duplicate && !reorder && got[2] != trailing {
			t.Fatalf("%s; only the last %d are unknowable", about, trailing)
		}
		m.SetServerReceived(distinct(requests))
		if got := lossSplit(m.Summary()); got != [3]int64{up, down, 0} {
			t.Fatalf("%s; %v with the server's total", about, got)
		}
	}
}

func TestLossSplitSurvivesFalseReports(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		replies := make([]ProbeReply, 20)
		for i := range replies {
			replies[i] = ProbeReply{Sequence: random.Uint64N(40), Count: random.Int64() >> random.IntN(64), Window: random.Uint64() | 1}
		}
		m := meterAfter(40, replies)
		m.SetServerReceived(random.Int64N(200) - 100)
		if got := lossSplit(m.Summary()); slices.Min(got[:]) < 0 {
			t.Fatalf("split %v from %+v", got, replies)
		}
	}
}
