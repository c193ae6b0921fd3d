package line

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/speedtest/speedtest/internal/udp"
)

// A failingConn is a datagram line whose reads and writes give err.
type failingConn struct{ err error }

func (*failingConn) MaxDatagramSize() int { return 9000 }
func (*failingConn) Close() error         { return nil }

func (c *failingConn) Read([]byte) (int, error) { return 0, c.err }

func (c *failingConn) Write(b []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	return len(b), nil
}

func writeOne(l *Line, size int) error { return l.Write(make([]byte, size), size) }

var errUnknown = errors.New("the tunnel is rekeying")

func TestALineOutlastsNoErrorUntilItEndures(t *testing.T) {
	for _, cause := range []error{syscall.ENETUNREACH, syscall.ECONNREFUSED, errUnknown} {
		l := New(&failingConn{cause}, Options{})
		if err := writeOne(l, 100); !errors.Is(err, cause) {
			t.Errorf("before, %v gave %v", cause, err)
		}
		l.Endure()
		if err := writeOne(l, 100); err != nil || !l.LostLast() {
			t.Errorf("after, %v gave %v", cause, err)
		}
	}
}

func TestAnUnknownErrorIsBlamedOnASizeThatHasNeverGone(t *testing.T) {
	const went = udp.MinPayload + 100
	for _, c := range []struct {
		cause  error
		size   int
		blamed bool
	}{{errUnknown, went + 1, true}, {errUnknown, went, false}, {syscall.ENETUNREACH, went + 1, false}} {
		conn := new(failingConn)
		l := New(conn, Options{})
		l.Endure()
		_ = writeOne(l, went)
		conn.err = c.cause
		err := writeOne(l, c.size)
		if _, blamed := errors.AsType[*SizeError](err); blamed != c.blamed {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func TestAnUnknownErrorThatLastsEndsReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := New(&failingConn{errUnknown}, Options{}), time.Now()
		l.Endure()
		defer time.AfterFunc(time.Minute, func() { l.Close() }).Stop()
		if _, err := l.NewReader(0).Read(); !errors.Is(err, errUnknown) || (time.Since(began)-doubtTime).Abs() > doubtTime/10 {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}

func TestNewsOfThePathsMTUDoesNotEndReading(t *testing.T) {
	// A shared socket has no line, and a line in its handshake does not yet endure.
	for _, l := range []*Line{nil, New(new(failingConn), Options{})} {
		if !(&Reader{line: l}).outlasts(syscall.EMSGSIZE, 0) {
			t.Errorf("it ended, on a shared socket: %t", l == nil)
		}
	}
}

func TestOnlyAnUnbrokenRunOfRefusalsSaysThatThePeerIsGone(t *testing.T) {
	for name, c := range map[string]struct {
		refused []int64 // in seconds, as is heard
		heard   int64
		gone    bool
	}{
		"a run":                   {[]int64{10, 12, 13}, 0, true},
		"a short run":             {[]int64{10, 12}, 0, false},
		"two that are far apart":  {[]int64{10, 20}, 0, false},
		"a peer heard in the run": {[]int64{10, 12, 13}, 11, false},
	} {
		l := new(Line)
		for _, at := range c.refused {
			l.noteTrouble(syscall.ECONNREFUSED, time.Unix(at, 0))
		}
		if _, err := l.Refusal(time.Unix(c.heard, 0)); (err != nil) != c.gone {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
