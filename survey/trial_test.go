package survey_test

import (
	"testing"
	"testing/synctest"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

// onDatagramPath calls f in virtual time, with a dialer of server across a simulated path.
func onDatagramPath(t *testing.T, config netsim.Config, server *speedtest.Server, f func(*testing.T, *netsim.Path, transport.Dialer)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		path, err := netsim.New(config)
		if err != nil {
			t.Fatal(err)
		}
		conn, dialer := path.ListenPacket()
		defer server.Close()
		go func() { _ = server.ServePacket(conn) }()
		f(t, path, dialer)
	})
}
