package netsim_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/speedtest/speedtest/netsim"
	"github.com/speedtest/speedtest/transport"
)

func wantNamed(t *testing.T, what string, err error, field string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), field+" ") {
		t.Errorf("%s: error %v, want one that names %s", what, err, field)
	}
}

func TestASettingThatALineWouldIgnoreIsAnError(t *testing.T) {
	for field, link := range map[string]netsim.Link{
		"Duplicate": {Duplicate: 0.1}, "MTU": {MTU: 65507}, "MTUPolicy": {MTUPolicy: netsim.MTUSilent},
		"Script":  {Script: func(netsim.Datagram) (f netsim.Fault) { return f }},
		"Observe": {Observe: func(netsim.Event) {}}, "SendBuffer": {SendBuffer: 1},
	} {
		pipe := (*netsim.Path).Pipe
		dialers := func(p *netsim.Path) []transport.Dialer {
			_, streams := p.Listen()
			return []transport.Dialer{streams}
		}
		if field == "SendBuffer" {
			pipe = func(p *netsim.Path) (net.Conn, net.Conn) { return p.DatagramPipe() }
			dialers = func(p *netsim.Path) []transport.Dialer {
				_, pairs := p.ListenDatagrams()
				_, packets := p.ListenPacket()
				return []transport.Dialer{pairs, packets}
			}
		}
		virtual(t, field, func(t *testing.T) {
			path := newPath(t, netsim.Config{Down: link})
			for _, dialer := range dialers(path) {
				_, err := dialer.Dial(t.Context())
				wantNamed(t, "Dial", err, "Down."+field)
			}
			client, server := pipe(path)
			inner, _ := pipe(newPath(t, netsim.Config{}))
			for _, end := range []net.Conn{client, server, path.Wrap(inner)} {
				_ = end.SetDeadline(time.Now().Add(time.Second))
				_, err := end.Write([]byte{0})
				wantNamed(t, "Write", err, "Down."+field)
				_, err = end.Read([]byte{0})
				wantNamed(t, "Read", err, "Down."+field)
				wantError(t, "Close", end.Close(), nil)
			}
		})
		virtual(t, field+" set later", func(t *testing.T) {
			path := newPath(t, netsim.Config{})
			client, server := pipe(path)
			wantNamed(t, "SetLinks", path.SetLinks(link, netsim.Link{Loss: 1}), "Up."+field)
			want(t, "after a refused change", string(carry(t, server, client, []byte("hello"))), "hello")
			time.Sleep(ms) // for carry's Close
			wantError(t, "SetLinks with no line open", path.SetLinks(link, link), nil)
		})
	}
}

func TestASettingThatAModelWouldIgnoreIsAnError(t *testing.T) {
	for field, link := range map[string]netsim.Link{
		"SendBuffer": {SendBuffer: 1}, "Window": {Window: 1},
		"MTUPolicy": {MTUPolicy: netsim.MTURefused}, "Outage": {Outage: netsim.OutageUnreachable},
	} {
		_, err := netsim.NewModel(link, 0, nil)
		wantNamed(t, "NewModel", err, field)
	}
}

func TestSetLinksNamesABadField(t *testing.T) {
	wantNamed(t, "SetLinks", newPath(t, netsim.Config{}).SetLinks(netsim.Link{}, netsim.Link{Loss: 2}), "Down.Loss")
}
