package iperf

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/speedtest/speedtest/internal/admit"
	"github.com/speedtest/speedtest/internal/control"
	"github.com/speedtest/speedtest/internal/line"
	"github.com/speedtest/speedtest/internal/measure"
	"github.com/speedtest/speedtest/internal/sock"
)

const (
	// maxParams is a stock server's limit too.
	maxParams = 8 << 10
	// A client has setUpTime to open its streams, and streamTime more for each. Since others at
	// its address may be waiting, no one stream may take over streamWait and four round trips.
	setUpTime  = 10 * time.Second
	streamTime = time.Second
	streamWait = 5 * time.Second
	// udpOverhead is that of IPv4, which alone has a bit that forbids fragments.
	udpOverhead = 28
)

// A Seat is a line's place at a server.
type Seat interface {
	// Join counts a stream against the limits, as a line of the test that control has.
	Join(control Seat, spec *measure.Spec) error
	Configure(*measure.Spec, line.Tuning) error
	// Finish frees the place of a line whose traffic is over, and Leave all else.
	Finish()
	Leave()
}

// A ServerTest is one client's test. Call Request, and then Run or Refuse.
type ServerTest struct {
	test
	listener *Listener
	client   admit.Client
	seat     Seat
	// arrivals has room for all its streams. The listener's lock guards wanted, which counts
	// those that have yet to come.
	arrivals chan arrival
	wanted   int
	seated   []arrival
	// setUp is closed when it takes no more.
	setUp chan struct{}
}

// An arrival is a stream that has come. Its order is that of all the listener's lines.
type arrival struct {
	*stream
	seat  Seat
	order int64
}

// IsCookie reports whether b is one as iperf3 makes them.
func IsCookie(b []byte) bool {
	return len(b) == CookieSize && string(bytes.TrimLeft(b, "abcdefghijklmnopqrstuvwxyz234567")) == "\x00"
}

// ReadCookie reads what every TCP connection begins with.
func ReadCookie(ctx context.Context, conn *line.Line) (string, error) {
	return line.Await(ctx, conn, func() (string, error) {
		cookie := make([]byte, CookieSize)
		_, err := io.ReadFull(conn, cookie)
		return string(cookie), err
	})
}

// NewTest returns that of a control connection, whose cookie has been read.
func (l *Listener) NewTest(conn *line.Line, cookie string, client admit.Client, seat Seat, env Env) *ServerTest {
	return &ServerTest{
		test:     test{conversation: conversation{line: conn}, role: measure.Server, cookie: cookie, env: env, failed: make(chan error, 1)},
		listener: l, client: client, seat: seat, setUp: make(chan struct{}),
	}
}

// Request returns what the client asks for, or nil if it did not say. An error refuses it.
func (t *ServerTest) Request(ctx context.Context, testID uint64) (*measure.Spec, error) {
	asked := t.now()
	if err := t.write(ctx, paramExchange.bytes()); err != nil {
		return nil, err
	}
	text, err := t.read(ctx, maxParams)
	if err != nil {
		return nil, err
	}
	if t.listener.Watch != nil {
		t.watcher = t.listener.Watch()
	}
	if t.params, err = parseParams(text); err != nil {
		return nil, err
	}
	t.spec = t.params.Spec()
	t.spec.TestID, t.spec.RTT = testID, t.now()-asked
	switch state := sock.StateOf(t.line.Socket()); {
	case t.spec.Lossy && t.listener.Packets == nil:
		err = refusal(errNoProtocol, "this server takes no UDP")
	case t.spec.Lossy && t.params.DontFragment != 0 && t.spec.Carries(measure.Download) && (state == nil || t.spec.PayloadSize+udpOverhead > state.PathMTU):
		// Linux forbids the fragmenting of any datagram that it knows to fit.
		err = refusal(errDontFragment, "datagrams of %d bytes are not known to fit the path", t.spec.PayloadSize)
	}
	return &t.spec, err
}

