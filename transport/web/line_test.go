package web_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"

	"github.com/speedtest/speedtest/internal/lineconn"
	"github.com/speedtest/speedtest/internal/sock"
	"github.com/speedtest/speedtest/transport"
	"github.com/speedtest/speedtest/transport/web"
)

// fromClient returns a frame as a client sends it.
func fromClient(op ws.OpCode, fin bool, payload string) string {
	return string(ws.MustCompileFrame(ws.MaskFrame(ws.NewFrame(op, fin, []byte(payload)))))
}

func accepting(lines chan<- net.Conn) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { lines <- must(web.Accept(w, r)) }
}

// rawPair returns a server's line, and its client's bare connection, on which early
// was sent with the request.
func rawPair(t *testing.T, early string) (line, client net.Conn, in *bufio.Reader) {
	lines := make(chan net.Conn, 1)
	client, in, _ = send(t, serve(t, accepting(lines)), upgrade+"\r\n"+early)
	line = receive(t, lines)
	t.Cleanup(func() { line.Close() })
	must(0, line.SetDeadline(time.Now().Add(patience)))
	return line, client, in
}

func expect(t *testing.T, line io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(line, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func TestReadReturnsPartOfAFrame(t *testing.T) {
	frame := fromClient(ws.OpBinary, true, "abcdefghij")
	line, client, _ := rawPair(t, frame[:len(frame)-7])
	buf := make([]byte, 100)
	if n, err := line.Read(buf); err != nil || string(buf[:n]) != "abc" {
		t.Fatalf("read %q, %v", buf[:n], err)
	}
	must(io.WriteString(client, frame[len(frame)-7:]))
	expect(t, line, "defghij")
}

func TestAFrontMayFragmentAndPing(t *testing.T) {
	line, _, in := rawPair(t, fromClient(ws.OpBinary, false, "abc")+fromClient(ws.OpPing, true, "hello")+fromClient(ws.OpContinuation, false, "de")+
		fromClient(ws.OpPong, true, "")+fromClient(ws.OpContinuation, true, "")+fromClient(ws.OpBinary, true, "f")+fromClient(ws.OpClose, true, "\x03\xe8"))
	if got, err := io.ReadAll(line); err != nil || string(got) != "abcdef" {
		t.Errorf("read %q, %v", got, err)
	}
	expect(t, in, "\x8a\x05hello")
}

// block has the line write to a peer that does not read, until it is closed.
func block(line net.Conn) <-chan error {
	wrote, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		for b := make([]byte, 1<<20); ; {
			if _, err := line.Write(b); err != nil {
				failed <- err
				return
			}
			select {
			case wrote <- struct{}{}:
			default:
			}
		}
	}()
	for {
		select {
		case <-wrote:
		case <-time.After(100 * time.Millisecond):
			return failed
		}
	}
}

func TestAPingDoesNotMakeTheReaderWaitForTheWriter(t *testing.T) {
	line, client, _ := rawPair(t, "")
	failed := block(line)
	must(io.WriteString(client, strings.Repeat(fromClient(ws.OpPing, true, ""), 3)+fromClient(ws.OpBinary, true, "abc")))
	expect(t, line, "abc")
	if len(failed) > 0 {
		t.Error("the read waited until the write had failed")
	}
}

func TestBadFramesEndALine(t *testing.T) {
	for want, frames := range map[string]string{
		"must be masked":           "\x82\x01a",
		"rsv":                      "\xc2\x80abcd", // compressed
		"sent text":                fromClient(ws.OpText, true, "a"),
		"continuation":             fromClient(ws.OpContinuation, true, "a"),
		"payload limit":            "\x89\xff\x7f\xff\xff\xff\xff\xff\xff\xffabcd",
		"too many pings":           strings.Repeat(fromClient(ws.OpPong, true, ""), 500),
		`status 1001 "gone\x1b[H"`: fromClient(ws.OpClose, true, "\x03\xe9gone\x1b[H"),
	} {
		line, _, _ := rawPair(t, frames+fromClient(ws.OpBinary, true, "a"))
		if _, err := line.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// secure returns the dialer of lines to an HTTPS server that also speaks HTTP/2.
func secure(t *testing.T, handler http.Handler) (*httptest.Server, transport.Dialer) {
	front := httptest.NewUnstartedServer(handler)
	front.EnableHTTP2, front.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	front.StartTLS()
	t.Cleanup(front.Close)
	return front, must(web.Dialer(urlOf(front), web.DialOptions{TLS: front.Client().Transport.(*http.Transport).TLSClientConfig}))
}

// A write would wait for a peer that has stopped reading.
func TestCloseWritesNothing(t *testing.T) {
	lines := make(chan net.Conn, 1)
	_, d := secure(t, accepting(lines))
	client := must(d.Dial(t.Context()))
	defer client.Close()
	receive(t, lines).Close()
	if last := must(io.ReadAll(sock.Find(client).(net.Conn))); len(last) > 0 {
		t.Errorf("it wrote %q", last)
	}
}

func TestALineFitsWhatAServerChargesALayer(t *testing.T) {
	const count, charged = 64, 64 << 10
	lines := make(chan net.Conn, 1)
	_, d := secure(t, accepting(lines))
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // a pool lasts for two collections
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	block, held := make([]byte, 256<<10), make([]net.Conn, count)
	before := heap()
	for i := range held {
		client := must(d.Dial(t.Context()))
		held[i] = receive(t, lines)
		for _, way := range [][2]transport.Line{{client, held[i]}, {held[i], client}} {
			go way[0].Write(block) //nolint:errcheck // the read fails too
			must(io.CopyN(io.Discard, way[1], int64(len(block))))
		}
		client.Close()
	}
	each := (heap() - before) / count
	if t.Log(each, "bytes for each line"); each > charged {
		t.Errorf("a line holds %d bytes", each)
	}
	for _, line := range held {
		line.Close()
	}
}

// A recorded is a hijacked connection whose client has already said all that it will.
type recorded struct {
	*httptest.ResponseRecorder
	net.Conn
	in io.Reader
}

func (r recorded) Write(b []byte) (int, error) { return len(b), nil }

func (r recorded) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return r, bufio.NewReadWriter(bufio.NewReader(r.in), bufio.NewWriter(io.Discard)), nil
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte(fromClient(ws.OpBinary, false, "abc") + fromClient(ws.OpPing, true, "p") + fromClient(ws.OpContinuation, true, "d") + fromClient(ws.OpClose, true, "\x03\xe9")))
	request := must(http.ReadRequest(bufio.NewReader(strings.NewReader(upgrade + "\r\n"))))
	f.Fuzz(func(t *testing.T, frames []byte) {
		conn, _ := net.Pipe()
		got, err := io.ReadAll(must(web.Accept(recorded{httptest.NewRecorder(), conn, bytes.NewReader(frames)}, request)))
		if len(got) > len(frames) || errors.Is(err, io.ErrNoProgress) {
			t.Errorf("read %d bytes of %d: %v", len(got), len(frames), err)
		}
	})
}

func TestPiecesArriveAsOneStream(t *testing.T) {
	lines := make(chan net.Conn, 1)
	client := must(must(web.Dialer(serve(t, accepting(lines)), web.DialOptions{})).Dial(t.Context()))
	server := receive(t, lines)
	defer client.Close()
	defer server.Close()
	pieces := [][]byte{[]byte("a"), bytes.Repeat([]byte("bcdef"), 20_001), []byte("ghi"), bytes.Repeat([]byte("jk"), 30_001)}
	for from, to := range map[transport.Line]io.Reader{client: server, server: client} {
		sent := make(chan error)
		go func() { sent <- from.(lineconn.Gatherer).Gather(pieces...) }()
		expect(t, to, string(bytes.Join(pieces, nil)))
		must(0, receive(t, sent))
	}
}
