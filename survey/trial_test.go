package survey_test

import (
	"bytes"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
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

func onStreamPath(t *testing.T, config netsim.Config, f func(*testing.T, transport.Dialer)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		path, err := netsim.New(config)
		if err != nil {
			t.Fatal(err)
		}
		listener, dialer := path.Listen()
		var server speedtest.Server
		defer server.Close()
		go func() { _ = server.Serve(listener) }()
		f(t, dialer)
	})
}

func eachDirection(t *testing.T, name string, f func(*testing.T, speedtest.Direction)) {
	for _, direction := range []speedtest.Direction{speedtest.Upload, speedtest.Download} {
		t.Run(name+" "+string(direction), func(t *testing.T) { f(t, direction) })
	}
}

// along returns a path with link in one direction, and only its delay in the other.
func along(direction speedtest.Direction, link netsim.Link) netsim.Config {
	if direction == speedtest.Download {
		return netsim.Config{Up: netsim.Link{Delay: link.Delay}, Down: link}
	}
	return netsim.Config{Up: link, Down: netsim.Link{Delay: link.Delay}}
}

// withPlainServer hides the client's offer of the extension, so a trustingServer answers as WaterWall does.
func withPlainServer(config netsim.Config) netsim.Config {
	config.Up.Script = func(d netsim.Datagram) (fault netsim.Fault) {
		if frame.Type(d.Data[5]) == frame.Hello {
			fault.Replace = bytes.Clone(d.Data)
			fault.Replace[6] &^= 0x80
			clear(fault.Replace[32:frame.HeaderSize])
		}
		return fault
	}
	return config
}

func trustingServer() *speedtest.Server {
	return &speedtest.Server{Trusted: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}}
}
