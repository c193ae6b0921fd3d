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

func TestTooManyQUICStreamsNameTheRemedy(t *testing.T) {
	t.Parallel()
	_, address := startServer(t, "--quic")
	for range 4 {
		start(t, words("run --quic --insecure --json-lines -b 10k -l 100 -t 60", address)...).await(`"start"`)
	}
	const many = "run --quic --insecure -P 200 -n 200K -l 1K "
	execute(t, words(many+address)...).expect(exitFailed, "no more streams.*\n.*--quic-connections")
	execute(t, words(many+"--quic-connections", address)...).expect(exitOK)
}
