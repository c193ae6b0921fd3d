package main

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/speedtest/speedtest"
)

func TestAStoppedReceiverHasTrueIntervalsOrSaysSo(t *testing.T) {
	t.Parallel()
	for flags, kernelTimes := range map[string]bool{"-u": true, "-u --no-fast-paths": false, "": false} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			_, address := startServer(t)
			client := start(t, words("run -R -b 400k -t 4 -i 0.5 --json-lines "+flags, address)...)
			client.await(`"event":"interval"`)
			for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
				if err := client.cmd.Process.Signal(signal); err != nil {
					t.Fatal(err)
				}
				time.Sleep(1700 * time.Millisecond)
			}
			_, last, _ := strings.Cut(client.wait().expect(exitOK).stdout, `{"event":"result",`)
			var res speedtest.Result
			if err := json.Unmarshal([]byte("{"+last), &res); err != nil {
				t.Fatal(err)
			}
			named := slices.ContainsFunc(res.Findings, func(f speedtest.Finding) bool {
				return f.Code == speedtest.FindingStalled && strings.Contains(f.Message, "client's")
			})
			empty := 0
			for _, interval := range res.Download.Intervals {
				if interval.Bytes == 0 {
					empty++
				}
			}
			if named == kernelTimes || (empty < 2) != kernelTimes {
				t.Errorf("%d intervals are empty, with %v", empty, res.Findings)
			}
		})
	}
}