// Refuse tells the client why not, as far as the protocol can, and closes.
func (t *ServerTest) Refuse(ctx context.Context, reason error) []measure.Line {
	return t.end(ctx, reason)
}

// Run serves an admitted test, and closes. The end of accepting ends it while it needs new lines.
func (t *ServerTest) Run(ctx, accepting context.Context, env Env) []measure.Line {
	t.env, t.receiveTimeout = env, t.listener.ReceiveTimeout
	err := t.gather(ctx, accepting)
	if err == nil {
		err = t.serve(ctx)
	}
	return t.end(ctx, err)
}

// gather has the client open its streams.
func (t *ServerTest) gather(ctx, accepting context.Context) error {
	limit := setUpTime + time.Duration(t.lines())*streamTime
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(accepting, func() { cancel(context.Cause(accepting)) })()
	defer time.AfterFunc(limit, func() {
		cancel(measure.TimedOut.Errorf("timed out: the client did not open its streams in %v", limit))
	}).Stop()
	if err := t.listener.expect(ctx, t); err != nil {
		return err
	}
	defer t.listener.forget(t)
	if err := t.write(ctx, createStreams.bytes()); err != nil {
		return err
	}
	// A stock client waits long for the answer to each UDP stream, so a refusal comes after them all.
	var refused error
	for len(t.seated) < t.lines() && (refused == nil || t.spec.Lossy) {
		select {
		case a := <-t.arrivals:
			refused = t.seatStream(ctx, a, refused)
		case <-time.After(streamWait + 4*t.spec.RTT):
			return cmp.Or(refused, measure.TimedOut.Errorf("timed out: the client opened %d of its %d streams", len(t.seated), t.lines()))
		case s := <-t.listen():
			t.next = nil
			return outOfTurn(s)
		case <-ctx.Done():
			return measure.Ended(ctx)
		}
	}
	// Only their order says which way each flows.
	slices.SortFunc(t.seated, func(a, b arrival) int { return cmp.Compare(a.order, b.order) })
	for n := 0; n < len(t.seated) && refused == nil; n++ {
		a, spec := t.seated[n], t.specOf(n)
		turn := a.Turn() // it may be answering a repeated greeting
		turn.Lock()
		refused = a.seat.Configure(&spec, t.params.tuning(&spec))
		if turn.Unlock(); refused == nil {
			// The client ends the test by what it has received, so a sender goes on as far as it may.
			if size := int64(spec.PayloadSize); spec.Bytes > 0 && spec.Lossy {
				spec.Bytes = t.env.Line.Caps.Bytes / size * size
			} else if spec.Bytes > 0 {
				spec.Bytes = t.env.Line.Caps.Bytes
			}
			t.accept(a.stream, spec)
		}
	}
	return refused
}

// seatStream returns why the test is refused, which it may be already.
func (t *ServerTest) seatStream(ctx context.Context, a arrival, refused error) error {
	spec := t.specOf(len(t.seated))
	t.seated = append(t.seated, a)
	_, _ = a.Open(ctx) // it has no handshake to fail
	if spec.Lossy {
		_ = a.Write(answer) // the client asks again, or times out
	}
	if refused != nil {
		return refused
	}
	return a.seat.Join(t.seat, &spec)
}

