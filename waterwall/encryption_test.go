package waterwall

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/speedtest/speedtest/internal/lineconn"
)

var algorithms = []string{"chacha20-poly1305", "aes-gcm"}

func sealerWith(t testing.TB, settings string) sealer {
	_, derive := readSealer(settingsOf(t, settings))
	return derive()
}

func sealerOf(t testing.TB, algorithm string) sealer {
	return sealerWith(t, fmt.Sprintf(`%s, "algorithm": %q`, password, algorithm))
}

// streamOver returns a sealed stream that reads r and writes w.
func streamOver(s sealer, r io.Reader, w io.Writer) net.Conn {
	return s.wrapStream(lineconn.Of(struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(r), w}))
}

func TestDeriveKey(t *testing.T) {
	const want = "3f2379907f617e8d6aaab5a765795257b06307b719e5e53dc7bcaa762d20b25d"
	if got := hex.EncodeToString(deriveKey("example-password", "example-salt", 1000)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEncryptionAliasesAndDefaults(t *testing.T) {
	const spelledOut = `"password": "p", "salt": "waterwall-encryption", "kdf-iterations": 12000, "algorithm": "chacha20-poly1305"`
	alike := map[string]string{`"password": "p"`: spelledOut}
	for _, name := range []string{"chacha20poly1305", "chacha20", "ChaCha"} {
		alike[password+`, "method": "`+name+`"`] = password
	}
	for _, name := range []string{"aes256gcm", "AES-256-GCM", "aes256-gcm"} {
		alike[password+`, "method": "`+name+`"`] = password + `, "algorithm": "aes-gcm"`
	}
	for a, b := range alike {
		record := sealerWith(t, a).seal(nil, []byte("text"))
		if _, _, err := sealerWith(t, b).open(nil, record); err != nil {
			t.Errorf("%s against %s: %v", a, b, err)
		}
	}
}

// The recordings are of WaterWall 1.46.9. Each record holds one SPT1 frame.
func TestRecordingsOpen(t *testing.T) {
	for _, algorithm := range algorithms {
		recording, err := os.ReadFile("testdata/encrypted-" + algorithm + ".jsonl")
		if err != nil {
			t.Fatal(err)
		}
		var s sealer
		var wire, frames []byte
		for text := range bytes.Lines(recording) {
			var line struct {
				Encryption json.RawMessage
				Hex        string
			}
			if err := json.Unmarshal(text, &line); err != nil {
				t.Fatal(err)
			}
			if line.Encryption != nil {
				s = sealerWith(t, strings.Trim(string(line.Encryption), "{}"))
				continue
			}
			record, frame := must(hex.DecodeString(line.Hex)), make([]byte, maxPlaintext)
			n, _, err := s.open(frame, record)
			if err != nil || !bytes.HasPrefix(frame, []byte("SPT1\x01")) {
				t.Fatalf("%s: %s opened as %x: %v", algorithm, line.Hex, frame[:n], err)
			}
			if ours := s.seal(nil, frame[:n]); len(ours) != len(record) || !bytes.Equal(ours[:headerSize], record[:headerSize]) {
				t.Errorf("%s: sealed %x, where WaterWall sealed %x", algorithm, ours, record)
			}
			wire, frames = append(wire, record...), append(frames, frame[:n]...)
		}
		if count := bytes.Count(frames, []byte("SPT1")); count != 14 {
			t.Errorf("%s: %d frames, want 14", algorithm, count)
		}
		if err := iotest.TestReader(streamOver(s, iotest.OneByteReader(bytes.NewReader(wire)), nil), frames); err != nil {
			t.Errorf("%s: %v", algorithm, err)
		}
	}
}

func TestStreamRoundTrip(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for _, frameSize := range []int{1, 100, maxPlaintext} {
		s := sealerOf(t, algorithms[frameSize%2])
		s.frameSize = frameSize
		text := make([]byte, 1+frameSize*40)
		_, _ = source.Read(text)
		var wire bytes.Buffer
		stream := streamOver(s, &wire, &wire)
		for rest := text; len(rest) > 0; {
			size := 1 + random.IntN(len(rest))
			if n, err := stream.Write(rest[:size]); n != size || err != nil {
				t.Fatalf("wrote %d of %d: %v", n, size, err)
			}
			rest = rest[size:]
		}
		nonces := map[string]bool{}
		for rest := wire.Bytes(); len(rest) > 0; {
			size, nonce := must(recordSize(rest)), string(rest[headerSize:][:nonceSize])
			if size > frameSize+recordOverhead || nonces[nonce] {
				t.Fatalf("frame size %d: a record of %d bytes, with nonce %x", frameSize, size, nonce)
			}
			rest, nonces[nonce] = rest[size:], true
		}
		if got, err := io.ReadAll(stream); err != nil || !bytes.Equal(got, text) {
			t.Errorf("frame size %d: read %d of %d bytes: %v", frameSize, len(got), len(text), err)
		}
	}
}

func TestStreamRefusesDamage(t *testing.T) {
	s := sealerOf(t, "aes-gcm")
	record := s.seal(nil, []byte("text"))
	for i := range record {
		damaged := bytes.Clone(record)
		damaged[i] ^= 1
		stream := streamOver(s, bytes.NewReader(append(damaged, record...)), nil)
		for range 2 { // the good record behind it must not come through either
			if got, err := io.ReadAll(stream); err == nil || len(got) > 0 {
				t.Errorf("byte %d flipped: read %q, %v", i, got, err)
			}
		}
		if _, err := io.ReadAll(streamOver(s, bytes.NewReader(record[:i]), nil)); i > 0 && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("cut at %d: %v", i, err)
		}
	}
}

func TestStreamResumesAfterTimeout(t *testing.T) {
	s := sealerOf(t, "aes-gcm")
	stream := streamOver(s, iotest.TimeoutReader(iotest.OneByteReader(bytes.NewReader(s.seal(nil, []byte("text"))))), nil)
	if _, err := io.ReadAll(stream); !errors.Is(err, iotest.ErrTimeout) {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(stream); string(got) != "text" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
}

// sealedUDP returns a server's sealed socket, a client's bare one, and the
// sealed line over that.
func sealedUDP(t *testing.T, s sealer) (server net.PacketConn, bare, client net.Conn) {
	kernel := must(net.ListenPacket("udp", "127.0.0.1:0"))
	bare = must(net.Dial("udp", kernel.LocalAddr().String()))
	server, client = s.wrapPackets(kernel), s.wrapDatagrams(bare, s.frameSize)
	t.Cleanup(func() { server.Close(); client.Close() })
	deadline := time.Now().Add(time.Minute)
	if err := errors.Join(server.SetDeadline(deadline), client.SetDeadline(deadline)); err != nil {
		t.Fatal(err)
	}
	return server, bare, client
}

func TestBadDatagramsComeUpEmpty(t *testing.T) {
	s := sealerOf(t, "aes-gcm")
	server, bare, client := sealedUDP(t, s)
	good := s.seal(nil, []byte("text"))
	buffer := make([]byte, 100)
	for i, bad := range [][]byte{{}, []byte("text"), good[:len(good)-1], append(bytes.Clone(good), 0), sealerOf(t, "chacha").seal(nil, []byte("text"))} {
		must(bare.Write(bad))
		must(client.Write([]byte("next")))
		for _, want := range []string{"", "next"} {
			if n, _, err := server.ReadFrom(buffer); string(buffer[:n]) != want || err != nil {
				t.Errorf("datagram %d: read %q, %v; want %q", i, buffer[:n], err, want)
			}
		}
	}
	if _, err := client.Write(make([]byte, maxPlaintext+1)); err == nil {
		t.Error("a datagram larger than a record was sent")
	}
}

func TestNoAllocationPerRecord(t *testing.T) {
	for _, algorithm := range algorithms {
		s := sealerOf(t, algorithm)
		var wire bytes.Buffer
		stream, frame := streamOver(s, &wire, &wire), make([]byte, 128<<10)
		if allocs := testing.AllocsPerRun(10, func() {
			must(stream.Write(frame))
			must(io.ReadFull(stream, frame[:48]))
			must(io.ReadFull(stream, frame[48:]))
		}); allocs != 0 {
			t.Errorf("%s: %v allocations for a frame on a stream", algorithm, allocs)
		}
		server, _, client := sealedUDP(t, s)
		if allocs := testing.AllocsPerRun(100, func() {
			must(client.Write(frame[:1200]))
			n, from, err := server.ReadFrom(frame)
			must(server.WriteTo(frame[:must(n, err)], from))
			must(client.Read(frame))
		}); allocs != 0 && runtime.GOOS == "linux" {
			t.Errorf("%s: %v allocations for a datagram and its reply", algorithm, allocs)
		}
	}
}

// Whatever follows a good record, the reader gives only what was sealed.
func FuzzRecordReader(f *testing.F) {
	s := sealerOf(f, "chacha")
	good := s.seal(nil, []byte("text"))
	f.Add(good, uint8(0))
	f.Add(s.seal(s.seal(nil, nil), []byte("text")), uint8(9))
	f.Add([]byte(recordMagic+"\xff\xff"), uint8(1))
	f.Fuzz(func(t *testing.T, wire []byte, room uint8) {
		stream := streamOver(s, io.MultiReader(bytes.NewReader(good), bytes.NewReader(wire)), nil)
		var got strings.Builder
		_, _ = io.CopyBuffer(&got, stream, make([]byte, int(room)+1))
		if got.Len() == 0 || strings.ReplaceAll(got.String(), "text", "") != "" {
			t.Errorf("the stream gave %q", &got)
		}
		datagram := make([]byte, room)
		if n, _, _ := s.open(datagram, bytes.Clone(wire)); n > 0 && string(datagram[:n]) != "text"[:min(room, 4)] {
			t.Errorf("the datagram gave %q", datagram[:n])
		}
	})
}

func BenchmarkSealedStream(b *testing.B) {
	for _, algorithm := range algorithms {
		b.Run(algorithm, func(b *testing.B) {
			var wire bytes.Buffer
			stream, frame := streamOver(sealerOf(b, algorithm), &wire, &wire), make([]byte, 128<<10)
			b.SetBytes(int64(len(frame)))
			b.ReportAllocs()
			for b.Loop() {
				must(stream.Write(frame))
				must(io.ReadFull(stream, frame))
			}
		})
	}
}

// One such key takes a fifth of a second.
func TestOnlyARunDerivesKeys(t *testing.T) {
	const layers = 1000
	nodes := `{"name": "client", "type": "SpeedTestClient", "next": "0"}`
	for i := range layers {
		nodes += fmt.Sprintf(`, {"name": "%d", "type": "EncryptionClient", "next": "%d", "settings": {"password": "%[1]d", "kdf-iterations": 1000000}}`, i, i+1)
	}
	nodes += fmt.Sprintf(`, {"name": "%d", "type": "SpeedTestServer"}`, layers)
	began := time.Now()
	list, err := Parse(strings.NewReader("["+nodes+"]"), nil)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if results, err := list.Run(ctx, Options{}); !errors.Is(err, context.Canceled) || len(results) > 0 || time.Since(began) > 20*time.Second {
		t.Errorf("after %v: %v, %v", time.Since(began), results, err)
	}
}
