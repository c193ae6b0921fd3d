package main

import "testing"

func TestPingsLeaveRoomForManyQUICStreams(t *testing.T) {
	t.Parallel()
	_, address := startServer(t, "--quic")
	for _, line := range []string{"", "--tcp"} {
		for range 4 {
			start(t, words("ping --quic --insecure --json-lines -i 100ms "+line, address)...).await(`"probe"`)
		}
	}
	execute(t, words("run --quic --insecure -P 200 -n 200K -l 1K", address)...).expect(exitOK)
}