func (t *ServerTest) serve(ctx context.Context) error {
	if err := t.write(ctx, []byte{byte(testStart), byte(testRunning)}); err != nil {
		return err
	}
	t.start()
	err := t.follow(ctx, t.overran())
	if most := t.env.Line.Caps.Duration; err == nil && t.spec.Duration == 0 && t.now() >= t.began+most {
		return measure.Refused.Errorf("the test reached %w of %v", measure.ErrTimeLimit, most)
	} else if err == nil {
		return numberedError{measure.TimedOut.Errorf("timed out: the client did not end the test within %v of its limit", control.Slack), errOverran}
	} else if !errors.Is(err, errSpoke) {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, control.Slack, measure.TimedOut.Errorf("timed out: the client gave no results in %v", control.Slack))
	defer cancel()
	if err := t.expect(ctx, testEnd); err != nil {
		return err
	}
	t.stop()
	var output Output
	if t.watcher != nil && t.params.ServerOutput != 0 {
		output = t.watcher.Output(t.summarize(nil))
	}
	if err := t.write(ctx, exchangeResults.bytes()); err != nil {
		return err
	}
	text, err := t.read(ctx, t.maxResults())
	if err == nil {
		err = t.takeResults(text)
	}
	if err != nil {
		return err
	}
	t.finishSeats() // so that the client's next test finds them free
	return t.write(ctx, append(t.ownResults(output), byte(displayResults)))
}

// overran returns what says whether the test has reached the server's limit on time, or
// gone far past the time or the bytes that it asked for.
func (t *ServerTest) overran() func(now time.Duration) (bool, time.Duration) {
	limit := t.began + t.env.Line.Caps.Duration
	if t.spec.Duration > 0 {
		limit = t.measuredFrom() + t.spec.Duration + control.Slack
	}
	return func(now time.Duration) (bool, time.Duration) {
		if t.spec.Bytes == 0 {
			return now >= limit, limit
		}
		var sent, received int64
		for _, s := range t.streams {
			_, traffic := s.Account()
			sent, received = sent+traffic.Sent.Bytes, received+traffic.Received.Bytes
		}
		// A client waits for as many datagrams as it asked for, however many are lost.
		if received >= t.spec.Bytes || sent >= t.spec.Bytes && (!t.spec.Lossy || sent/maxLossFactor >= t.spec.Bytes) {
			limit = min(limit, now+control.Slack)
		}
		return now >= limit, min(limit, now+time.Second)
	}
}

// maxLossFactor is how many times its bytes a UDP download may send to have them arrive.
const maxLossFactor = 10

func (t *ServerTest) finishSeats() {
	for _, a := range t.seated {
		a.seat.Finish()
	}
	t.seat.Finish()
}

func (t *ServerTest) end(ctx context.Context, err error) []measure.Line {
	t.stop()
	t.finishSeats()
	if err == nil || !errors.As(err, new(*StateError)) && t.abort(lastWord(err)) {
		t.linger(ctx)
	}
	for len(t.arrivals) > 0 {
		a := <-t.arrivals
		_, _ = a.Open(ctx)
		t.seated = append(t.seated, a)
	}
	for _, a := range t.seated[len(t.streams):] {
		a.Refuse(err)
		t.running.Go(func() { a.Run(ctx) })
	}
	records := t.close(err)
	for _, a := range t.seated {
		a.seat.Leave()
	}
	return records
}

// lastWord tells a client of a failure.
func lastWord(err error) []byte {
	number, errno := errStream, uint32(0)
	option, _ := errors.AsType[*line.OptionError](err)
	switch numbered, isNumbered := errors.AsType[numberedError](err); {
	case isNumbered:
		number = numbered.number
	case measure.CodeOf(err) == measure.Busy:
		return Busy.bytes()
	case measure.CodeOf(err) == measure.Stopped:
		return ServerTerminate.bytes()
	case measure.CodeOf(err) == measure.TimedOut:
		number = errSilence
	case errors.Is(err, measure.ErrRateLimit):
		number = errRateLimit
	case errors.Is(err, measure.ErrTimeLimit):
		number = errDurationLimit
	case option != nil:
		number = cmp.Or(map[string]Number{"Congestion": errCongestion, "SocketBuffer": errSetBuffer, "DSCP": errSetTOS}[option.Option], errUnimplemented)
	case measure.CodeOf(err) == measure.Refused:
		number, errno = errInitTest, 1 // EPERM, on every system
	}
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(ServerError.bytes(), uint32(number)), errno)
}
