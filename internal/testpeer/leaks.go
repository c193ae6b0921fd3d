package testpeer

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// VerifyTestMain is [goleak.VerifyTestMain] for tests that use QUIC on real sockets. If a busy
// machine drops the server's last packet, a client waits 5 s for it, which is no leak.
func VerifyTestMain(m *testing.M) {
	code := m.Run()
	err := goleak.Find()
	for began := time.Now(); err != nil && strings.Contains(err.Error(), "quic.sayFarewell") && time.Since(began) < 10*time.Second; {
		err = goleak.Find() // which takes half a second to give up
	}
	if err != nil && code == 0 {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}
