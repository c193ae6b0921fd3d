package line

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/speedtest/speedtest/transport"
)

type cannedBatch struct {
	transport.BatchLine
	datagrams [][]byte
}

func (l *cannedBatch) ReadBatch(buffers [][]byte, sizes []int) (int, error) {
	for i, d := range l.datagrams {
		sizes[i] = copy(buffers[i], d)
	}
	return len(l.datagrams), nil
}

func TestJoiningFullSlotsKeepsEveryDatagramApart(t *testing.T) {
	const slots, slotSize = 8, 3
	random, line := rand.New(rand.NewPCG(1, 2)), new(cannedBatch)
	read := readBatches(line, slots, slotSize)
	for range 500 {
		line.datagrams = make([][]byte, random.IntN(slots+1))
		for i := range line.datagrams {
			line.datagrams[i] = bytes.Repeat([]byte{byte(i)}, min(random.IntN(2*slotSize), slotSize))
		}
		messages, _ := read()
		var got [][]byte
		for _, m := range messages {
			for more := true; more; more = len(m.Data) > 0 {
				got = append(got, Cut(&m))
			}
		}
		if !slices.EqualFunc(got, line.datagrams, bytes.Equal) {
			t.Fatalf("%v became %v", line.datagrams, got)
		}
	}
}
