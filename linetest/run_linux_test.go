package linetest

import (
	"context"
	"net"
	"testing"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
)

type privateDialer struct{ transport.DialerFunc }

func (privateDialer) Privacy() lineconn.Privacy { return true }

func TestEveryLineConnectsWithTheTestsCongestionControl(t *testing.T) {
	tcp := transport.TCP(Listen(t))
	Check(t, privateDialer{func(ctx context.Context) (transport.Line, error) {
		line, err := tcp.Dial(ctx)
		if err == nil {
			if got := sock.TCPPath(line.(*net.TCPConn)).Congestion; got != "reno" {
				t.Errorf("a line connected with %s", got)
			}
		}
		return line, err
	}}, Options{Config: speedtest.Config{Congestion: "reno"}})
}
